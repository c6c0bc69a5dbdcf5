"""The training loader's rate beside that of the audio decoder alone, on the same files. For Linux."""

import argparse
import itertools
import json
import math
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.turns import RATE, read_rows
from jaxspeech.data.examples import encode_examples
from jaxspeech.data.loader import Loader
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.plan import BatchPlan, BatchSize
from jaxspeech.io.loading import Position, thread_count
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer

_FORMATS = {"flac": ("FLAC", "PCM_16"), "mp3": ("MP3", "MPEG_LAYER_III"), "opus": ("OGG", "OPUS")}
_CORPUS_SECONDS = 240
_BUCKETS = 4
_TURN_SECONDS = 0.25
_FEWEST_BATCHES_A_CORE = 4


class _Sequential(soundfile.SoundFile):
    def seekable(self):
        """Spares the decoder the seek that soundfile makes after each read, which would flatter us."""
        return False


def decode(path):
    with _Sequential(path) as sound:
        samples = np.empty(sound.frames, np.float32)
        sound.buffer_read_into(samples, "float32")
    return samples if sound.samplerate == RATE else soxr.resample(samples, sound.samplerate, RATE)


def write_corpus(folder, speech, suffix, seconds, rate):
    """Cuts `speech` into clips of 0.75 to 1.25 times `seconds`, and returns them as training examples."""
    lengths = np.linspace(0.75, 1.25, round(_CORPUS_SECONDS / seconds)) * seconds * rate
    clips = np.split(soxr.resample(speech, RATE, rate), lengths.cumsum().astype(int))[:-1]
    container, subtype = _FORMATS[suffix]
    with (manifest := folder / "train.jsonl").open("w") as file:
        for number, clip in enumerate(clips):
            soundfile.write(folder / f"{number}.{suffix}", clip, rate, subtype, format=container)
            print(json.dumps({"audio": f"{number}.{suffix}", "text": "a word " * round(seconds)}), file=file)
    tokenizer = CharacterTokenizer.build(["a word"], Normalizer())
    return encode_examples(read_manifest(manifest).utterances, tokenizer, math.inf)[0]


class Sides:
    """The loader and the bare decoder, which work through the same planned batches."""

    def __init__(self, examples, batch_seconds):
        self._samples = np.rint(examples.seconds() * RATE).astype(int)
        size = BatchSize(round(batch_seconds * RATE))
        self._plan = BatchPlan(self._samples, examples.label_counts(), size, _BUCKETS, [1.0], seed=0)
        self._loader = Loader(examples, RATE, lambda bucket: range(bucket.rows))
        self._paths = [str(row.audio) for row in examples.utterances]

    def batches(self, count):
        return list(itertools.islice(self._plan.after(Position()), count))

    def check_agreement(self):
        for planned in self._plan.epoch(0):
            audio = self._loader.load(planned, Position()).batch.audio
            for number, row, length in zip(planned.utterances, audio.values, audio.lengths, strict=False):
                np.testing.assert_array_equal(row[:length], decode(self._paths[number]))

    def rate(self, side, batches):
        """Returns the seconds of audio that a side delivers in a second."""
        began = time.perf_counter()
        return side(batches) / RATE / (time.perf_counter() - began)

    def loader(self, batches):
        loaded = self._loader.stream(batches, thread_count("auto"))
        return sum(int(each.batch.audio.lengths.sum()) for each in loaded)

    def decoder(self, batches):
        def samples_in(planned):
            return sum(len(decode(self._paths[number])) for number in planned.utterances)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return sum(pool.map(samples_in, (planned for planned, _ in batches)))


def compare(sides, cores, turns):
    """Returns the median rates of the decoder and the loader, and the median of their ratio in each turn."""
    began = time.perf_counter()
    sides.decoder(batches := sides.batches(_FEWEST_BATCHES_A_CORE * cores))
    batches = sides.batches(len(batches) * math.ceil(_TURN_SECONDS / (time.perf_counter() - began)))
    rates = [(sides.rate(sides.decoder, batches), sides.rate(sides.loader, batches)) for _ in range(turns)]
    decoder, loader = map(statistics.median, zip(*rates, strict=True))
    return decoder, loader, statistics.median(ours / theirs for theirs, ours in rates)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loader", description=__doc__)
    parser.add_argument("manifest", type=Path, help="at least four minutes of mono speech at 16 kHz")
    parser.add_argument("--formats", nargs="+", choices=_FORMATS, default=list(_FORMATS))
    parser.add_argument("--seconds", nargs="+", type=float, default=[12, 3], help="mean lengths of a clip")
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rate", type=int, default=RATE, help="the files' rate; both sides resample")
    parser.add_argument("--batch-seconds", type=float, default=60)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    speech = np.concatenate(read_rows(options.manifest)[0])[: _CORPUS_SECONDS * RATE]
    if len(speech) < _CORPUS_SECONDS * RATE:
        parser.error(f"{options.manifest} holds less than {_CORPUS_SECONDS} s of speech")
    if max(options.cores) > len(allowed := sorted(os.sched_getaffinity(0))):
        parser.error(f"this process may use only {len(allowed)} cores")
    print("| Format | Clips | Cores | Decoder | Loader | Share |\n|---|---|---|---|---|---|")
    for suffix, seconds in itertools.product(options.formats, options.seconds):
        with tempfile.TemporaryDirectory() as folder:
            examples = write_corpus(Path(folder), speech, suffix, seconds, options.rate)
            (sides := Sides(examples, options.batch_seconds)).check_agreement()
            for cores in options.cores:
                os.sched_setaffinity(0, allowed[:cores])  # The threads started from now on inherit it.
                decoder, loader, share = compare(sides, cores, options.turns)
                cells = f"{suffix} | {seconds:g} s | {cores} | {decoder:,.0f} | {loader:,.0f} | {share:.0%}"
                print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
