"""Training runs for tests, in this process or in others. `python -m tests.training.runs` knows `toy` too."""

import contextlib
import gc
import io
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile

from jaxspeech import CtcModel, Linear, Padded, dropout, fold
from jaxspeech.cli import main
from jaxspeech.inference import labelling
from jaxspeech.models.criterion import Criterion
from jaxspeech.models.family import Family
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training import step as training_step

SMALL_CONFORMER = [
    "demo",
    "model.width=16",
    "model.layers=2",
    "model.hidden=32",
    "model.subsampling_channels=4",
    "model.fbank.bins=16",
    "model.convolution_taps=3",
    "model.layer_drop=0.1",
    "tokenizer.kind=characters",
    "data.speeds=[0.9,1.0,1.1]",
    "data.buckets=1",
    "summaries.preset=none",
    "train.peak_tflops=1",
]
# Only so that a hang fails the test.
PATIENCE_SECONDS = 400


@dataclass(frozen=True)
class ToyConfig:
    width: int = 64
    criterion: Criterion = field(default_factory=Criterion)


class Toy(CtcModel):
    """Compiles in a moment, for tests of all that surrounds the step."""

    sample_rate, frame_seconds = 8000, 0.02

    def __init__(self, config, vocabulary_size, blank):
        super().__init__(config.width, vocabulary_size, blank, config.criterion)
        self.layer = Linear(160, config.width)

    def output_lengths(self, lengths):
        return lengths // 160

    def encode(self, audio, keys):
        batch, samples = audio.values.shape
        frames = audio.filled()[:, : samples // 160 * 160].reshape(batch, -1, 160)
        return Padded(
            dropout(self.layer(frames), 0.1, fold(keys, "frames")), self.output_lengths(audio.lengths)
        )


TOY = Family("toy", "for tests", ToyConfig, Toy, (), adjustable=("criterion",), optional_parts=("bigram",))


def toy_command(folder):
    """Writes 20 clips of noise, which make five batches an epoch, and 7 more to validate on."""
    folder.mkdir(exist_ok=True)
    generator, rows = np.random.default_rng(0), []
    for number in range(27):
        soundfile.write(folder / f"{number}.flac", generator.uniform(-0.5, 0.5, 4000 + 100 * number), 8000)
        rows.append(json.dumps({"audio": f"{number}.flac", "text": "a bc"[: 1 + number % 4]}) + "\n")
    (folder / "train.jsonl").write_text("".join(rows[:20]))
    (folder / "valid.jsonl").write_text("".join(rows[20:]))
    (folder / "toy.yaml").write_text(
        "model: {family: toy}\ndata: {buckets: 1, batch_utterances: 4}\noptimizer: {learning_rate: 0.01}"
    )
    paths = [f"data.train={folder / 'train.jsonl'}", f"data.valid={folder / 'valid.jsonl'}"]
    return ["train", folder / "toy.yaml", *paths]


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def start(*arguments, devices=1, **variables):
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=0",
        **variables,
    }
    command = [sys.executable, "-m", "tests.training.runs", *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=Path(__file__).parents[2],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_pair(first, second=None, devices=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2, "--process-id"]
    return [
        start(*command, *flags, index, devices=devices)
        for index, command in enumerate([first, second or first])
    ]


def finish(process):
    try:
        out, err = process.communicate(timeout=PATIENCE_SECONDS)
    finally:
        process.kill()
    return SimpleNamespace(status=process.returncode, out=out, err=err)


def wait_for(condition, process):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.003)


def logged_steps(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def metrics(folder, key="loss"):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def column(folder, key="loss"):
    return [line[key] for line in metrics(folder, key)]


def checkpoints(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints").iterdir())


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


if __name__ == "__main__":
    gc.set_threshold(100_000, 20, 20)  # as conftest.py does
    FAMILIES["toy"] = TOY
    training_step._GROWTH_PERIOD = 3  # so that a short float16 run's loss scale keeps moving
    labelling._PART_SECONDS = 2  # so that a few clips make parts for each host
    sys.exit(main())
