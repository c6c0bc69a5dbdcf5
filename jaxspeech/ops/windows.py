"""Sliding windows, which turn a strided convolution into a matrix product, and shifts along time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxspeech.core.types import Lengths, typed
from jaxspeech.ops.forms import is_plain
from jaxspeech.ops.recomputing import recomputed


@typed
def window_counts(lengths: Lengths, size: int, stride: int) -> Lengths:
    return jnp.maximum((lengths - size) // stride + 1, 0)


def resized(values: Shaped[Array, "..."], size: int, axis: int = 1) -> Shaped[Array, "..."]:
    """Truncates or zero-pads the end of one axis to `size`."""
    edges = [(0, size - old if index == axis else 0, 0) for index, old in enumerate(values.shape)]
    return jax.lax.pad(values, jnp.zeros((), values.dtype), edges)


def states_before(first: Any, after: Any, reverse: bool) -> Any:
    """Returns a scan's state before each step, given its first state and its state after each step."""
    if reverse:
        return jax.tree.map(lambda start, rest: jnp.concatenate([rest[1:], start[None]]), first, after)
    return jax.tree.map(lambda start, rest: jnp.concatenate([start[None], rest[:-1]]), first, after)


def windows(values: Shaped[Array, "..."], size: int, stride: int, axis: int = 1) -> Shaped[Array, "..."]:
    """Splits one axis into sliding windows, shaped (window, size). A short input is padded to one window.

    It uses reshapes and slices, because the gradient of a gather is a slow scatter.
    """
    count = window_slots(values.shape[axis], size, stride)
    hops = -(-size // stride)
    grouped = resized(values, (count + hops - 1) * stride, axis)
    grouped = grouped.reshape(*values.shape[:axis], count + hops - 1, stride, *values.shape[axis + 1 :])
    pieces = []
    for hop in range(hops):
        piece = jax.lax.slice_in_dim(grouped, hop, hop + count, axis=axis)
        pieces.append(resized(piece, min(stride, size - hop * stride), axis + 1))
    return jnp.concatenate(pieces, axis=axis + 1)


def split_spans(
    values: Shaped[Array, "batch time ..."], size: int, stride: int, budget: int
) -> Shaped[Array, "span batch part ..."]:
    """Splits the time axis into chunks, so that a sliding-window operation can run on one chunk at a time.

    The chunks overlap so that every window, of this `size` and `stride`, lies entirely within one chunk. A
    chunk's length times the batch size is about `budget`. Time is split rather than the batch, whose rows may
    lie on different devices.
    """
    if is_plain():
        return resized(values, jax.core.max_dim(values.shape[1], size))[None]
    count = window_slots(values.shape[1], size, stride)
    spans = min(count, -(-values.shape[0] * values.shape[1] // budget))
    each = -(-count // spans)
    whole = resized(values, (-(-count // each) * each - 1) * stride + size)
    return windows(whole, (each - 1) * stride + size, each * stride).swapaxes(0, 1)


def map_spans(
    function: Callable[[Any], Array],
    values: Any,
    size: int,
    stride: int,
    budget: int,
    kept: Sequence[str] = (),
) -> Shaped[Array, "batch window ..."]:
    """Applies a sliding-window `function`, such as a convolution, to a chunk of time at once, to save memory.

    `values` is a (batch, time, ...) array, or a tuple of them. `size` and `stride` are those of the
    function's window. A chunk's length times the batch size is about `budget`. The backward pass
    computes each chunk again, except for the results that have a `checkpoint_name` in `kept`.
    """
    spans = jax.tree.map(lambda array: split_spans(array, size, stride, budget), values)
    if is_plain():
        return function(jax.tree.map(lambda array: array[0], spans))
    outputs: Array = jax.lax.map(
        recomputed(function, jax.checkpoint_policies.save_only_these_names(*kept)), spans
    )
    rows, time = jax.tree.leaves(values)[0].shape[:2]
    joined = outputs.swapaxes(0, 1).reshape(rows, -1, *outputs.shape[3:])
    return joined[:, : window_slots(time, size, stride)]


def window_slots(length: int, size: int, stride: int) -> int:
    slots: int = jax.core.max_dim((length - size) // stride + 1, 1)  # the length may be a symbol
    return slots
