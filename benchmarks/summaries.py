"""What summaries cost: trains one config with none and with a preset, in turns, and compares the times."""

import argparse
import json
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import jax

from jaxspeech.training.loop import train
from jaxspeech.training.speech.config import read_config
from jaxspeech.training.speech.prepare import prepared


def measure(arguments: list[str], preset: str, steps: int) -> dict[str, float]:
    """Wall time runs from the first step's start to the last one's, less the compiling of the step."""
    with tempfile.TemporaryDirectory() as folder:
        rare = [f"train.{key}={steps}" for key in ("steps", "validate_every", "save_every")]
        config = read_config(
            arguments[0], [*arguments[1:], *rare, f"output={folder}", f"summaries.preset={preset}"]
        )
        with prepared(config.config()) as run:
            step, marks = run.trainer.step, []

            def marked(batch: Any) -> Any:
                if len(marks) == steps - 1:
                    jax.block_until_ready(run.trainer.state)  # The loop runs ahead of the device.
                marks.append((time.perf_counter() - run.trainer.compile_seconds, _summary_threads_seconds()))
                return step(batch)

            run.trainer.step = marked
            train(run)
        lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    return {
        "wall": marks[-1][0] - marks[0][0],
        "steps": sum(line["step_seconds"] for line in lines),
        "between steps": sum(line["summary_seconds"] for line in lines),
        "in threads": marks[-1][1],
    }


def _summary_threads_seconds() -> float:
    ours = (thread for thread in threading.enumerate() if thread.name.startswith("jaxspeech "))
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in ours)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.summaries", description=__doc__)
    parser.add_argument("arguments", nargs="*", default=["demo"], help="a config and key=value overrides")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    walls: dict[str, list[float]] = {options.preset: [], "none": []}
    for repeat in range(options.repeats):
        for preset in list(walls)[:: -1 if repeat % 2 else 1]:
            found = measure(options.arguments, preset, options.steps)
            walls[preset].append(found["wall"])
            own = (found["between steps"] + found["in threads"]) / found["steps"]
            times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in found.items())
            print(f"{preset}: {times}; summaries' own time is {own:.2%} of the steps'", flush=True)
    ratio = statistics.median(walls[options.preset]) / statistics.median(walls["none"])
    print(f"wall time with {options.preset} over none, medians: {ratio:.3f}")


if __name__ == "__main__":
    main()
