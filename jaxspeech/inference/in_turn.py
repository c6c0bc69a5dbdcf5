"""Deals a stream of inputs in turn to threads, and yields their results in order."""

import atexit
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

# A worker yields one result for each input, and may read ahead. It should end soon after the event is set.
Worker = Callable[[Iterator[Any], threading.Event], Iterable[Any]]

# A device reads up to a few thousand short clips before it has any result.
_MOST_AHEAD = 4096
_END: Any = object()


class _Wanted(NamedTuple):
    position: int


class _Raised(NamedTuple):
    error: BaseException


class _Lane:
    """A worker's thread and its queues. `wanted` is the position of the last input that it has asked for."""

    def __init__(self, worker: Worker, positions: Iterator[int], news: SimpleQueue[Any]) -> None:
        self.inbox, self.results, self.wanted = SimpleQueue[Any](), deque[Any](), -1
        self.is_over, self._news = threading.Event(), news
        self.thread = threading.Thread(
            target=self._work, args=(worker, positions), name="jaxspeech-lane", daemon=True
        )
        self.thread.start()

    def _work(self, worker: Worker, positions: Iterator[int]) -> None:
        last = _END
        try:
            for result in worker(self._inputs(positions), self.is_over):
                self._news.put((self, result))
        except BaseException as error:  # The caller raises it, when its turn comes.
            last = _Raised(error)
        self._news.put((self, last))

    def _inputs(self, positions: Iterator[int]) -> Iterator[Any]:
        for position in positions:
            self._news.put((self, _Wanted(position)))
            if (item := self.inbox.get()) is _END or self.is_over.is_set():
                return
            yield item


def in_turn(workers: Sequence[Worker], inputs: Iterable[Any]) -> Iterator[Any]:
    """Reads `inputs` in the caller's thread, where a cursor or a JAX function of theirs expects to be."""
    count, source, dealt, news = len(workers), iter(inputs), 0, SimpleQueue[Any]()
    lanes = [_Lane(worker, itertools.count(first, count), news) for first, worker in enumerate(workers)]

    def stop() -> None:
        for lane in lanes:
            lane.is_over.set()
            lane.inbox.put(_END)
        for lane in lanes:
            lane.thread.join()

    atexit.register(stop)  # This generator may never be closed, and XLA must be idle when Python ends.
    try:
        for turn, next_lane in enumerate(itertools.cycle(lanes)):
            while True:
                furthest = min(max(lane.wanted for lane in lanes), turn + count * _MOST_AHEAD)
                while dealt <= max(furthest, next_lane.wanted):
                    lanes[dealt % count].inbox.put(next(source, _END))
                    dealt += 1
                if next_lane.results and news.empty():
                    break
                lane, message = news.get()
                if isinstance(message, _Wanted):
                    lane.wanted = message.position
                else:
                    lane.results.append(message)
            if isinstance(result := next_lane.results.popleft(), _Raised):
                raise result.error
            if result is _END:
                return
            yield result
    finally:
        stop()
        atexit.unregister(stop)
