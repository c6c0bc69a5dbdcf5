"""Deals recordings out to a host's devices, each of which has its own copy of the model and its own thread.

Splitting each batch over the devices would instead make them all wait for one reader, and for the slowest
row of a search.
"""

import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Parameters

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

# A device finishes a group of up to a few thousand short clips at once, and must be free to start the next.
_MOST_WAITING = 4096
_POLL_SECONDS = 0.1
_END: Any = object()


def choose_devices(count: int | None) -> list[Any]:
    """Returns this host's first `count` devices. By default that is every accelerator, or one CPU device."""
    devices = list(jax.local_devices())
    if count is None:
        return devices[:1] if devices[0].platform == "cpu" else devices
    if type(count) is not int or not 1 <= count <= len(devices):
        raise InputError(f"devices is {count!r}, but this host has {len(devices)}; give a number up to that")
    return devices[:count]


class Replicas:
    def __init__(self, devices: Sequence[Any]) -> None:
        self._meshes = [Mesh([device], ("replica",)) for device in devices]
        self._copies: dict[Mesh, tuple[Parameters, Parameters]] = {}

    def map(
        self,
        function: Callable[[Parameters, Iterable[_Input]], Iterator[_Result]],
        parameters: Parameters,
        inputs: Iterable[_Input],
    ) -> Iterator[_Result]:
        """Yields what `function(parameters, inputs)` would, which must be one result for each input.

        The inputs are dealt in turn, so that the batches are the same in every run.
        """

        def on(mesh: Mesh) -> Callable[[Iterator[_Input]], Iterator[_Result]]:
            def run(own: Iterator[_Input]) -> Iterator[_Result]:
                for first in own:  # A device that is dealt nothing needs no copy.
                    with jax.set_mesh(mesh):
                        yield from function(self._copy(parameters, mesh), itertools.chain([first], own))

            return run

        return in_turn([on(mesh) for mesh in self._meshes], inputs)

    def _copy(self, parameters: Parameters, mesh: Mesh) -> Parameters:
        source, copy = self._copies.get(mesh, ({}, {}))
        if source.keys() != parameters.keys() or any(source[name] is not parameters[name] for name in source):
            copy = jax.device_put(parameters, NamedSharding(mesh, PartitionSpec()))
            self._copies[mesh] = dict(parameters), copy
        return copy


def in_turn(
    workers: Sequence[Callable[[Iterator[_Input]], Iterator[_Result]]], inputs: Iterable[_Input]
) -> Iterator[_Result]:
    """Deals `inputs` in turn to `workers`, each in a thread, and yields the results in order."""
    reading, is_over = threading.Lock(), threading.Event()
    outboxes = [queue.Queue[Any](_MOST_WAITING) for _ in workers]

    def is_wanted() -> bool:
        # Python joins the threads at exit, even if this generator was never closed.
        return not is_over.is_set() and threading.main_thread().is_alive()

    def share(copy: Iterator[_Input]) -> Iterator[_Input]:
        while is_wanted():
            with reading:
                item = next(copy, _END)
            if item is _END:
                return
            yield item

    def post(outbox: queue.Queue[Any], result: Any) -> bool:
        while is_wanted():
            with suppress(queue.Full):
                outbox.put(result, timeout=_POLL_SECONDS)
                return True
        return False

    def work(number: int, copy: Iterator[_Input]) -> None:
        try:
            for result in workers[number](itertools.islice(share(copy), number, None, len(workers))):
                if not post(outboxes[number], result):
                    break
        finally:
            post(outboxes[number], _END)

    with ThreadPoolExecutor(len(workers), "jaxspeech-replica") as pool:
        try:
            running = [pool.submit(work, *each) for each in enumerate(itertools.tee(inputs, len(workers)))]
            for outbox in itertools.cycle(outboxes):
                if (result := outbox.get()) is _END:
                    break
                yield result
        finally:
            is_over.set()
    for future in running:
        future.result()
