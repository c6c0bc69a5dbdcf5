"""A weighted graph for each row, summed in log space, as a graph may force a very unlikely path."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.ops.paths.sweep import LOG_ZERO, Passes, States, sweep

Arc = tuple[int, int, int, float]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Graph:
    """Acceptors of unit sequences. The CTC topology is implied, which halves the states.

    Entering a node spells its unit, and node 0 is the start. `sources` lists the arcs into each node, with
    -1 for none. No node may have more arcs out than that axis is long; `from_arcs` sees to it.
    """

    units: Int32[Array, "batch node"]
    sources: Int32[Array, "batch arc node"]
    weights: Float32[Array, "batch arc node"]
    finals: Float32[Array, "batch node"]
    blank: int = field(default=0, metadata={"static": True})

    @classmethod
    def from_arcs(cls, rows: Sequence[tuple[Sequence[Arc], Mapping[int, float]]], blank: int = 0) -> Self:
        """Each row has arcs `(source, target, unit, log weight)` and the final states' log weights.

        State 0 is the start. Cycles are allowed, and arcs without a unit are not.
        """
        split = [_split_by_unit(arcs, blank) for arcs, _ in rows]
        degrees = (np.bincount([arc[end] for arc in arcs] or [0]) for _, arcs in split for end in (0, 1))
        shape = (len(rows), max(int(each.max()) for each in degrees), max(len(nodes) for nodes, _ in split))
        units: Any = np.full(shape[::2], blank, np.int32)
        finals: Any = np.full(shape[::2], LOG_ZERO, np.float32)
        sources: Any = np.full(shape, -1, np.int32)
        weights: Any = np.zeros(shape, np.float32)
        for row, (nodes, arcs) in enumerate(split):
            for node, (state, unit) in enumerate(nodes):
                units[row, node], finals[row, node] = unit, rows[row][1].get(state, LOG_ZERO)
            for source, target, weight in arcs:
                slot = row, (sources[row, :, target] >= 0).sum(), target
                sources[slot], weights[slot] = source, weight
        return cls(*map(jnp.asarray, (units, sources, weights, finals)), blank)  # type: ignore[call-arg,arg-type]

    @property
    def source_units(self) -> Int32[Array, "batch arc node"]:
        return _at(self.units, jnp.maximum(self.sources, 0))

    def passes(self, scores: Float32[Array, "time batch unit"], real: Bool[Array, "time batch"]) -> Passes:
        own = jnp.take_along_axis(scores, self.units[None], axis=-1, mode="fill", fill_value=LOG_ZERO)
        frames = jnp.stack([own, jnp.broadcast_to(scores[..., self.blank, None], own.shape)], axis=2)
        origins, weights = self._arcs_in()
        targets, weights_out, repeats = self._arcs_out()

        def forward(states: States, frame: Array) -> tuple[States, Array]:
            either, ways_in = _ways_in(states, origins, weights)
            return _renormalised(jnp.stack([_log_sum(ways_in), either], axis=1) + frame)

        def backward(states: States, frame: Array) -> tuple[States, Array]:
            stay, rest = jnp.unstack(states + frame, axis=1)
            onward = jnp.unstack(_at(stay, targets) + weights_out, axis=1)
            direct = [jnp.where(repeats[:, arc], LOG_ZERO, way) for arc, way in enumerate(onward)]
            return _renormalised(jnp.stack([_log_sum([rest, stay, *direct]), _log_sum([rest, *onward])], 1))

        finals = jnp.stack([jnp.maximum(self.finals, LOG_ZERO)] * 2, axis=1)
        alphas = sweep(forward, jnp.full_like(finals, LOG_ZERO).at[:, 1, 0].set(0), frames, real)
        betas = sweep(backward, finals, frames, real, reverse=True)
        posteriors = jnp.where(real[..., None, None], jax.nn.softmax(alphas.after + betas.before, (2, 3)), 0)
        by_unit = jnp.einsum("tbn,bnu->tbu", posteriors[:, :, 0], jax.nn.one_hot(self.units, scores.shape[2]))
        return Passes(
            alphas.log_scale + jax.nn.logsumexp(alphas.last + finals, axis=(1, 2)),
            betas.log_scale + betas.last[:, 1, 0],
            by_unit.at[..., self.blank].add(posteriors[:, :, 1].sum(axis=-1)),
            (alphas.before, posteriors[:, :, 0], jax.nn.softmax(alphas.last + finals, (1, 2)).sum(axis=1)),
        )

    def gradient(self, saved: Any, cotangent: Float32[Array, " batch"]) -> Self:
        """How often each arc and each final weight is used, times the row's cotangent."""
        before, in_unit, endings = saved
        origins, weights = self._arcs_in()

        def add(counts: Array, frame: tuple[States, Array]) -> tuple[Array, None]:
            shares = jax.nn.softmax(jnp.stack(_ways_in(frame[0], origins, weights)[1], axis=1), axis=1)
            return counts + shares[:, 1:] * frame[1][:, None], None

        counts, _ = jax.lax.scan(add, jnp.zeros_like(weights), (before, in_unit))
        nothing: Any = None
        counts, endings = counts * cotangent[:, None, None], endings * cotangent[:, None]
        return replace(self, units=nothing, sources=nothing, weights=counts, finals=endings)

    def _arcs_in(self) -> tuple[Array, Array]:
        """A unit that repeats must come from the blank, which is the second half of what `_ways_in` reads."""
        repeats = self.source_units == self.units[:, None]
        origins = jnp.maximum(self.sources, 0) + repeats * self.units.shape[1]
        return origins, jnp.where(self.sources < 0, LOG_ZERO, jnp.maximum(self.weights, LOG_ZERO))

    def _arcs_out(self) -> tuple[Array, Array, Array]:
        """The same arcs by their source, so that the backward pass gathers too: a scatter is slow."""
        rows, arcs, nodes = self.sources.shape
        flat, wanted = self.sources.reshape(rows, -1), jnp.arange(nodes)
        order = flat.argsort(axis=1)
        firsts = jax.vmap(lambda row: jnp.searchsorted(row, wanted))(_at(flat, order))
        places = firsts[:, None] + jnp.arange(arcs)[:, None]
        slots = _at(order, jnp.minimum(places, arcs * nodes - 1))
        exists = (places < arcs * nodes) & (_at(flat, slots) == wanted)
        weights = jnp.where(exists, _at(self._arcs_in()[1].reshape(rows, -1), slots), LOG_ZERO)
        return slots % nodes, weights, _at(self.units, slots % nodes) == self.units[:, None]


def _split_by_unit(arcs: Sequence[Arc], blank: int) -> tuple[list[tuple[int, int]], list[Any]]:
    """A node for each state and unit that enters it, and the arcs between those."""
    if wrong := [arc for arc in arcs if arc[2] == blank or arc[2] < 0]:
        raise ValueError(f"arc {wrong[0]} spells the blank or no unit; the CTC topology adds the blanks")
    nodes = list(dict.fromkeys([(0, blank), *((target, unit) for _, target, unit, _ in arcs)]))
    numbers, of_state = {node: number for number, node in enumerate(nodes)}, defaultdict(list)
    for (state, _), number in numbers.items():
        of_state[state].append(number)
    return nodes, [
        (node, numbers[target, unit], weight)
        for source, target, unit, weight in arcs
        for node in of_state[source]
    ]


def _at(values: Array, places: Array) -> Array:
    """Each row's own values."""
    found: Array = jax.vmap(lambda row, at: row.at[at].get(mode="promise_in_bounds"))(values, places)
    return found


def _ways_in(states: States, origins: Array, weights: Array) -> tuple[Array, list[Array]]:
    """The sum of each node's two states, and the ways into its unit: by staying, then by each arc."""
    either = _log_sum([states[:, 0], states[:, 1]])
    arriving = _at(jnp.concatenate([either, states[:, 1]], axis=1), origins) + weights
    return either, [states[:, 0], *jnp.unstack(arriving, axis=1)]


def _log_sum(terms: Sequence[Array]) -> Array:
    return jax.nn.logsumexp(jnp.stack(terms), axis=0)


def _renormalised(states: States) -> tuple[States, Array]:
    largest = states.max(axis=(1, 2))
    return jnp.maximum(states - largest[:, None, None], LOG_ZERO), largest
