"""Forward-backward over a separate weighted graph for each row, such as LF-MMI's numerator.

It works in log space, because every path through such a graph may be unlikely enough to underflow.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.forms import unrolled_steps
from jaxspeech.ops.paths.sweep import Passes, States, sweep

Arc = tuple[int, int, int, float]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Graph:
    """A batch of weighted acceptors over phones or tokens, such as LF-MMI numerators. See `from_arcs`.

    Node 0 is the start, and entering node `n` emits the token `units[n]`. CTC's blanks and self-loops are
    implied rather than stored, which halves the number of nodes. `sources` lists the origin of each arc into
    a node, padded with -1. `weights` and `finals` are the log weights of arcs and of ending at a node.

    The length of the `arc` axis must cover each node's outgoing arcs as well as its incoming ones.
    `from_arcs` ensures this.
    """

    units: Int32[Array, "batch node"]
    sources: Int32[Array, "batch arc node"]
    weights: Float32[Array, "batch arc node"]
    finals: Float32[Array, "batch node"]
    blank: int = field(default=0, metadata={"static": True})

    @classmethod
    def from_arcs(cls, rows: Sequence[tuple[Sequence[Arc], Mapping[int, float]]], blank: int = 0) -> Self:
        """Builds a batch of graphs from one `(arcs, final log weights by state)` pair for each row.

        An arc is `(source state, target state, token id, log weight)`, and state 0 is the start. Cycles are
        allowed; epsilon arcs are not.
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
        blanks = jnp.broadcast_to(scores[..., self.blank, None], own.shape)
        frames = own.reshape(len(own), -1), blanks.reshape(len(own), -1)
        arcs_in = self._arcs_in()
        targets, weights_out, direct_weights = self._arcs_out()

        def by_row(*flat: Array) -> tuple[States, Array]:
            return _renormalised(*(each.reshape(self.units.shape) for each in flat))

        def forward(states: States, frame: States) -> tuple[States, Array]:
            either, staying, arriving = _ways_in(states, *arcs_in)
            largest = jnp.maximum(staying, arriving.max(axis=0))  # using it twice keeps the gather unfused
            return by_row(_log_sum([staying, *arriving], largest) + frame[0], either + frame[1])

        def backward(states: States, frame: States) -> tuple[States, Array]:
            stay, rest = (states[kind].ravel() + frame[kind] for kind in (0, 1))
            onward = _flat_at(stay, targets)
            sums = [rest, stay, *(onward + direct_weights)], [rest, *(onward + weights_out)]
            return by_row(*map(_log_sum, sums))

        finals = jnp.maximum(self.finals, LOG_ZERO)
        nowhere = jnp.full_like(finals, LOG_ZERO)
        alphas = sweep(forward, (nowhere, nowhere.at[:, 0].set(0)), frames, real)
        betas = sweep(backward, (finals, finals), frames, real, reverse=True)
        in_unit, in_blank = _shares(*map(jnp.add, alphas.after, betas.before))
        in_unit, in_blank = (jnp.where(real[..., None], each, 0) for each in (in_unit, in_blank))
        by_unit = jnp.einsum("tbn,bnu->tbu", in_unit, jax.nn.one_hot(self.units, scores.shape[2]))
        endings = _log_sum(alphas.last) + finals
        return Passes(
            alphas.log_scale + jax.nn.logsumexp(endings, axis=1),
            betas.log_scale + betas.last[1][:, 0],
            by_unit + in_blank.sum(axis=-1, keepdims=True) * (jnp.arange(scores.shape[2]) == self.blank),
            (alphas.before, in_unit, jax.nn.softmax(endings)),
        )

    def gradient(self, saved: Any, cotangent: Float32[Array, " batch"]) -> Self:
        """Returns the gradient of the graph's weights: arc and final-state posteriors times `cotangent`."""
        before, in_unit, endings = saved
        arcs_in = self._arcs_in()

        def add(counts: Array, frame: tuple[States, Array]) -> tuple[Array, None]:
            shares = jax.nn.softmax(jnp.vstack(_ways_in(frame[0], *arcs_in)[1:]), axis=0)
            return counts + shares[1:] * frame[1].ravel(), None

        counts, _ = jax.lax.scan(add, jnp.zeros_like(arcs_in[1]), (before, in_unit), unroll=unrolled_steps())
        counts = counts.reshape(-1, *self.units.shape).swapaxes(0, 1)
        nothing: Any = None
        counts, endings = counts * cotangent[:, None, None], endings * cotangent[:, None]
        return replace(self, units=nothing, sources=nothing, weights=counts, finals=endings)

    @property
    def _weights(self) -> Float32[Array, "batch arc node"]:
        return jnp.where(self.sources < 0, LOG_ZERO, jnp.maximum(self.weights, LOG_ZERO))

    def _arcs_in(self) -> tuple[Array, Array, Array]:
        """Returns each node's incoming arcs: source nodes, log weights, and whether they repeat a token."""
        repeats = self.source_units == self.units[:, None]
        return self._places(jnp.maximum(self.sources, 0)), _by_arc(self._weights), _by_arc(repeats)

    def _arcs_out(self) -> tuple[Array, Array, Array]:
        """Returns each node's outgoing arcs: target nodes, log weights, and log weights for a direct move.

        A direct move has no blank in between, so CTC forbids it (log 0) between two nodes with the same
        token. Listing arcs by source lets the backward pass use a gather instead of a slow scatter.
        """
        rows, arcs, nodes = self.sources.shape
        flat, wanted = self.sources.reshape(rows, -1), jnp.arange(nodes)
        order = flat.argsort(axis=1)
        firsts = jax.vmap(lambda row: jnp.searchsorted(row, wanted))(_at(flat, order))
        places = firsts[:, None] + jnp.arange(arcs)[:, None]
        slots = _at(order, jnp.minimum(places, arcs * nodes - 1))
        exists = (places < arcs * nodes) & (_at(flat, slots) == wanted)
        weights = jnp.where(exists, _at(self._weights.reshape(rows, -1), slots), LOG_ZERO)
        direct = jnp.where(_at(self.units, slots % nodes) == self.units[:, None], LOG_ZERO, weights)
        return self._places(slots % nodes), _by_arc(weights), _by_arc(direct)

    def _places(self, nodes: Int32[Array, "batch arc node"]) -> Array:
        return _by_arc(nodes + nodes.shape[2] * jnp.arange(len(nodes))[:, None, None])


def _split_by_unit(arcs: Sequence[Arc], blank: int) -> tuple[list[tuple[int, int]], list[Any]]:
    """Moves the token labels from arcs to nodes, by copying each state once for each token that enters it.

    Returns the nodes as `(state, token id)`, and the arcs as `(source node, target node, log weight)`.
    """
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
    found: Array = jax.vmap(lambda row, at: row.at[at].get(mode="promise_in_bounds"))(values, places)
    return found


def _by_arc(values: Array) -> Array:
    """Reshapes a graph array from (batch, arc, node) to (arc, batch * node).

    This is done once, before the loop over frames. Inside the loop, XLA would fuse the reshape with an
    exponential, which it then fails to vectorise on a CPU.
    """
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def _flat_at(values: Array, places: Array) -> Array:
    return values.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _ways_in(states: States, origins: Array, weights: Array, repeats: Array) -> tuple[Array, Array, Array]:
    """Returns the forward log scores with which each graph node's two CTC states can be reached next frame.

    `states` holds every node's score in its token state and in the blank state that follows the token.
    `origins` holds the source node of each arc. The three results are for entering the blank state, for
    staying in the token state, and for entering the token state along each arc. An arc that `repeats` a token
    must leave from its source's blank state.
    """
    in_unit, in_blank = map(jnp.ravel, states)
    either = (jnp.maximum(*states) + jnp.log(1 + jnp.exp(-abs(states[0] - states[1])))).ravel()
    arriving = jnp.where(repeats, _flat_at(in_blank, origins), _flat_at(either, origins)) + weights
    return either, in_unit, arriving


def _log_sum(terms: Sequence[Array], largest: Array | None = None) -> Array:
    """Computes log-sum-exp term by term, which XLA fuses into one pass, unlike a reduction over a stack."""
    largest = reduce(jnp.maximum, terms) if largest is None else largest
    return largest + jnp.log(sum(jnp.exp(term - largest) for term in terms))


def _renormalised(in_unit: Array, in_blank: Array) -> tuple[States, Array]:
    largest = jnp.maximum(in_unit, in_blank).max(axis=-1, keepdims=True)
    states = jnp.maximum(in_unit - largest, LOG_ZERO), jnp.maximum(in_blank - largest, LOG_ZERO)
    return states, largest[..., 0]


def _shares(in_unit: Array, in_blank: Array) -> States:
    in_unit, in_blank = map(jnp.exp, _renormalised(in_unit, in_blank)[0])
    total = (in_unit + in_blank).sum(axis=-1, keepdims=True)
    return in_unit / total, in_blank / total
