"""Times Whisper from waveforms to text against faster-whisper, on short clips or on one long recording.

Both sides search greedily in English, at temperature 0 and without timestamps, and find the speech in a long
recording first. Only jaxspeech also times the words.
The side that ends in 15 hears windows of that many seconds.
"""

import argparse
import os
from pathlib import Path

import numpy as np

from benchmarks.turns import RATE, read_rows, serve, take_turns

SIDES = (
    "jaxspeech:f32",
    "jaxspeech:bf16",
    "jaxspeech:f32:15",
    "faster-whisper:float32",
    "faster-whisper:int8",
)
_PAUSE_SECONDS = 0.5
_WARM_UP_SECONDS = 40


def _workload(options):
    clips, texts = read_rows(options.data)
    if not options.minutes:
        step = len(clips) // options.clips
        return clips[::step][: options.clips], texts[::step][: options.clips]
    padded = [np.pad(clip, (0, int(_PAUSE_SECONDS * RATE))) for clip in clips]
    count = np.searchsorted(np.cumsum(list(map(len, padded))), 60 * options.minutes * RATE)
    return [np.concatenate(padded[:count])], [" ".join(texts[:count])]


def _jaxspeech(options, precision, window=None):
    import jaxspeech

    recognizer = jaxspeech.load(
        options.model, precision, language="en", temperatures=[0], window_seconds=window
    )
    return lambda clips: [each.text for each in recognizer.transcribe(clips, RATE)]


def _faster_whisper(options, precision):
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    threads = len(os.sched_getaffinity(0))
    model = WhisperModel(options.converted, "cpu", compute_type=precision, cpu_threads=threads)
    transcribe = (BatchedInferencePipeline(model) if options.minutes else model).transcribe
    settings = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda clips: ["".join(each.text for each in transcribe(clip, **settings)[0]) for clip in clips]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whisper.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="a JSONL manifest of 16 kHz audio")
    parser.add_argument("converted", help="the same model, from ct2-transformers-converter")
    parser.add_argument("--model", default="whisper-small")
    parser.add_argument("--clips", type=int, default=8)
    parser.add_argument("--minutes", type=float, help="join the clips into one recording of this length")
    parser.add_argument("--turns", type=int, default=3, help="timed turns, after one to warm up")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    clips, references = _workload(options)
    if options.serve:
        toolkit, *settings = options.serve.split(":")
        transcribe = {"jaxspeech": _jaxspeech, "faster-whisper": _faster_whisper}[toolkit](options, *settings)
        return serve(transcribe, clips, [clips[0][: _WARM_UP_SECONDS * RATE], *clips[1:2]])
    from benchmarks.whisper.scoring import error_rates

    seconds = sum(map(len, clips)) / RATE
    for line, texts in take_turns("benchmarks.whisper.speed", options.sides, options.turns, seconds):
        print(f"{line}, {error_rates(references, texts)}")


if __name__ == "__main__":
    main()
