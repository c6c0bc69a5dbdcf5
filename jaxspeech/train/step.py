"""The training step, as a pure function."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Batch, Losses, Model
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.core.sharding import gathered
from jaxspeech.core.term import weighted_loss
from jaxspeech.core.types import Count
from jaxspeech.train.optimizer import Schedule
from jaxspeech.train.state import TrainState


@dataclass(frozen=True)
class TrainStep:
    structure: Structure[Model]
    optimizer: optax.GradientTransformation
    schedule: Schedule
    seed: int
    mesh: jax.sharding.AbstractMesh

    def train_step(
        self, state: TrainState, frozen: Parameters, micro_batches: Batch
    ) -> tuple[TrainState, dict[str, Array]]:
        """Each array of `micro_batches` has a leading axis, over which gradients are accumulated."""
        model = self.structure.bind(state.trained | frozen)
        whole = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), micro_batches)
        counts = model.counts(whole)
        with jax.sharding.use_abstract_mesh(self.mesh):
            gradients, losses = self._accumulate(state, frozen, micro_batches, counts)
        loss = weighted_loss(losses.terms, counts, model.loss_weights())
        if self.structure.precision.needs_loss_scale:
            gradients = jax.tree.map(lambda gradient: gradient / state.loss_scale.scale, gradients)
        norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(norm) & jnp.isfinite(loss)
        # With nothing to learn from, momentum and weight decay would still move the weights.
        applied = finite & (sum(counts.values()) > 0)
        metrics = {
            **{f"loss_{name}": term.mean() for name, term in losses.terms.items()},
            **{name: term.mean() for name, term in losses.diagnostics.items()},
            "step": state.step + 1,
            "loss": loss,
            "grad_norm": norm,
            "learning_rate": self.schedule(state.updates),
            "loss_scale": state.loss_scale.scale,
            "skipped": ~applied,
            "usable": model.usable(whole.audio.lengths, whole.labels),
            "utterances": whole.utterances,
            "samples": whole.audio.lengths,
        }
        if losses.gaps is not None:
            metrics["gaps"] = losses.gaps
        return self._advance(state, gradients, finite, applied), metrics

    def _accumulate(
        self, state: TrainState, frozen: Parameters, micro_batches: Batch, counts: dict[str, Count]
    ) -> tuple[Parameters, Losses]:
        def share(trained: Parameters, batch: Batch) -> tuple[Array, Losses]:
            model = self._bind(trained | frozen)
            losses = model.loss(batch, Keys.derive(self.seed, state.step, batch.utterances))
            return state.loss_scale.scale * weighted_loss(losses.terms, counts, model.loss_weights()), losses

        def differentiate(batch: Batch) -> tuple[Parameters, Losses]:
            result: tuple[Parameters, Losses] = jax.grad(share, has_aux=True)(state.trained, batch)
            return result

        if len(micro_batches.utterances) == 1:  # saves a second copy of the gradients
            return differentiate(jax.tree.map(lambda array: array[0], micro_batches))

        def add(total: Parameters, batch: Batch) -> tuple[Parameters, Losses]:
            gradients, losses = differentiate(batch)
            return jax.tree.map(jnp.add, total, gradients), losses

        gradients, losses = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, state.trained), micro_batches)
        terms, diagnostics = jax.tree.map(lambda each: each.sum(axis=0), (losses.terms, losses.diagnostics))
        return gradients, Losses(terms, diagnostics, jax.tree.map(jnp.ravel, losses.gaps))

    def _bind(self, parameters: Parameters) -> Model:
        """A stack gathers its own parameters, one layer at a time."""
        stacked = self.structure.is_stacked
        return self.structure.bind(
            {name: value if stacked(name) else gathered(value) for name, value in parameters.items()}
        )

    def _advance(self, state: TrainState, gradients: Parameters, finite: Array, applied: Array) -> TrainState:
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.trained)

        def if_applied(new: Any, old: Any) -> Any:
            return jax.tree.map(lambda after, before: jnp.where(applied, after, before), new, old)

        scaled = self.structure.precision.needs_loss_scale
        return TrainState(
            step=state.step + 1,
            updates=state.updates + applied,
            skipped_in_a_row=jnp.where(applied, 0, state.skipped_in_a_row + 1),
            trained=if_applied(optax.apply_updates(state.trained, updates), state.trained),
            optimizer=if_applied(optimizer, state.optimizer),
            loss_scale=state.loss_scale.adjusted(finite) if scaled else state.loss_scale,
        )
