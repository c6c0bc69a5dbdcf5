"""What a large or long run costs besides its steps, measured on `jaxspeech train` itself. For Linux."""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

_TRAIN = [sys.executable, "-m", "jaxspeech", "train"]
_CLIPS = 100
_WORDS = 90_000
_WORDS_A_SECOND = 2.8


def _write_corpus(folder: Path, rows: int, seconds: tuple[float, float]) -> Path:
    """Noise and made-up words at LibriSpeech's rate. Each row has its own file, a link to one of a few."""
    generator, lengths = np.random.default_rng(0), np.linspace(*seconds, _CLIPS).round(2)
    for clip, length in enumerate(lengths):
        soundfile.write(folder / f"{clip}.flac", generator.uniform(-0.1, 0.1, round(16000 * length)), 16000)
    letters = np.array([*"ETAOINSHRDLUCMFWYPVBGK"])
    words = ["".join(generator.choice(letters, generator.integers(2, 8))) for _ in range(_WORDS)]
    with (manifest := folder / "train.jsonl").open("w") as file:
        for row in range(rows):
            speaker, length = f"{row // 500:04d}", float(lengths[row % _CLIPS])
            if row % 500 == 0:
                (folder / "audio" / speaker).mkdir(parents=True)
            audio = f"audio/{speaker}/{speaker}-{row:08d}.flac"
            os.link(f"{folder}/{row % _CLIPS}.flac", f"{folder}/{audio}")
            ranks = (_WORDS ** generator.random(round(_WORDS_A_SECOND * length))).astype(int)  # Zipf's law
            text = " ".join(map(words.__getitem__, ranks.tolist()))
            described = {"id": f"{speaker}-{row:08d}", "audio": audio, "text": text}
            file.write(json.dumps(described | {"duration": length, "speaker": speaker}) + "\n")
    return manifest


def _train(output: Path, *settings: str) -> list[dict[str, Any]]:
    subprocess.run([*_TRAIN, *settings, f"output={output}"], check=True, stdout=subprocess.DEVNULL)
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def _until_compiling(output: Path, last_words: str, *settings: str) -> str:
    """Then stops the run. A new one first takes a step, so that there is a checkpoint to resume from."""
    began, resuming = time.perf_counter(), output.exists()
    command = [*_TRAIN, *settings, "train.log_every=1", f"output={output}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if last_words in line:
                seconds, status = time.perf_counter() - began, Path(f"/proc/{process.pid}/status").read_text()
                if resuming:
                    process.kill()
            elif line.startswith("step "):
                process.terminate()
    if process.returncode != (-signal.SIGKILL if resuming else 143):
        raise SystemExit(f"error: the run ended with status {process.returncode}")
    peak = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024
    return f"{seconds:.1f} s, {peak / 1e9:.2f} GB"


def start_up(folder: Path, kinds: list[str]) -> None:
    manifest = _write_corpus(folder, 1_000_000, (9.0, 16.0))
    for kind in kinds:
        settings = ["conformer_ctc", f"data.train={manifest}", f"tokenizer.kind={kind}"]
        print(f"start with {kind}:", _until_compiling(folder / kind, "held out", *settings), flush=True)
        print(f"resume with {kind}:", _until_compiling(folder / kind, "resuming", *settings), flush=True)


def saving(folder: Path) -> None:
    manifest = _write_corpus(folder, _CLIPS, (4.9, 4.95))
    settings = [
        f"data.train={manifest}",
        "data.buckets=1",
        "data.valid_share=0",
        "train.steps=45",
        "train.save_every=10",
    ]
    lines = _train(folder / "run", "wav2vec2_finetune", *settings)
    step = statistics.median(line["step_seconds"] for line in lines[1:10])
    pauses = [line["save_seconds"] for line in lines if line["save_seconds"]]
    slowed = [
        sum(line["step_seconds"] - step for line in lines[save : save + 5]) for save in (10, 20, 30, 40)
    ]
    print(f"a step: {step:.2f} s")
    print("the loop paused for each save:", ", ".join(f"{seconds:.2f} s" for seconds in pauses))
    print("and the next five steps lost:", ", ".join(f"{seconds:.2f} s" for seconds in slowed))


def memory(folder: Path) -> None:
    lines = _train(
        folder / "run", "demo", "train.steps=5000", "train.save_every=100", "train.validate_every=250"
    )
    for first in range(0, len(lines), 500):
        used = [line["host_memory_gb"] for line in lines[first : first + 500]]
        print(f"from step {first + 1}: median {statistics.median(used):.3f} GB, most {max(used):.3f} GB")


def main() -> None:
    measures = {
        "start-up": lambda folder: start_up(folder, options.tokenizers),
        "saving": saving,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument(
        "--tokenizers", nargs="+", default=["sentencepiece", "characters"], help="for start-up"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](Path(folder))


if __name__ == "__main__":
    main()
