"""Sums the probabilities of all paths through a transducer's lattice of frames and labels.

At node (t, u), t frames have been consumed and u labels emitted. A path starts at (0, 0), and ends with a
blank that lands exactly on (number of frames, number of labels).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxspeech.core.padded import mask_of
from jaxspeech.core.types import Lengths, typed
from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.forms import unrolled_steps


class Move(NamedTuple):
    """A kind of arc in a transducer's lattice: it consumes `frames` frames and emits 0 or 1 `labels`."""

    frames: int
    labels: int


class _LogSum(NamedTuple):
    """Log probabilities held as an integer part plus a small remainder, for more precision than one float32.

    A path's log probability reaches the thousands, where float32 resolves only about 1e-4, and that error
    would reach the gradient. Here the integer parts add exactly, and only the small remainders are rounded.
    """

    whole: Array
    rest: Array


@typed
def log_likelihood(
    arcs: Float32[Array, "batch time position move"], moves: Sequence[Move], frames: Lengths, labels: Lengths
) -> Float32[Array, " batch"]:
    """Returns the log of the total probability of all paths through each row's transducer lattice.

    `arcs[row, t, u, m]` is the log probability of taking `moves[m]` at frame `t` after `u` labels. `frames`
    and `labels` are the rows' lengths. A row with no path gets a value near `LOG_ZERO`.
    """
    rows, _, positions, _ = arcs.shape
    reach = max(map(sum, moves))
    start = jnp.full((reach, rows, positions), LOG_ZERO).at[0, :, 0].set(0)

    def step(recent: _LogSum, arriving: Array) -> tuple[_LogSum, Array]:
        latest = _sum_of_arcs(_LogSum(*(_sources(part, moves) for part in recent)), arriving)
        recent = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old[:-1]]), latest, recent)
        return recent, latest.whole + latest.rest

    # The nodes of one diagonal, where t + u is fixed, depend only on earlier diagonals.
    diagonals = _by_diagonal(_by_target(arcs, moves, frames))
    _, sums = jax.lax.scan(
        step, _LogSum(start, jnp.zeros_like(start)), diagonals[1:], unroll=unrolled_steps()
    )
    last = jnp.arange(1, len(diagonals))[:, None] == frames + labels
    is_end = last[..., None] & (jnp.arange(positions) == labels[:, None])
    return jnp.where(frames > 0, jnp.where(is_end, sums, 0).sum(axis=(0, 2)), LOG_ZERO)


def _by_target(arcs: Array, moves: Sequence[Move], frames: Lengths) -> Array:
    """Reindexes the lattice's arc log probabilities by the node where each arc ends, instead of starts.

    The result is shaped (move, batch, label position, time), and holds log 0 where no such arc arrives.
    """
    time, arriving = arcs.shape[1], []
    for index, move in enumerate(moves):
        # A label that landed past the last frame would end a path without a blank.
        allowed = mask_of(frames - move.frames * move.labels, time)[..., None]
        leaving = jnp.where(allowed, jnp.maximum(arcs[..., index], LOG_ZERO), LOG_ZERO)
        edges = [(0, 0, 0), (move.frames, 1 - move.frames, 0), (move.labels, -move.labels, 0)]
        arriving.append(jax.lax.pad(leaving, jnp.float32(LOG_ZERO), edges).mT)
    return jnp.stack(arriving)


def _by_diagonal(values: Array) -> Array:
    """Regroups a lattice by anti-diagonal: `result[t + u, ..., u]` is `values[..., u, t]`.

    Other entries are log 0. Row `u` has to move `u` columns to the right. Padding the rows, flattening them,
    and reshaping into rows that are one element shorter does that without a gather.
    """
    *outer, positions, time = values.shape
    count = time + positions - 1
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, positions)], constant_values=LOG_ZERO)
    skewed = padded.reshape(*outer, -1)[..., : positions * count].reshape(*outer, positions, count)
    return jnp.moveaxis(skewed, -1, 0)


def _sources(recent: Array, moves: Sequence[Move]) -> Array:
    """Returns, for each move and each node of the next lattice diagonal, the score of the move's source node.

    A diagonal is the set of nodes with the same frame + label count. `recent` holds the forward scores of the
    last few diagonals, newest first.
    """
    # What rolls round to position 0 is harmless, because no label arc ends there.
    return jnp.stack([jnp.roll(recent[sum(move) - 1], move.labels, axis=-1) for move in moves])


def _sum_of_arcs(sources: _LogSum, arcs: Array) -> _LogSum:
    """Computes the log-sum-exp of `sources + arcs` over the first axis, as integer part and remainder."""
    rests = sources.rest + arcs
    whole = jnp.round(jax.lax.stop_gradient(sources.whole + rests).max(axis=0))
    return _LogSum(whole, jax.nn.logsumexp(sources.whole - whole + rests, axis=0))
