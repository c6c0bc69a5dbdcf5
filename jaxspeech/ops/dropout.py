"""Dropout whose mask depends on the utterance and the position, and on nothing else in the batch."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys


def dropout(
    values: Float32[Array, "batch ..."], rate: float, keys: Keys | None
) -> Float32[Array, "batch ..."]:
    if keys is None or rate == 0:
        return values
    kept = keys.bits(values.shape[1:]) >= np.uint32(rate * 2**32)
    return jnp.where(kept, values * (1 / (1 - rate)), 0.0)
