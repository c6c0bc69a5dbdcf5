"""Turns attention weights into token times, by a median filter and dynamic time warping."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Int32

_MEDIAN_FRAMES = 7


def median_filtered(values: Float32[Array, "row frame"], frames: Int32[Array, ""]) -> Array:
    """Takes the median of 7 along the first `frames` frames of each row, which is reflected at both ends."""
    reach, width = _MEDIAN_FRAMES // 2, values.shape[1]
    places = abs(jnp.arange(-reach, width + reach))
    padded = values[:, abs(frames - 1 - abs(frames - 1 - places)).clip(0, frames - 1)]
    taps = [padded[:, tap : tap + width] for tap in range(_MEDIAN_FRAMES)]
    # A sorting network of minima and maxima fuses into one pass, whereas XLA's sort is slow on short rows.
    for turn in range(_MEDIAN_FRAMES):
        for low in range(turn % 2, _MEDIAN_FRAMES - 1, 2):
            pair = taps[low : low + 2]
            taps[low : low + 2] = jnp.minimum(*pair), jnp.maximum(*pair)
    return taps[reach]


def first_frames(
    costs: Float32[Array, "row frame"], rows: Int32[Array, ""], frames: Int32[Array, ""]
) -> Int32[Array, " row"]:
    """Returns the frame at which the cheapest path through `costs[:rows, :frames]` enters each row.

    The path joins two corners, and moves to the next row, the next frame or both. Rows past `rows` get
    `frames`.
    """
    places = jnp.arange(costs.shape[1])

    # A path enters a row once and then stays in it, so a whole row is a running sum and a running minimum.
    def forward(entering: Array, row: Array) -> tuple[Array, tuple[Array, Array]]:
        sums = jnp.cumsum(row)
        entries = entering - (sums - row)
        totals = sums + jax.lax.cummin(entries)
        diagonal = jnp.pad(totals[:-1], (1, 0), constant_values=jnp.inf)
        return jnp.minimum(diagonal, totals), (entries, diagonal <= totals)

    start = jnp.where(places == 0, 0.0, jnp.inf)
    _, choices = jax.lax.scan(forward, start, jnp.where(places < frames, costs, 0.0))

    def backward(following: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, entries, diagonal = row
        last = jnp.where(index >= rows - 1, frames - 1, following - diagonal[following])
        first = jnp.where(index < rows, jnp.where(places <= last, entries, jnp.inf).argmin(), frames)
        return first, first

    by_row = (jnp.arange(len(costs)), *choices)
    return jax.lax.scan(backward, jnp.int32(0), by_row, reverse=True)[1]
