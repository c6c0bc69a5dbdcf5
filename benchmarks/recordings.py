"""Long recordings, alignment, confidence, data layouts and padding, measured on real speech."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

import jaxspeech
from benchmarks import imperfect_texts
from jaxspeech.data.audio import read_audio
from jaxspeech.data.manifest import read_manifest
from jaxspeech.inference.evaluation import evaluate
from jaxspeech.text.scoring import score

RATE = 16000
SLACK_SECONDS = 0.06


def join(rows, path, silences, seconds=None):
    """Writes the rows, each followed by a silence, once or for `seconds`. Gives each with its true times."""
    placed, written = [], 0
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for row, silence in zip(itertools.cycle(rows) if seconds else rows, silences, strict=False):
            if seconds and written >= seconds * RATE:
                break
            samples = read_audio(row.clip, RATE)
            placed.append((row, written / RATE, (written + len(samples)) / RATE))
            file.write(padded := np.pad(samples, (0, round(silence * RATE))).clip(-1, 1))
            written += len(padded)
    return placed


def command(*arguments):
    """Its JSON line, and the seconds and peak gigabytes of its process."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxspeech", *map(str, arguments)], stdout=subprocess.PIPE
    )
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jaxspeech {arguments[0]} failed")
    cost = {"seconds": time.perf_counter() - began, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return json.loads(output), cost | {"gigabytes": usage.ru_maxrss / 1e6}


def matches(said, heard):
    blocks = Levenshtein.editops(said, heard).as_matching_blocks()
    return [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]


def inside(word, start, end):
    return start - SLACK_SECONDS <= word["start"] and word["end"] <= end + SLACK_SECONDS


def long(options, rows, folder):
    """Drift is how far a word moves from where it lay in its own clip, in the first and the last tenth."""
    recognizer = jaxspeech.load(options.model, options.precision)
    alone = dict(zip(rows, recognizer.transcribe(row.clip for row in rows), strict=True))
    for minutes in options.minutes:
        placed = join(rows, folder / "long.flac", itertools.repeat(options.silence), 60 * minutes)
        heard, cost = command("transcribe", folder / "long.flac", "--format", "jsonl", *model_flags(options))
        said = [row.text.upper() for row, *_ in placed]
        own = [(word.word, start + word.start) for row, start, _ in placed for word in alone[row].words]
        pairs = matches([word for word, _ in own], [word["word"] for word in heard["words"]])
        shifts = np.array([heard["words"][theirs]["start"] - own[ours][1] for ours, theirs in pairs])
        tenths = np.array_split(shifts, 10)
        yield cost | {
            "minutes": minutes,
            "wer": score([" ".join(said)], [heard["text"].upper()]).wer,
            "wer_alone": score(said, [alone[row].text.upper() for row, *_ in placed]).wer,
            "drift_first_ms": 1000 * np.median(tenths[0]),
            "drift_last_ms": 1000 * np.median(tenths[-1]),
        }


def align(options, rows, folder):
    """The clips are shuffled, and 0.1 to 1 s of silence follows each."""
    generator = np.random.default_rng(0)
    shuffled = [rows[index] for index in generator.permutation(len(rows))]
    placed = join(shuffled, folder / "joined.flac", generator.uniform(0.1, 1, len(rows)))
    (folder / "joined.txt").write_text("\n".join(row.text for row in shuffled))
    found, cost = command("align", folder / "joined.flac", folder / "joined.txt", *model_flags(options))
    clips = [times for row, *times in placed for _ in row.text.split()]
    right = [inside(word, *times) for word, times in zip(found["words"], clips, strict=True)]
    yield cost | {"minutes": clips[-1][1] / 60, "words": len(right), "inside_percent": 100 * np.mean(right)}


def omissions(options, rows, folder):
    yield from imperfect_texts.measure(options.model, options.precision, rows)


def confidence(options, rows, folder):
    """The AUC is the chance that a right word has more confidence than a wrong one; a tie counts half."""
    right, wrong = [], []
    results = jaxspeech.load(options.model, options.precision).transcribe(row.clip for row in rows)
    for row, result in zip(rows, results, strict=True):
        hits = {index for _, index in matches(row.text.upper().split(), result.text.upper().split())}
        for index, word in enumerate(result.words):
            (right if index in hits else wrong).append(word.confidence)
    yield {
        "right": len(right),
        "wrong": len(wrong),
        "auc": (np.sign(np.subtract.outer(right, wrong)).mean() + 1) / 2,
    }


def layouts(options, rows, folder):
    from tests.data.layouts import WRITERS

    plain = [
        {
            "id": r.id,
            "audio": str(r.audio.resolve()),
            "text": r.text,
            "duration": r.seconds,
            "speaker": r.speaker,
        }
        for r in rows
    ]
    recognizer = jaxspeech.load(options.model, options.precision)
    for name, write in {"plain": lambda rows, folder: options.data, **WRITERS}.items():
        (folder / name).mkdir()
        manifest = read_manifest(write(plain, folder / name), use="test")
        found = [
            sorted((row.text, round(row.seconds, 3)) for row in each) for each in (rows, manifest.utterances)
        ]
        wer = evaluate(recognizer, manifest.utterances, str.upper).score.wer
        yield {"layout": name, "utterances": len(found[1]), "same": found[0] == found[1], "wer": wer}


def padding(options, rows, folder):
    """How far the logits of three clips move, between each alone and all in a padded batch."""
    recognizer = jaxspeech.load(options.model, options.precision)
    clips = [read_audio(row.clip, RATE) for row in rows[:: len(rows) // 3][:3]]
    apply = partial(jax.jit(recognizer.apply), recognizer.parameters)
    batch = apply(jaxspeech.Padded.from_rows(clips, max(map(len, clips)) + RATE)).values
    alone = [apply(jaxspeech.Padded.from_rows([clip])).values[0] for clip in clips]
    change = max(abs(row[: len(own)] - own).max() for row, own in zip(batch, alone, strict=True))
    yield {"largest_logit": f"{max(abs(own).max() for own in alone):.0f}", "largest_change": f"{change:.1e}"}


def model_flags(options):
    return "--model", options.model, "--precision", options.precision


def main():
    measures = {
        measure.__name__: measure for measure in (long, align, omissions, confidence, layouts, padding)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--minutes", type=float, nargs="+", default=[12, 120], help="for long")
    parser.add_argument("--silence", type=float, default=0.0, help="for long: seconds after each clip")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for result in measures[options.measure](
            options, read_manifest(options.data).utterances, Path(folder)
        ):
            shown = {key: round(float(v), 3) if isinstance(v, float) else v for key, v in result.items()}
            print(json.dumps(shown), flush=True)


if __name__ == "__main__":
    main()
