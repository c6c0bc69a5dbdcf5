"""Runs the training step on all devices, and owns its state."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Batch, Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.plan import Bucket
from jaxspeech.train.config import Config
from jaxspeech.train.memory import trim_heap
from jaxspeech.train.mesh import Placement
from jaxspeech.train.optimizer import make_optimizer, make_schedule
from jaxspeech.train.state import initial_state
from jaxspeech.train.step import TrainStep


class Trainer:
    """Takes over the buffers of `parameters`. With several hosts, each makes the same calls."""

    def __init__(
        self,
        structure: Structure[Model],
        parameters: Parameters,
        config: Config,
        steps: int,
        devices: Sequence[Any] | None = None,
    ) -> None:
        self.placement = placement = Placement(devices, config.train.sharding == "fsdp")
        trainable = structure.trainable(config.train.freeze)
        if not trainable:
            raise InputError("train.freeze leaves nothing to train")
        # One by one, so that the weights are not held twice.
        placed = {name: placement.put_parameter(parameters.pop(name)) for name in list(parameters)}
        self.frozen = {name: value for name, value in placed.items() if name not in trainable}
        trained = {name: placed[name] for name in trainable}
        schedule = make_schedule(config.optimizer, steps)
        optimizer = make_optimizer(config.optimizer, schedule)
        start = partial(initial_state, optimizer=optimizer, scale_loss=structure.precision.needs_loss_scale)
        shardings = jax.tree.map(
            lambda leaf: placement.of_parameter(leaf.shape), jax.eval_shape(start, trained)
        )
        self.state = jax.jit(start, donate_argnums=0, out_shardings=shardings)(trained)
        self.jitted_step = jax.jit(
            TrainStep(structure, optimizer, schedule, config.seed, placement.mesh.abstract_mesh).train_step,
            donate_argnums=0,
            out_shardings=(shardings, placement.replicated),
        )
        self._needs = structure.model.needs
        self.accumulations: dict[int, int] = {}
        self._accumulate = 1 if config.train.accumulate == "auto" else config.train.accumulate
        self._compiled: dict[object, Any] = {}
        self.compile_seconds = 0.0

    @property
    def parameters(self) -> Parameters:
        """Valid until the next step, which reuses their memory."""
        return dict(self.state.trained | self.frozen)

    @property
    def compilations(self) -> int:
        return len(self._compiled)

    def accumulation(self, samples: int) -> int:
        """The number of micro-batches for the bucket of this length."""
        return self.accumulations.get(samples, self._accumulate)

    def own_rows(self, bucket: Bucket) -> list[int]:
        return self.placement.own_rows(bucket.rows, self.accumulation(bucket.samples))

    def step(self, own: Batch) -> dict[str, Any]:
        """Starts a step on a batch of which this host gives its `own_rows`, and returns its metrics."""
        samples, labels = own.audio.values.shape[1], own.labels.values.shape[1]
        batch = self.placement.put_batch(own, accumulate := self.accumulation(samples))
        step = self.compiled(Bucket(batch.utterances.size, samples, labels), accumulate)
        self.state, metrics = step(self.state, self.frozen, batch)
        return dict(metrics)

    def compiled(self, bucket: Bucket, accumulate: int) -> Any:
        batch = self.abstract_batch(bucket, accumulate)
        shape = (batch.audio.values.shape, batch.labels.values.shape)
        if shape not in self._compiled:
            jax.block_until_ready(self.state)
            began = time.perf_counter()
            self._compiled[shape] = self.jitted_step.lower(self.state, self.frozen, batch).compile()
            trim_heap()
            self.compile_seconds += time.perf_counter() - began
        return self._compiled[shape]

    def abstract_batch(self, bucket: Bucket, accumulate: int) -> Batch:
        placement = self.placement
        rows = placement.mesh.size * placement.rows_a_device(bucket.rows, accumulate)

        def abstract(array: np.ndarray) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(
                (accumulate, rows, *array.shape[1:]), array.dtype, sharding=placement.by_row
            )

        audio = Padded.from_rows([np.zeros(0, np.float32)], bucket.samples)
        labels = Padded.from_rows([np.zeros(0, np.int32)], bucket.labels)
        batch: Batch = jax.tree.map(abstract, self._needs.zeros_in(Batch(audio, labels, labels.lengths)))
        return batch
