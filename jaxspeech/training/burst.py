"""Dispatches several training steps without waiting for the devices, and then reads all their metrics."""

import time
from typing import Any, NamedTuple

import jax
import psutil

from jaxspeech.io.loading import LoadedBatch
from jaxspeech.training.feed import Feed, QueuedBatch
from jaxspeech.training.monitor.speed import speed_facts
from jaxspeech.training.run import Run

# A stop signal must wait for the steps in flight, and a spot TPU gives about 30 s to save.
_LONGEST_SECONDS = 3.0


class FinishedStep(NamedTuple):
    """A step's batch, the metrics that the compiled step returned, and its line of metrics.jsonl."""

    loaded: LoadedBatch
    metrics: dict[str, Any]
    record: dict[str, Any]


class _Dispatched(NamedTuple):
    loaded: LoadedBatch
    metrics: dict[str, Any]
    flops: int
    compilations: int


class Burst:
    """Consecutive steps that the devices run back to back. They are timed together, from its creation."""

    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed = run, feed
        self._steps: list[_Dispatched] = []
        self._compilations = run.trainer.compilations
        self._began, self._starved = self._clock(), feed.starved_seconds

    @property
    def has_compiled(self) -> bool:
        return self._run.trainer.compilations > self._compilations

    def dispatch(self, batch: QueuedBatch) -> None:
        trainer = self._run.trainer
        metrics = trainer.step(batch.placed)
        self._steps.append(_Dispatched(batch.loaded, metrics, trainer.last_flops, trainer.compilations))

    def finish(self, peak: float) -> list[FinishedStep]:
        """Waits for the steps and returns their results. `peak` is the devices' peak FLOP/s."""
        fetched = jax.device_get([step.metrics for step in self._steps])
        jax.block_until_ready(self._steps[-1].metrics)  # Fetching waits for only one of the devices.
        seconds = (self._clock() - self._began) / len(fetched)
        starved = (self._feed.starved_seconds - self._starved) / len(fetched)
        shared = {
            "host_memory_gb": round(psutil.Process().memory_info().rss / 1e9, 4),
            "data_wait_seconds": round(starved, 6),
            "step_seconds": round(seconds, 6),
        }
        finished = []
        for step, metrics in zip(self._steps, fetched, strict=True):
            record = self._record(step, metrics) | shared
            record |= speed_facts(record, step.flops, seconds, peak)
            finished.append(FinishedStep(step.loaded, metrics, record))
        return finished

    def _record(self, step: _Dispatched, metrics: dict[str, Any]) -> dict[str, Any]:
        return {
            "step": int(metrics["step"]),
            "epoch": step.loaded.position.epoch,
            **{name: value.item() for name, value in metrics.items() if not value.ndim},
            **self._run.step_facts(step.loaded, metrics),
            "compilations": step.compilations,
        }

    def _clock(self) -> float:
        """Returns the time in seconds, on a clock that stands still while the step compiles."""
        return time.perf_counter() - self._run.trainer.compile_seconds


def longest_burst(step_seconds: float) -> int:
    """Returns how many steps of this duration may be in flight, if the run is to stop promptly."""
    return max(1, int(_LONGEST_SECONDS / step_seconds))
