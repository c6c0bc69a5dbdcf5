"""Keeps a queue of training batches on the devices, ahead of the steps that use them."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from jaxspeech.io.loading import LoadedBatch
from jaxspeech.training import hosts
from jaxspeech.training.memory import device_bytes
from jaxspeech.training.trainer import PlacedBatch, Trainer

_log = logging.getLogger(__name__)

# This also bounds the steps in flight. It stays below 32, at which JAX's own queue makes the host wait.
_MOST_BATCHES = 25
# The queue stops growing at this share of a device's memory. The steps in flight may hold as much again.
_MEMORY_SHARE = 0.02


class QueuedBatch(NamedTuple):
    loaded: LoadedBatch
    placed: PlacedBatch


class Feed:
    """Moves batches from `stream` to the devices while earlier steps run.

    Because batches are loaded early, the hosts can share what went wrong with many of them in one exchange,
    and still react at exactly the step concerned.
    """

    def __init__(
        self, stream: Generator[LoadedBatch, None, None], trainer: Trainer, memory_gb: float | None
    ) -> None:
        self._stream, self._trainer = stream, trainer
        devices = trainer.placement.local_devices
        self._room = _MEMORY_SHARE * len(devices) * (memory_gb * 1e9 if memory_gb else device_bytes(devices))
        self._queue: deque[QueuedBatch] = deque()
        self._failure: Exception | None = None
        self._warned: set[str] = set()
        self.starved_seconds = 0.0  # how long the devices have had nothing to do, for lack of a batch

    def fill(self, should_stop: Callable[[], object]) -> None:
        """Loads batches until the queue is full. It makes no collective call."""
        while not (self._is_full or should_stop()) and self._load():
            pass

    def take(self, most: int) -> Iterator[QueuedBatch]:
        """Yields from 1 to `most` batches, as many as every host has ready. All hosts must call it.

        Each batch lists the unreadable rows of all hosts. Batches that the caller does not reach stay queued.
        If the next batch failed to load on any host, all of them raise.
        """
        if not self._queue:
            self._load()
        own = [(loaded.unreadable, loaded.warnings) for loaded, _ in itertools.islice(self._queue, most)]
        if not (ready := list(zip(*hosts.exchange(own), strict=False))):
            with hosts.together():
                if self._failure and not self._queue:
                    raise self._failure
        for by_host in ready:
            loaded, placed = self._queue.popleft()
            self._warn({warning for _, warnings in by_host for warning in warnings})
            unreadable = [problem for problems, _ in by_host for problem in problems]
            yield QueuedBatch(replace(loaded, unreadable=unreadable), placed)

    def close(self) -> None:
        self._queue.clear()
        self._stream.close()

    @property
    def _is_full(self) -> bool:
        held = sum(placed.local_bytes for _, placed in self._queue)
        return len(self._queue) >= _MOST_BATCHES or held >= self._room

    def _load(self) -> bool:
        """Adds the stream's next batch to the queue, and returns whether there was one."""
        if self._failure:
            return False
        asked = time.perf_counter()
        try:
            if (loaded := next(self._stream, None)) is None:
                return False
            if self._trainer.is_idle:
                self.starved_seconds += time.perf_counter() - asked
            self._queue.append(QueuedBatch(loaded, self._trainer.place(loaded.batch)))
        except Exception as error:  # It is raised at its own step, so the steps before it are still taken.
            self._failure = error
        return self._failure is None

    def _warn(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warned):
            _log.warning("%s", warning)
        self._warned |= warnings
