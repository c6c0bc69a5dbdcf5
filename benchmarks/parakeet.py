"""Times Parakeet from waveforms to text against transformers, each side in a process of its own.

The clips are a data set's utterances joined end to end, and cut to lengths spread evenly from 3 to 15 s.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
SIDES = ("jaxspeech:f32", "jaxspeech:bf16", "transformers:f32", "transformers:bf16")


def _clips(manifest, count):
    """Reads the manifest without jaxspeech, whose imports would add to the peer's memory."""
    paths = [manifest.parent / json.loads(line)["audio"] for line in manifest.read_text().splitlines()]
    speech = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths])
    sizes = np.random.default_rng(0).permutation(RATE * (3 + 12 * (np.arange(count) + 0.5) / count))
    return np.split(speech, sizes.astype(int).cumsum())[:count]


def _jaxspeech(options, precision):
    import jaxspeech

    recognizer = jaxspeech.load(options.model, precision)
    return lambda clips: [each.text for each in recognizer.transcribe(clips, RATE)]


def _transformers(options, precision):
    import torch
    import transformers

    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[precision]
    (architecture,) = transformers.AutoConfig.from_pretrained(options.model).architectures
    model = getattr(transformers, architecture).from_pretrained(options.model, dtype=dtype).eval()
    processor = transformers.AutoProcessor.from_pretrained(options.model)

    @torch.inference_mode()
    def transcribe(clips):
        order, texts = sorted(range(len(clips)), key=lambda index: len(clips[index])), {}
        for first in range(0, len(order), options.peer_rows):
            chosen = order[first : first + options.peer_rows]
            inputs = processor([clips[index] for index in chosen], sampling_rate=RATE, return_tensors="pt")
            # transformers' TDT search can repeat a label on one frame, so it gets two steps a frame.
            limit = {} if "CTC" in architecture else {"max_new_tokens": inputs.input_features.shape[1] // 4}
            output = model.generate(**inputs.to(dtype=dtype), **limit)
            decoded = processor.batch_decode(getattr(output, "sequences", output), skip_special_tokens=True)
            texts.update(zip(chosen, decoded, strict=True))
        return [texts[index] for index in range(len(clips))]

    return transcribe


def _serve(options):
    """Transcribes the clips once for each line of standard input."""
    toolkit, precision = options.serve.split(":")
    transcribe = {"jaxspeech": _jaxspeech, "transformers": _transformers}[toolkit](options, precision)
    clips = _clips(options.data, options.clips)
    for _ in sys.stdin:
        began, texts = time.perf_counter(), transcribe(clips)
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps({"seconds": seconds, "gigabytes": peak * 1024 / 1e9, "texts": texts}), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parakeet", description=__doc__)
    parser.add_argument("data", type=Path, help="a JSONL manifest of 16 kHz audio")
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--peer-rows", type=int, default=1, help="transformers' batch size, after sorting")
    parser.add_argument("--turns", type=int, default=3, help="timed turns, after one to warm up")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return _serve(options)
    command, pipe = [sys.executable, "-m", "benchmarks.parakeet", *sys.argv[1:], "--serve"], subprocess.PIPE
    workers, turns = {}, {side: [] for side in options.sides}
    for side in options.sides * (1 + options.turns):
        if side not in workers:
            workers[side] = subprocess.Popen([*command, side], stdin=pipe, stdout=pipe, text=True)
        print(file=workers[side].stdin, flush=True)
        turns[side].append(json.loads(workers[side].stdout.readline()))
    audio, expected = sum(map(len, _clips(options.data, options.clips))) / RATE, turns[options.sides[0]][0]
    for side, (first, *timed) in turns.items():
        workers[side].communicate()
        seconds, last = statistics.median(turn["seconds"] for turn in timed), timed[-1]
        same = sum(map(str.__eq__, last["texts"], expected["texts"]))
        print(
            f"{side}: {seconds:.2f} s, {seconds / audio:.3f} of real time, first {first['seconds']:.1f} s, "
            f"{last['gigabytes']:.2f} GB, {same} of {options.clips} texts as the first side's"
        )


if __name__ == "__main__":
    main()
