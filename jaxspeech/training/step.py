"""The training step, as a pure function, and the state that it carries from one step to the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jmp
import optax
from jaxtyping import Array, Bool

from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import Parameters, Structure, gathered
from jaxspeech.core.term import weighted_loss
from jaxspeech.core.trainable import Losses, Trainable
from jaxspeech.core.types import Count, Scalar
from jaxspeech.nn.lora import with_dropout
from jaxspeech.ops.update import updated_if
from jaxspeech.training.monitor.gradients import layer_squares
from jaxspeech.training.optimizer import Schedule
from jaxspeech.training.own_parts import ExtraLoss, extra_terms, first_real_row

_FIRST_SCALE = 2.0**15
_LARGEST_SCALE = 2.0**24
_GROWTH_PERIOD = 2000


class LossScale(NamedTuple):
    """The dynamic loss scale, and the number of steps with finite gradients since it last changed.

    These are plain arrays, because `jmp.DynamicLossScale` cannot be lowered, tree-mapped or checkpointed.
    """

    scale: Scalar
    good_steps: Count

    def adjusted(self, finite: Bool[Array, ""]) -> "LossScale":
        moved = jmp.DynamicLossScale(self.scale, self.good_steps, _GROWTH_PERIOD).adjust(finite)
        return LossScale(jnp.clip(moved.loss_scale, 1.0, _LARGEST_SCALE), moved.counter)


class TrainState(NamedTuple):
    """The state that one training step passes to the next.

    `step` counts all batches. `updates` counts only those whose update was applied, not skipped (after an
    overflow, for example), and is what the learning-rate schedule follows.
    """

    step: Count
    updates: Count
    skipped_in_a_row: Count
    trained: Parameters
    optimizer: Any
    loss_scale: LossScale


def initial_state(
    trained: Parameters, optimizer: optax.GradientTransformation, scale_loss: bool
) -> TrainState:
    step, updates, skipped, good_steps = (jnp.zeros((), jnp.int32) for _ in range(4))
    loss_scale = LossScale(jnp.float32(_FIRST_SCALE if scale_loss else 1.0), good_steps)
    return TrainState(step, updates, skipped, trained, optimizer.init(trained), loss_scale)


@dataclass(frozen=True)
class TrainStep:
    """The training step. `schedule` is only logged, and is None if the optimiser keeps its rate to itself."""

    structure: Structure[Any]
    optimizer: optax.GradientTransformationExtraArgs
    schedule: Schedule | None
    seed: int
    mesh: jax.sharding.AbstractMesh
    lora_dropout: float
    extra_losses: Mapping[str, ExtraLoss] = field(default_factory=dict)

    def train_step(
        self, state: TrainState, frozen: Parameters, micro_batches: Any
    ) -> tuple[TrainState, dict[str, Array], Parameters]:
        """Takes one optimiser step, accumulating gradients over the leading axis of `micro_batches`.

        Returns the new state, the metrics, and the gradients times the loss scale. The gradients are always
        returned, so that the same compiled program runs with and without summaries.
        """
        model: Trainable = self.structure.bind(state.trained | frozen)
        whole = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), micro_batches)
        stand_in = first_real_row(whole) if self.extra_losses else None
        counts = self._counts(model, whole, self._keys(state, whole), stand_in)
        with jax.sharding.use_abstract_mesh(self.mesh):
            scaled, losses = self._accumulate(state, frozen, micro_batches, counts, stand_in)
        loss = self._loss(model, losses, counts)
        gradients = scaled
        if self.structure.precision.needs_loss_scale:
            gradients = jax.tree.map(lambda gradient: gradient / state.loss_scale.scale, scaled)
        squares = jnp.stack([optax.tree.norm(gradients[name], squared=True) for name in sorted(gradients)])
        norm = jnp.sqrt(squares.sum())
        finite = jnp.isfinite(norm) & jnp.isfinite(loss)
        # With nothing to learn from, momentum and weight decay would still move the weights.
        applied = finite & (sum(counts.values()) > 0)
        metrics = {
            **{f"loss_{name}": term.mean() for name, term in losses.terms.items()},
            **{name: term.mean() for name, term in losses.diagnostics.items()},
            "step": state.step + 1,
            "loss": loss,
            "grad_norm": norm,
            "squared_norms": squares,
            "layer_squares": layer_squares(gradients, self.structure.is_stacked, wanted=~finite),
            **({"learning_rate": jnp.float32(self.schedule(state.updates))} if self.schedule else {}),
            "loss_scale": state.loss_scale.scale,
            "skipped": ~applied,
            **model.row_facts(whole),
        }
        if losses.gaps is not None:
            metrics["gaps"] = losses.gaps
        return self._advance(state, gradients, loss, finite, applied), metrics, scaled

    def _counts(self, model: Trainable, batch: Any, keys: Keys, stand_in: Any) -> dict[str, Count]:
        counts = model.counts_in_step(batch, keys)
        if taken := sorted(self.extra_losses.keys() & {*counts, "scale"}):
            raise InputError(
                f"loss_{taken[0]} is already a metric of this run; give the extra loss another name"
            )
        extra = extra_terms(self.extra_losses, model, batch, keys, stand_in)
        return counts | {name: term.count for name, term in extra.items()}

    def _loss(self, model: Trainable, losses: Losses, counts: dict[str, Count]) -> Scalar:
        own = model.loss_weights()
        weights = {name: 1.0 if name in self.extra_losses else own[name] for name in losses.terms}
        return weighted_loss(losses.terms, counts, weights)

    def _accumulate(
        self,
        state: TrainState,
        frozen: Parameters,
        micro_batches: Any,
        counts: dict[str, Count],
        stand_in: Any,
    ) -> tuple[Parameters, Losses]:
        single = len(micro_batches.numbers) == 1
        survey = None if single else self._survey(state, frozen, micro_batches)

        def share(trained: Parameters, batch: Any) -> tuple[Array, Losses]:
            keys = self._keys(state, batch)
            model = self._bind(with_dropout(trained, self.lora_dropout, keys) | frozen)
            losses = model.loss_in_step(batch, keys, state.step, survey)
            extra = extra_terms(self.extra_losses, model, batch, keys, stand_in)
            losses = replace(losses, terms=losses.terms | extra)
            return state.loss_scale.scale * self._loss(model, losses, counts), losses

        gradient_of: Callable[[Parameters, Any], tuple[Parameters, Losses]] = jax.grad(share, has_aux=True)
        if single:  # this avoids holding a second copy of the gradients
            return gradient_of(state.trained, jax.tree.map(lambda array: array[0], micro_batches))

        def add(total: Parameters, batch: Any) -> tuple[Parameters, Losses]:
            gradients, losses = gradient_of(state.trained, batch)
            return jax.tree.map(jnp.add, total, gradients), losses

        gradients, losses = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, state.trained), micro_batches)
        terms, diagnostics = jax.tree.map(lambda each: each.sum(axis=0), (losses.terms, losses.diagnostics))
        return gradients, Losses(terms, diagnostics, jax.tree.map(jnp.ravel, losses.gaps))

    def _survey(self, state: TrainState, frozen: Parameters, micro_batches: Any) -> Any:
        def sums(batch: Any) -> Any:
            return self._bind(state.trained | frozen).survey(batch, self._keys(state, batch))

        return summed(sums, micro_batches)

    def _bind(self, parameters: Parameters) -> Trainable:
        """Returns the model bound to `parameters`, with FSDP-sharded ones all-gathered.

        The parameters of scanned layers stay sharded here, as each layer gathers its own when it runs.
        """
        stacked = self.structure.is_stacked
        whole = {name: value if stacked(name) else gathered(value) for name, value in parameters.items()}
        model: Trainable = self.structure.bind(whole)
        return model

    def _keys(self, state: TrainState, batch: Any) -> Keys:
        return Keys.derive(self.seed, state.step, batch.numbers)

    def _advance(
        self, state: TrainState, gradients: Parameters, loss: Scalar, finite: Array, applied: Array
    ) -> TrainState:
        def update(old: tuple[Parameters, Any]) -> tuple[Parameters, Any]:
            updates, optimizer = self.optimizer.update(gradients, old[1], old[0], value=loss)
            return optax.apply_updates(old[0], updates), optimizer

        trained, optimizer = updated_if(applied, update, (state.trained, state.optimizer))
        scaled = self.structure.precision.needs_loss_scale
        return TrainState(
            step=state.step + 1,
            updates=state.updates + applied,
            skipped_in_a_row=jnp.where(applied, 0, state.skipped_in_a_row + 1),
            trained=trained,
            optimizer=optimizer,
            loss_scale=state.loss_scale.adjusted(finite) if scaled else state.loss_scale,
        )


def summed(function: Callable[[Any], Any], micro_batches: Any) -> Any:
    return jax.tree.map(lambda each: each.sum(axis=0), jax.lax.map(function, micro_batches))
