"""LF-MMI's denominator: all sequences of units (phones or tokens), weighted by a bigram.

In the bigram, the blank's id stands for the start and end of a sentence. Forward-backward here works on
probabilities rescaled at each frame, which is faster than log space. Underflow does no harm: any unit may
follow any other with at least a fixed minimum probability, so a state small enough to underflow could never
contribute noticeably later.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.ops.forms import unrolled_steps
from jaxspeech.ops.paths.graph import Graph
from jaxspeech.ops.paths.sweep import Passes, States, sweep

LOG_FLOOR = -30.0


class UnitModel(ABC):
    """The base class of bigram language models over phones or tokens, which may be dense or sparse."""

    blank: int

    @abstractmethod
    def probability(self, previous: Array, following: Array) -> Array: ...

    @abstractmethod
    def spread(self, mass: Float32[Array, "batch unit"]) -> Float32[Array, "batch unit"]:
        """Multiplies each row's distribution over phones or tokens by the bigram's transition matrix."""

    def weigh(self, graph: Graph) -> Graph:
        """Returns the graph with this bigram's log probabilities added to its arc and final weights."""
        units = graph.units.at[:, 0].set(self.blank)
        arcs = self.probability(replace(graph, units=units).source_units, units[:, None])
        ends = self.probability(units, jnp.array(self.blank))
        return replace(graph, weights=graph.weights + jnp.log(arcs), finals=graph.finals + jnp.log(ends))

    def passes(self, scores: Float32[Array, "time batch unit"], real: Bool[Array, "time batch"]) -> Passes:
        _, rows, size = scores.shape
        is_blank, likely = jnp.arange(size) == self.blank, jnp.exp(scores)
        frames = jnp.where(is_blank, 0, likely), likely[..., self.blank, None]
        first = jnp.zeros((rows, size)), jnp.zeros((rows, size)).at[:, self.blank].set(1)
        finals = jnp.broadcast_to(self._finals(size), (rows, size))
        _, retreat = jax.vjp(self._move, first)

        def forward(states: States, frame: States) -> tuple[States, Array]:
            return _renormalised(_times(self._move(states), frame))

        def backward(states: States, frame: States) -> tuple[States, Array]:
            return _renormalised(retreat(_times(states, frame))[0])

        alphas = sweep(forward, first, frames, real)
        betas = sweep(backward, (finals, finals), frames, real, reverse=True)
        in_unit, in_blank = _times(alphas.after, betas.before)
        in_blank = in_blank.sum(axis=-1, keepdims=True)
        masses = in_unit.sum(axis=-1, keepdims=True) + in_blank
        last = jnp.add(*alphas.last)
        ending = (last * finals).sum(axis=1)
        return Passes(
            alphas.log_scale + jnp.log(ending),
            betas.log_scale + jnp.log(betas.last[1][:, self.blank]),
            jnp.where(real[..., None], jnp.where(is_blank, in_blank, in_unit) / masses, 0),
            (alphas.before, betas.before, frames, real, last / ending[:, None]),
        )

    def gradient(self, saved: Any, cotangent: Float32[Array, " batch"]) -> Self:
        """Backpropagates `cotangent`, the gradient of each row's log path sum, to the bigram's weights."""
        *by_frame, last = saved

        def add(total: Self, frame: Any) -> tuple[Self, None]:
            before, betas, likely, real = frame
            moved, pull = jax.vjp(lambda model: model._move(before), self)
            future = _times(betas, likely)
            share = jnp.where(real, cotangent / jnp.add(*_times(moved, future)).sum(axis=1), 0)
            return jax.tree.map(jnp.add, total, pull(_times(future, (share[:, None],) * 2))[0]), None

        ends = (last * cotangent[:, None]).sum(axis=0)
        of_ends: Self = jax.grad(lambda model: (model._finals(len(ends)) * ends).sum())(self)
        return jax.lax.scan(add, of_ends, by_frame, unroll=unrolled_steps())[0]

    def _finals(self, size: int) -> Float32[Array, " unit"]:
        return self.probability(jnp.arange(size), jnp.array(self.blank))

    def _move(self, states: States) -> States:
        """Applies one frame's transitions to the CTC state probabilities, before that frame's scores.

        `states` is a pair: the probability of being in each phone or token, and in the blank after it. A
        phone or token can follow itself only by way of that blank.
        """
        units, either = jnp.arange(states[0].shape[-1]), states[0] + states[1]
        return self.spread(either) + (1 - self.probability(units, units)) * states[0], either


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bigram(UnitModel):
    """A dense bigram over phones or tokens, `probabilities[previous, next]`, for LF-MMI's denominator.

    The blank's id stands for the start and end of a sentence.
    """

    probabilities: Float32[Array, "unit unit"]
    blank: int = field(default=0, metadata={"static": True})

    @classmethod
    def from_log_probabilities(cls, values: Float32[Array, "unit unit"], blank: int = 0) -> Self:
        """Builds a bigram from log probabilities indexed [previous, next]. Values are floored at -30."""
        return cls(_floored(values, LOG_FLOOR), blank)

    def probability(self, previous: Array, following: Array) -> Array:
        return self.probabilities[previous, following]

    def spread(self, mass: Float32[Array, "batch unit"]) -> Float32[Array, "batch unit"]:
        return mass @ self.probabilities


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BackoffBigram(UnitModel):
    """A sparse bigram over phones or tokens for LF-MMI's denominator, with cost linear in the vocabulary.

    `P[previous, next]` is `backoff[previous] * unigram[next]`, plus `own[previous, k]` if `next` is
    `successors[previous, k]`. Those ids are held as floats, because all of a model's stored arrays are.
    """

    successors: Float32[Array, "unit successor"]
    own: Float32[Array, "unit successor"]
    backoff: Float32[Array, " unit"]
    unigram: Float32[Array, " unit"]
    blank: int = field(default=0, metadata={"static": True})

    @classmethod
    def from_log_probabilities(
        cls, successors: Array, own: Array, backoff: Array, unigram: Array, blank: int = 0
    ) -> Self:
        """Builds the bigram from the ids in `successors`, and the logarithms of its three other arrays.

        The log values in `backoff` and `unigram` are floored at -15, so that no transition is impossible.
        """
        shared = (_floored(values, LOG_FLOOR / 2) for values in (backoff, unigram))
        return cls(jnp.asarray(successors, jnp.float32), _floored(own, -jnp.inf), *shared, blank)  # type: ignore[call-arg,arg-type]

    def probability(self, previous: Array, following: Array) -> Array:
        own = jnp.where(self._ids[previous] == following[..., None], self.own[previous], 0).sum(axis=-1)
        return own + self.backoff[previous] * self.unigram[following]

    def spread(self, mass: Float32[Array, "batch unit"]) -> Float32[Array, "batch unit"]:
        listed = jnp.zeros_like(mass.T).at[self._ids].add(mass.T[:, None] * self.own[..., None])
        return listed.T + (mass * self.backoff).sum(axis=1, keepdims=True) * self.unigram

    @property
    def _ids(self) -> Int32[Array, "unit successor"]:
        return jnp.rint(self.successors).astype(jnp.int32)


def _floored(log_values: Array, floor: float) -> Array:
    return jnp.exp(jnp.maximum(jnp.asarray(log_values, jnp.float32), floor))


def _times(states: States, factors: States) -> States:
    return states[0] * factors[0], states[1] * factors[1]


def _renormalised(states: States) -> tuple[States, Array]:
    largest = jnp.maximum(*states).max(axis=1, keepdims=True)
    return (states[0] / largest, states[1] / largest), jnp.log(largest[:, 0])
