"""Times jaxspeech and its peers in turns; prints a table and writes JSON. The same command resumes."""

import argparse
import hashlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import jaxspeech
from benchmarks import start_up
from benchmarks.workload import MODEL, PEERS, SIZES, Workload
from jaxspeech.cli.huge_pages import with_huge_pages
from jaxspeech.io.files import write_json
from jaxspeech.io.machine import machine_key

# The largest relative difference in the logits, or in the loss and the gradient norm.
_TOLERANCES = {"f32": 1e-3, "bf16": 0.1}
_TASKS = ("forward", "onnxruntime", "train", "lora", "start-up")
# Idle thread pools spin for a moment before they sleep.
_REST_SECONDS = 0.3


class Worker:
    def __init__(self, python: str, name: str, work: Workload) -> None:
        self.name = name
        command = [python, "-m", "benchmarks.worker", name, json.dumps(asdict(work))]
        as_the_command = name == "jaxspeech" and work.task != "forward"
        environment = with_huge_pages(os.environ) if as_the_command else None
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.described = self._reply()
        self.runs: list[dict[str, Any]] = []

    def run(self) -> np.ndarray:
        print(file=self._process.stdin, flush=True)
        self.runs.append(self._reply())
        return np.array(self.runs[-1]["output"])

    def take_turn(self) -> None:
        """Two runs, of which the second counts, as in a loop that never pauses.

        A virtual machine may hand memory that lies free during the other side's turn back to its host,
        and the first run then waits seconds to get it again.
        """
        time.sleep(_REST_SECONDS)
        self.run()
        self.run()

    def stop(self) -> None:
        self._process.communicate()

    def finish(self) -> dict[str, Any]:
        """The first run warms up, and compiles on our side."""
        self.stop()
        seconds = [run["seconds"] for run in self.runs]
        times = seconds[1::2]
        peak = self.runs[-1]["peak_bytes"]
        return {
            "name": self.name,
            **self.described,
            "seconds": statistics.median(times),
            "times": times,
            "times_after_a_pause": seconds[2::2],
            "first_seconds": seconds[0],
            "peak_bytes": peak,
        }

    def _reply(self) -> Any:
        if self._process.stdout is None or not (line := self._process.stdout.readline()):
            raise SystemExit(f"error: the {self.name} side stopped")
        return json.loads(line)


def _agreement(work: Workload, peer_python: str) -> float:
    """On a short clip and without dropout, whose masks the two sides cannot share.

    The reference is the peer in float32: in bfloat16 its own gradient norm is 18% from that.
    """
    short = replace(work, rows=1, seconds=1.0, dropout=0.0)
    if work.model == "tdnn_lstm":
        short = replace(work, rows=min(work.rows, 2), dropout=0.0)
    sides = (
        Worker(sys.executable, "jaxspeech", short),
        Worker(peer_python, work.peer, replace(short, precision="f32")),
    )
    if len(devices := {side.described["device"] for side in sides}) > 1:
        raise SystemExit(f"error: the two sides found different devices: {' and '.join(devices)}")
    found, expected = (side.run() for side in sides)
    for side in sides:
        side.stop()
    scale = abs(expected) if work.task != "forward" else abs(expected).max()
    if (work.model, work.task) == ("tdnn_lstm", "forward"):  # the loss, then its gradient
        scale = np.append(expected[0], np.full(len(expected) - 1, abs(expected[1:]).max()))
    if not (difference := float((abs(found - expected) / scale).max())) <= _TOLERANCES[work.precision]:
        raise SystemExit(f"error: {work.task} in {work.precision}: the two sides differ by {difference:.2g}")
    return difference


def compare(work: Workload, repeats: int, peer_python: str) -> dict[str, Any]:
    difference = _agreement(work, peer_python)
    ours, peer = Worker(sys.executable, "jaxspeech", work), Worker(peer_python, work.peer, work)
    for _ in range(repeats):
        ours.take_turn()
        peer.take_turn()
    result: dict[str, Any] = asdict(work) | {
        "difference": difference,
        "jaxspeech": ours.finish(),
        "peer": peer.finish(),
    }
    result["speedup"] = result["peer"]["seconds"] / result["jaxspeech"]["seconds"]
    return result | {"limit_seconds": work.flops() / _product_rate(work.precision, peer_python)}


def _product_rate(precision: str, peer_python: str) -> float:
    """Returns the best FLOP/s of any library. Each runs apart, as a child's peak memory starts from ours."""
    pythons = {"jax": sys.executable, "numpy": sys.executable, "torch": peer_python}
    commands = (
        [python, "-m", "benchmarks.product_rate", name, precision] for name, python in pythons.items()
    )
    return max(float(subprocess.check_output(command)) for command in commands)


class SavedRows:
    """The rows measured so far, kept in a JSON file that holds one machine's figures for one code."""

    def __init__(self, path: Path) -> None:
        self._path, machine = path, machine_key()
        sources = sorted(Path(jaxspeech.__file__).parent.rglob("*.py"))
        code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
        machine += f", code {code}, jax {version('jax')}"
        self._saved = json.loads(path.read_text()) if path.exists() else {"machine": machine, "rows": {}}
        if not isinstance(self._saved, dict) or self._saved.get("machine") != machine:
            raise SystemExit(
                f"error: {path}: is from another machine or other code; delete it, or give --json"
            )

    def get(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if name not in self._saved["rows"]:
            self._saved["rows"][name] = measure()
            write_json(self._path, self._saved)
        return self._saved["rows"][name]


def write_mmi_folder(work: Workload) -> None:
    program = f"from benchmarks.mmi import Workload, write_folder; write_folder({work!r})"
    subprocess.run([sys.executable, "-c", program], check=True)


def _row(result: dict[str, Any]) -> str:
    ours, peer = result["jaxspeech"], result["peer"]
    name = f"{result['model']} {result['task']}".replace("tdnn_lstm forward", "LF-MMI loss")
    return (
        f"| {name}, {result['precision']}, "
        f"{result['rows']} x {result['seconds']:g} s "
        f"| {ours['seconds']:.3g} s | {peer['name']} {peer['seconds']:.2f} s | {result['speedup']:.2f} "
        f"| {result['limit_seconds']:.3g} s, {result['limit_seconds'] / ours['seconds']:.0%} "
        f"| {ours['peak_bytes'] / 1e9:.2f} / {peer['peak_bytes'] / 1e9:.2f} GB "
        f"| {max(ours['first_seconds'] - ours['seconds'], 0):.1f} s |"
    )


def _workloads(options: argparse.Namespace, folder: str) -> Iterator[Workload]:
    """Those that have a peer, each after writing what the two sides load."""
    if "paraformer" in options.models:
        subprocess.run([options.peer_python, "-m", "benchmarks.with_funasr", folder], check=True)
    tasks = [task for task in options.tasks if task != "start-up"]
    for model, precision, task in itertools.product(options.models, options.precisions, tasks):
        only_wav2vec2, only_float32 = (
            task in ("lora", "onnxruntime"),
            task == "onnxruntime" or model == "tdnn_lstm",
        )
        if (only_wav2vec2 and model != "wav2vec2") or (only_float32 and precision != "f32"):
            continue
        size = (options.rows or SIZES[model][0], options.seconds or SIZES[model][1])
        work = Workload(model, MODEL if model == "wav2vec2" else folder, task, precision, *size)
        if task == "onnxruntime":
            work = replace(work, task="forward", onnx_file=f"{folder}/wav2vec2.onnx")
            command = [options.peer_python, "-W", "ignore", "-m", "benchmarks.with_onnxruntime"]
            subprocess.run([*command, work.onnx_file], check=True)
        if model == "tdnn_lstm":
            write_mmi_folder(work := replace(work, source=f"{folder}/mmi"))
        yield work


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS)
    parser.add_argument("--tasks", nargs="+", choices=_TASKS, default=_TASKS)
    parser.add_argument("--precisions", nargs="+", choices=("f32", "bf16"), default=["f32", "bf16"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has torch and the peers")
    parser.add_argument(
        "--k2-python", help="a Python that has k2, which adds tdnn_lstm to the default models"
    )
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()
    options.models = options.models or [model for model in PEERS if options.k2_python or model != "tdnn_lstm"]
    saved = SavedRows(options.json)
    print("| Work | jaxspeech | Peer | Speed-up | Limit, share | Peak memory, ours / peer | Compiling |")
    print("|---" * 7 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for work in _workloads(options, folder):
            peer_python = (work.peer == "k2" and options.k2_python) or options.peer_python
            name = f"{work.model} {work.task} {work.precision} {work.rows}x{work.seconds:g} {work.peer}"
            print(_row(saved.get(name, partial(compare, work, options.repeats, peer_python))), flush=True)
    if "start-up" in options.tasks and "wav2vec2" in options.models:
        times = saved.get("start-up", partial(start_up.measure, options.peer_python, options.repeats))
        print(f"\n{start_up.table(times)}")


if __name__ == "__main__":
    main()
