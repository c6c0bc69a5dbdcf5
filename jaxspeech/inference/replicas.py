"""Deals recordings out to a host's devices, each of which has its own copy of the model and its own thread.

Splitting each batch over the devices would instead make them all wait for one reader, and for the slowest
row of a search.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from threading import Event
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Parameters
from jaxspeech.inference.in_turn import in_turn

# It takes the parameters, the inputs and an event that tells it to stop, and yields a result for each input.
_Mapping = Callable[[Parameters, Iterable[Any], Event], Iterator[Any]]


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

    def map(self, function: _Mapping, parameters: Parameters, inputs: Iterable[Any]) -> Iterator[Any]:
        """Yields what `function` would. The inputs are dealt in turn, so every run has the same batches."""

        def run(mesh: Mesh, own: Iterator[Any], is_over: Event) -> Iterator[Any]:
            for first in own:  # A device that is dealt nothing needs no copy.
                with jax.set_mesh(mesh):
                    yield from function(self._copy(parameters, mesh), itertools.chain([first], own), is_over)

        return in_turn([partial(run, mesh) for mesh in self._meshes], inputs)

    def copies(self, parameters: Parameters) -> dict[Mesh, Parameters]:
        return {mesh: self._copy(parameters, mesh) for mesh in self._meshes}

    def _copy(self, parameters: Parameters, mesh: Mesh) -> Parameters:
        source, copy = self._copies.get(mesh, ({}, {}))
        if source.keys() != parameters.keys() or any(source[name] is not parameters[name] for name in source):
            copy = jax.device_put(parameters, NamedSharding(mesh, PartitionSpec()))
            self._copies[mesh] = dict(parameters), copy
        return copy
