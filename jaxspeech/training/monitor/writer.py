"""Prepares summaries and passes them to callbacks in the background, so that neither can stop training."""

import logging
import queue
import runpy
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import TypeAlias

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.shown import Histogram, Images, Shown, Sound, Table
from jaxspeech.training.monitor.images import as_rgb

_log = logging.getLogger(__name__)

Callback: TypeAlias = Callable[[int, Mapping[str, Shown]], object]

# A queued job may hold a whole batch, but a finished summary is small.
_MOST_JOBS, _MOST_DELIVERIES = 64, 4096
_CLOSING_SECONDS, _LAST_CHANCE_SECONDS = 60, 1


class Faults:
    """Turns monitoring failures into warnings, and logs only the first for each thing that fails."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def add(self, what: str, cause: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            _log.warning("%s: %s; training is not affected, and this is said only once", what, cause)

    @contextmanager
    def caught(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            self.add(f"{what} failed", kind + first_line(error))


class _Worker:
    def __init__(self, name: str, room: int, faults: Faults) -> None:
        self.name, self._room, self._faults = name, room, faults
        self._jobs: queue.SimpleQueue[tuple[str, Callable[[], object]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"jaxspeech {name}", daemon=True)
        self._thread.start()

    def submit(self, what: str, job: Callable[[], object], always: bool = False) -> None:
        if always or self._jobs.qsize() < self._room:
            self._jobs.put((what, job))
        else:
            self._faults.add(f"{self.name} is too slow", "summaries are dropped while it catches up")

    def finish(self, deadline: float) -> None:
        self._jobs.put(None)
        self._thread.join(max(deadline - time.monotonic(), _LAST_CHANCE_SECONDS))
        if self._thread.is_alive():
            self._faults.add(f"{self.name} did not finish", f"up to {self._jobs.qsize()} summaries are lost")

    def _work(self) -> None:
        for what, job in iter(self._jobs.get, None):
            with self._faults.caught(what):
                job()


class Writer:
    """Prepares summaries and sends them to callbacks. Each callback has a thread, so none delays another."""

    def __init__(self, callbacks: Sequence[Callback], image_layout: str) -> None:
        self.faults, self._image_layout = Faults(), image_layout
        self._maker = _Worker("the making of summaries", _MOST_JOBS, self.faults)
        names = [f"callback {getattr(each, '__name__', type(each).__name__)}" for each in callbacks]
        names = [f"{name} {index}" if names.count(name) > 1 else name for index, name in enumerate(names)]
        workers = [_Worker(name, _MOST_DELIVERIES, self.faults) for name in names]
        self._outlets = list(zip(callbacks, workers, strict=True))

    def send(self, step: int, values: Mapping[str, Shown]) -> None:
        for callback, worker in self._outlets if values else ():
            worker.submit(worker.name, partial(callback, step, dict(values)))

    def make(self, kind: str, step: int, job: Callable[[], Mapping[str, Shown]]) -> None:
        """Runs `job` in the background, and sends its summaries to the callbacks, tagged `kind/...`."""
        self._maker.submit(f"the {kind} summary", lambda: self.send(step, self._ready(kind, job())))

    def close(self) -> None:
        self._maker.finish(time.monotonic() + _CLOSING_SECONDS)
        for callback, worker in self._outlets:
            if close := getattr(callback, "close", None):
                worker.submit(worker.name, close, always=True)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for _, worker in self._outlets:
            worker.finish(deadline)

    def _ready(self, kind: str, values: Mapping[str, Shown]) -> dict[str, Shown]:
        """Returns the summaries copied to host memory, with each name prefixed by `kind/`.

        An invalid summary is dropped, with a warning.
        """
        ready = {}
        for name, value in values.items():
            tag = f"{kind}/{name}".rstrip("/")
            with self.faults.caught(f"the summary {tag}"):
                ready[tag] = self._on_host(value)
        return ready

    def _on_host(self, value: Shown) -> Shown:
        if isinstance(value, Images):
            return as_rgb(value, self._image_layout)
        if isinstance(value, Sound):
            if np.ndim(value.samples) != 1:
                raise InputError(f"a Sound is one mono clip, not of shape {np.shape(value.samples)}")
            return Sound(np.asarray(value.samples, np.float32), int(value.sample_rate))
        if isinstance(value, Histogram):
            return Histogram(np.asarray(value.values, np.float32).ravel())
        return value if isinstance(value, Table) else float(value)


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    if not isinstance(callbacks, Iterable) or not all(map(callable, callbacks)):
        raise InputError("callbacks must be a list of functions")


def import_callback(name: str) -> Callback:
    """Imports a callback given as `module:name` or `file.py:name`. A class is called to make an instance."""
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(f"summaries.callbacks: {name!r} is not of the form module:name or file.py:name")
    try:
        found = (runpy.run_path(source) if source.endswith(".py") else vars(import_module(source)))[attribute]
        callback: Callback = found() if isinstance(found, type) else found
    except Exception as error:  # the user's own code runs here
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"summaries.callbacks: {name!r}: {cause}") from error
    if not callable(callback):
        raise InputError(f"summaries.callbacks: {name!r} is not a function of a step and its summaries")
    return callback
