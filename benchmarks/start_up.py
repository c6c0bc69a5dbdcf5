"""Whole processes, in turns: a transcription of one 5 s clip on each side, and `jaxspeech --help`."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from benchmarks.workload import MODEL, SAMPLE_RATE

_SECONDS = 5
_JAXSPEECH = [sys.executable, "-m", "jaxspeech"]
# The model's own classes, as the pipeline and the Auto classes import far more.
_PEER = """
import sys, soundfile, torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

device = "cuda" if torch.cuda.is_available() else "cpu"
processor = Wav2Vec2Processor.from_pretrained(sys.argv[2])
model = Wav2Vec2ForCTC.from_pretrained(sys.argv[2]).to(device)
audio, rate = soundfile.read(sys.argv[1], dtype="float32")
with torch.inference_mode():
    logits = model(**processor(audio, sampling_rate=rate, return_tensors="pt").to(device)).logits
print(processor.batch_decode(logits.argmax(-1))[0])
"""
_WHISPER_PEER = """
import sys, soundfile, torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

device = "cuda" if torch.cuda.is_available() else "cpu"
processor = WhisperProcessor.from_pretrained(sys.argv[2])
model = WhisperForConditionalGeneration.from_pretrained(sys.argv[2]).to(device)
audio, rate = soundfile.read(sys.argv[1], dtype="float32")
features = processor(audio, sampling_rate=rate, return_tensors="pt").input_features.to(device)
print(processor.batch_decode(model.generate(features, task="transcribe"), skip_special_tokens=True)[0])
"""


class _Process(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: str


def measure(
    peer_python: str = sys.executable, turns: int = 5, clip: Path | None = None, model: str = MODEL
) -> dict[str, Any]:
    """For `ours`, `peer` and `help`, medians with warm caches; for `cold`, our one run that compiles.

    Each has `seconds` and `cpu_seconds`. The peer is spared the Hub, and ours asks it as a user's would.
    """
    with tempfile.TemporaryDirectory() as folder:
        if clip is None:
            noise = np.random.default_rng(0).uniform(-0.1, 0.1, _SECONDS * SAMPLE_RATE)
            soundfile.write(clip := Path(folder, "clip.wav"), noise, SAMPLE_RATE)
        script = _WHISPER_PEER if "whisper" in model else _PEER
        cache, peer = {"JAXSPEECH_CACHE": folder}, [peer_python, "-c", script, str(clip), model]
        commands = {
            "ours": ([*_JAXSPEECH, "transcribe", str(clip), "--model", model, "--precision", "f32"], cache),
            "peer": (peer, {"HF_HUB_OFFLINE": "1"}),
            "help": ([*_JAXSPEECH, "--help"], cache),
        }
        expected = _run(peer, {}).output  # this also downloads the model
        runs = {"cold": [_run(*commands["ours"])], **{name: [] for name in commands}}
        for _ in range(turns):
            for name, command in commands.items():
                runs[name].append(_run(*command))
    if len(texts := {expected, *(run.output for name in ("cold", "ours", "peer") for run in runs[name])}) > 1:
        raise SystemExit(f"error: the transcripts differ: {sorted(texts)}")
    return {
        name: {key: statistics.median(getattr(run, key) for run in own) for key in ("seconds", "cpu_seconds")}
        for name, own in runs.items()
    }


def _run(command: list[str], variables: dict[str, str]) -> _Process:
    began, used = time.perf_counter(), _childrens_cpu_seconds()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"error: {command[0]} ended with status {done.returncode}:\n{done.stderr}")
    return _Process(time.perf_counter() - began, _childrens_cpu_seconds() - used, done.stdout.strip())


def _childrens_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table(found: dict[str, Any]) -> str:
    labels = {
        "ours": "`jaxspeech transcribe`, warm cache",
        "cold": "`jaxspeech transcribe`, empty cache",
        "peer": "transformers, offline",
        "help": "`jaxspeech --help`",
    }
    rows = [
        f"| {label} | {found[name]['seconds']:.2f} s | {found[name]['cpu_seconds']:.2f} s |"
        for name, label in labels.items()
    ]
    return "\n".join(["| Process | Wall | CPU |", "|---|---|---|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.start_up", description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has transformers")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--clip", type=Path, help="a 16 kHz mono recording, in place of noise")
    parser.add_argument(
        "--model", default=MODEL, help="a wav2vec2 Hub id, or Whisper's with a --clip of speech"
    )
    options = parser.parse_args()
    print(table(measure(options.peer_python, options.turns, options.clip, options.model)))


if __name__ == "__main__":
    main()
