"""Runs the training step on all devices, and owns its state."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.training.config import Settings
from jaxspeech.training.lora import base_kernels
from jaxspeech.training.memory import if_out_of_memory, trim_heap
from jaxspeech.training.mesh import Placement
from jaxspeech.training.monitor.flops import count_flops
from jaxspeech.training.optimizer import make_optimizer, make_schedule
from jaxspeech.training.own_parts import OwnParts
from jaxspeech.training.step import TrainState, TrainStep, initial_state

_HALVES = {"bf16": jnp.bfloat16, "f16": jnp.float16}
_NO_ROOM = "the weights and the optimiser's state do not fit in the memory that is free; is it in other use?"


class PlacedBatch(NamedTuple):
    """This host's rows of a batch (`own`), and the whole batch on the devices, split into micro-batches."""

    own: Any
    sharded: Any

    @property
    def local_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.own))


class Trainer:
    """Compiles and runs the training step, and holds the parameters and the optimiser's state.

    The constructor takes ownership of the arrays in `parameters` and empties that dict, so that the weights
    are not held twice. With several hosts, each must make the same calls.
    """

    def __init__(
        self,
        structure: Structure[Any],
        parameters: Parameters,
        config: Settings,
        steps: int,
        devices: Sequence[Any] | None = None,
        own: OwnParts | None = None,
    ) -> None:
        own = own or OwnParts()
        self.structure = structure
        self.placement = placement = Placement(devices, config.train.sharding == "fsdp")
        trainable = structure.trainable(config.train.freeze)
        if not trainable:
            raise InputError("train.freeze leaves nothing to train")
        _narrow_base(structure, parameters, config.lora.base_precision)
        with if_out_of_memory(_NO_ROOM):  # Parameters are moved one by one, so that they are not held twice.
            placed = {name: placement.put_parameter(parameters.pop(name)) for name in list(parameters)}
        self.frozen = {name: value for name, value in placed.items() if name not in trainable}
        trained = {name: placed[name] for name in trainable}
        schedule = own.schedule or make_schedule(config.optimizer, steps)
        optimizer = make_optimizer(config.optimizer, schedule, own.optimizer)
        own.check(config.optimizer, optimizer, trained)
        start = partial(initial_state, optimizer=optimizer, scale_loss=structure.precision.needs_loss_scale)
        abstract_state = jax.eval_shape(start, trained)
        shardings = jax.tree.map(lambda leaf: placement.of_parameter(leaf.shape), abstract_state)
        with if_out_of_memory(_NO_ROOM):
            self.state = jax.jit(start, donate_argnums=0, out_shardings=shardings)(trained)
        logged, mesh = None if own.sets_its_own_rate else schedule, placement.mesh.abstract_mesh
        step = TrainStep(
            structure, optimizer, logged, config.seed, mesh, config.lora.dropout, own.extra_losses
        )

        # The gradients overwrite `spare`, or else each step in flight could hold memory for its own.
        def train_step(state: TrainState, frozen: Parameters, batch: Any, spare: Any = None) -> Any:
            return step.train_step(state, frozen, batch)

        outputs = (shardings, placement.replicated, shardings.trained)
        self.jitted_step = jax.jit(train_step, donate_argnums=(0, 3), keep_unused=True, out_shardings=outputs)
        self._zeros_like = jax.jit(optax.tree.zeros_like, out_shardings=shardings.trained)
        self.scaled_gradients: Parameters = {}
        self._accumulations: dict[object, int] = {}
        self._accumulate = 1 if config.train.accumulate == "auto" else config.train.accumulate
        self._compiled: dict[object, Any] = {}
        self._flops: dict[object, int] = {}
        self.compile_seconds = 0.0
        self.last_flops = 0

    @property
    def parameters(self) -> Parameters:
        """All trained and frozen parameters. They are valid only until the next step reuses their memory."""
        return dict(self.state.trained | self.frozen)

    @property
    def is_idle(self) -> bool:
        """Whether every step that was dispatched has finished. Asking does not wait for them."""
        return bool(self.state.step.is_ready())

    @property
    def compilations(self) -> int:
        return len(self._compiled)

    @property
    def max_micro_batches(self) -> int:
        return max(self._accumulations.values(), default=self._accumulate)

    def accumulation(self, batch: Any) -> int:
        """Returns how many micro-batches a batch is split into, which depends on the shape of its rows."""
        return self._accumulations.get(_shapes(batch, 1), self._accumulate)

    def set_accumulation(self, batch: Any, parts: int) -> None:
        self._accumulations[_shapes(batch, 1)] = parts

    def place(self, own: Any) -> PlacedBatch:
        """Starts to copy `own`, this host's rows of a batch, to the devices."""
        return PlacedBatch(own, self.placement.put_batch(own, self.accumulation(own)))

    def step(self, batch: Any) -> dict[str, Any]:
        """Dispatches a training step and returns its metrics, without waiting for the devices.

        `batch` is this host's rows of a batch, or the result of `place` for them.
        """
        own, sharded = batch if isinstance(batch, PlacedBatch) else self.place(batch)
        step = self.compiled(own, sharded.numbers.size, len(sharded.numbers))
        spare = self.scaled_gradients or self._zeros_like(self.state.trained)
        self.state, metrics, self.scaled_gradients = step(self.state, self.frozen, sharded, spare)
        self.last_flops = self._flops[step]
        return dict(metrics)

    def compiled(self, like: Any, rows: int, parts: int) -> Any:
        batch = self.abstract_batch(like, rows, parts)
        if (shapes := _shapes(batch, 0)) not in self._compiled:
            jax.block_until_ready(self.state)
            began = time.perf_counter()
            traced = self.jitted_step.trace(self.state, self.frozen, batch, self.state.trained)
            self._compiled[shapes] = compiled = traced.lower().compile()
            self._flops[compiled] = count_flops(traced)
            trim_heap()
            self.compile_seconds += time.perf_counter() - began
        return self._compiled[shapes]

    def abstract_batch(self, like: Any, rows: int, parts: int) -> Any:
        """Returns a sharded batch of `ShapeDtypeStruct`s, for compiling the training step.

        It has `rows` rows, each shaped like a row of the batch `like`, split into `parts` micro-batches.
        """
        placement = self.placement
        leading = (parts, placement.mesh.size * placement.rows_per_device(rows, parts))

        def abstract(array: np.ndarray) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leading + array.shape[1:], array.dtype, sharding=placement.by_row)

        return jax.tree.map(abstract, like)


def _shapes(batch: Any, first_axis: int) -> tuple[object, ...]:
    return tuple(leaf.shape[first_axis:] for leaf in jax.tree.leaves(batch))


def _narrow_base(structure: Structure[Any], parameters: dict[str, Any], precision: str) -> None:
    """Casts the linear kernels of a LoRA run's frozen base model to `precision`, if that is bf16 or f16.

    `parameters` is changed in place. Only these kernels are cast, because they make up most of the model and
    are used only in matrix products.
    """
    if (dtype := _HALVES.get(precision)) is None:
        return
    for name in sorted(base_kernels(structure)):
        if np.abs(parameters[name]).max() > float(jnp.finfo(dtype).max):
            raise InputError(f"{name} is too large for lora.base_precision={precision}; use bf16")
        parameters[name] = np.asarray(parameters[name]).astype(dtype)
