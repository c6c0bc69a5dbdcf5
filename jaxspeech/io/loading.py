"""Loads training batches of any kind ahead of time, in threads."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

_Planned = TypeVar("_Planned")
_Item = TypeVar("_Item")

# With two threads, one decodes while the other waits for the disk. Every thread holds a batch in memory and
# needs Python's lock between calls to the decoder, so a large machine does not get one for each core.
_FEWEST_THREADS, _MOST_THREADS = 2, 16
_SPARE_BATCHES = 2


class Position(NamedTuple):
    epoch: int = 0
    batch: int = 0


@dataclass(frozen=True)
class LoadedBatch:
    """A batch and its position in the data. `unreadable` has a message for each row that failed to load."""

    batch: Any
    position: Position
    unreadable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def usable_cores() -> int:
    """Returns the number of cores that this process may run on, which a job scheduler may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(workers: int | Literal["auto"]) -> int:
    return min(max(usable_cores(), _FEWEST_THREADS), _MOST_THREADS) if workers == "auto" else workers


def prefetched(
    load: Callable[[_Planned, Position], LoadedBatch], plan: Iterable[tuple[_Planned, Position]], workers: int
) -> Generator[LoadedBatch, None, None]:
    """Loads the planned batches ahead of use in `workers` threads, and yields them in the plan's order."""
    pool = ThreadPoolExecutor(workers, "jaxspeech-loader")
    pending: deque[Future[LoadedBatch]] = deque()
    try:
        for planned, position in plan:
            pending.append(pool.submit(load, planned, position))
            if len(pending) > workers + _SPARE_BATCHES:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def in_groups(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yields `items` in lists of `size`, of which the last may be shorter, like Python 3.12's `batched`."""
    remaining = iter(items)
    while group := list(itertools.islice(remaining, size)):
        yield group


def spaced(size: int, count: int) -> list[int]:
    """Returns `count` evenly spaced indices in `range(size)`, or all of them if `count` is larger."""
    count = min(count, size)
    return [index * size // count for index in range(count)]
