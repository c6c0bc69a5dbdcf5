"""Runs the training step on all local devices, and owns its state."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Batch, Model
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.train.config import Config
from jaxspeech.train.heap import trim_heap
from jaxspeech.train.optimizer import make_optimizer, make_schedule
from jaxspeech.train.state import initial_state
from jaxspeech.train.step import TrainStep


class Trainer:
    """Parameters are replicated and rows are split. It takes over the buffers of `parameters`."""

    def __init__(
        self,
        structure: Structure[Model],
        parameters: Parameters,
        config: Config,
        steps: int,
        devices: Sequence[Any] | None = None,
    ) -> None:
        mesh = Mesh(np.array(devices or jax.local_devices()), ("data",))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._by_row = NamedSharding(mesh, PartitionSpec(None, "data"))
        self._accumulate = config.train.accumulate
        self.row_multiple = mesh.size * self._accumulate
        trainable = structure.trainable(config.train.freeze)
        if not trainable:
            raise InputError("train.freeze leaves nothing to train")
        # One by one, so that the weights are not held twice.
        placed = {
            name: jax.device_put(parameters.pop(name), self._replicated).block_until_ready()
            for name in list(parameters)
        }
        self.frozen = {name: value for name, value in placed.items() if name not in trainable}
        schedule = make_schedule(config.optimizer, steps)
        optimizer = make_optimizer(config.optimizer, schedule)
        start = jax.jit(
            initial_state, static_argnums=(1, 2), donate_argnums=0, out_shardings=self._replicated
        )
        self.state = start(
            {name: placed[name] for name in trainable}, optimizer, structure.precision.needs_loss_scale
        )
        self._step = jax.jit(
            TrainStep(structure, optimizer, schedule, config.seed).train_step,
            donate_argnums=0,
            out_shardings=self._replicated,
        )
        self._compiled: dict[object, Any] = {}
        self.compile_seconds = 0.0

    @property
    def parameters(self) -> Parameters:
        """Valid until the next step, which reuses their memory."""
        return dict(self.state.trained | self.frozen)

    @property
    def compilations(self) -> int:
        return len(self._compiled)

    def step(self, batch: Batch) -> dict[str, Any]:
        """Starts a step and returns its metrics. The rows must be a multiple of `row_multiple`."""
        split = jax.tree.map(lambda array: array.reshape(self._accumulate, -1, *array.shape[1:]), batch)
        arguments = (self.state, self.frozen, jax.device_put(split, self._by_row))
        shape = (batch.audio.values.shape, batch.labels.values.shape)
        if shape not in self._compiled:
            jax.block_until_ready(self.state)
            began = time.perf_counter()
            self._compiled[shape] = self._step.lower(*arguments).compile()
            trim_heap()
            self.compile_seconds += time.perf_counter() - began
        self.state, metrics = self._compiled[shape](*arguments)
        return dict(metrics)
