"""Decodes the recordings of many callers on one device, in shared batches, with short recordings first."""

import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, NamedTuple

from jaxspeech.core.parameters import Parameters
from jaxspeech.inference.pipeline import Pipeline, Task
from jaxspeech.inference.recordings.joins import Decoded
from jaxspeech.inference.windows.slots import Job

# A piece is overdue once it has waited as long as its recording lasts, or this long.
_LONGEST_WAIT_SECONDS = 30.0


class _Waiting(NamedTuple):
    seconds: float
    due: float
    work: Any
    done: Future[Sequence[Decoded]]


class Lane:
    """A device's thread, and its queue of tasks or of Whisper's jobs. `on_batch` gets each batch's size."""

    def __init__(
        self,
        pipeline: Pipeline,
        parameters: Parameters,
        on_device: Callable[[], AbstractContextManager[Any]],
        on_batch: Callable[[int], None],
    ) -> None:
        self.parameters, self.callers = parameters, 0
        self._pipeline, self._on_device, self._on_batch = pipeline, on_device, on_batch
        self._waiting, self._changed, self._is_closed = list[_Waiting](), threading.Condition(), False
        self._serves_overdue = False
        self._thread = threading.Thread(target=self._work, name="jaxspeech-lane", daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, work: Task | Job, seconds: float) -> Future[Sequence[Decoded]]:
        """Queues work on a recording of `seconds`. Shorter recordings go first, until it is overdue."""
        entry = _Waiting(seconds, time.monotonic() + min(seconds, _LONGEST_WAIT_SECONDS), work, Future())
        with self._changed:
            self._waiting.append(entry)
            self._changed.notify()
        return entry.done

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        with self._on_device():
            while self._has_work():
                self._run_once()

    def _has_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return not self._is_closed

    def _run_once(self) -> None:
        started: set[Future[Any]] = set()
        try:
            (self._run_jobs if self._pipeline.windows else self._run_batch)(started)
        except Exception as error:  # These callers get the error, and the lane goes on for the others.
            for future in list(started):
                future.set_exception(error)

    def _take(
        self, choose: Callable[[list[Any]], Iterable[int]], started: set[Future[Any]]
    ) -> list[_Waiting]:
        """Removes from the queue the work that `choose` picks by position, but for any that was cancelled."""
        with self._changed:
            live = self._in_order([each for each in self._waiting if not each.done.cancelled()])
            chosen = set(choose([each.work for each in live])) if live else ()
            self._waiting = [each for index, each in enumerate(live) if index not in chosen]
        taken = [live[index] for index in sorted(chosen) if live[index].done.set_running_or_notify_cancel()]
        for each in taken:
            started.add(each.done)
            each.done.add_done_callback(started.discard)
        return taken

    def _in_order(self, waiting: list[_Waiting]) -> list[_Waiting]:
        """Puts the shortest recording first. Overdue work gets every other turn, so that neither starves."""
        now = time.monotonic()
        self._serves_overdue = not self._serves_overdue and any(each.due < now for each in waiting)
        return sorted(
            waiting, key=attrgetter("due") if self._serves_overdue else attrgetter("seconds", "due")
        )

    def _run_batch(self, started: set[Future[Any]]) -> None:
        def batch_of_first(tasks: list[Task]) -> list[int]:
            alike = [index for index, task in enumerate(tasks) if task.decoder is tasks[0].decoder]
            sizes = [len(tasks[index].piece.samples) for index in alike]
            return [alike[index] for index in self._pipeline.batches.with_first(sizes)]

        if taken := self._take(batch_of_first, started):
            self._on_batch(len(taken))
            for each, heard in zip(
                taken, self._pipeline.hear(self.parameters, [each.work for each in taken]), strict=True
            ):
                each.done.set_result([heard])

    def _run_jobs(self, started: set[Future[Any]]) -> None:
        """Runs Whisper's jobs side by side. A lone one runs in a smaller program, which no other joins."""

        def reporting(entry: _Waiting) -> Job:
            entry.done.set_result((yield from entry.work))
            return []

        def jobs() -> Iterator[Job | None]:
            while True:
                taken = self._take(lambda _: [0], started)
                if taken:
                    self._on_batch(len(started))
                yield reporting(taken[0]) if taken else None

        for _ in self._pipeline.decode(
            self.parameters, itertools.islice(jobs(), 1 if len(self) == 1 else None)
        ):
            pass


def is_work(item: object) -> bool:
    return isinstance(item, Task | Generator)
