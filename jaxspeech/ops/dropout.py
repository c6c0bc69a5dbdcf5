"""Dropout whose mask depends on the utterance and the position, and on nothing else in the batch."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, UInt32

from jaxspeech.core.keys import Keys, counters_of_part, hashed


def dropout(
    values: Float32[Array, "batch ..."], rate: float, keys: Keys | None
) -> Float32[Array, "batch ..."]:
    """Applies dropout, unless `keys` is None. A row's mask is independent of padding and other rows."""
    return dropout_of_part(values, rate, keys, (None,) * (values.ndim - 1))


def dropout_of_part(values: Array, rate: float, keys: Keys | None, corner: Sequence[Array | None]) -> Array:
    """Applies dropout to `values`, a block of a larger array, exactly as dropout on the whole array would.

    `corner` is the block's offset along each axis after the batch axis, where None means 0.
    """
    if keys is None or rate == 0:
        return values
    return dropout_by_counters(values, rate, counters_of_part(keys, values.shape[1:], corner))


def dropout_by_counters(values: Array, rate: float, counters: UInt32[Array, "..."]) -> Array:
    kept = hashed(counters) >= np.uint32(rate * 2**32)
    return jnp.where(kept, values * (1 / (1 - rate)), 0.0)
