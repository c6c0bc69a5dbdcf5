"""Scaled dot-product attention over padded keys."""

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.types import Mask, typed
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.product import product

_LOWEST = float(np.finfo(np.float32).min)


@typed
def attend(
    scores: Float32[Array, "batch head query time"],
    values: Float32[Array, "batch head time depth"],
    mask: Mask,
    policy: jmp.Policy,
    dropout_rate: float = 0.0,
    keys: Keys | None = None,
) -> Float32[Array, "batch head query depth"]:
    """The softmax of the scores on real positions, applied to the values. With none, the result is zero."""
    scores = jnp.where(mask[:, None, None, :], scores, _LOWEST)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    values = jnp.where(mask[:, None, :, None], values, 0.0)
    # Dividing the small result, not the square of weights, saves a pass over it each way.
    mixed = product("bhqt,bhtd->bhqd", dropout(weights, dropout_rate, keys), values, policy)
    return mixed / weights.sum(axis=-1, keepdims=True)


def by_key_position(
    scores: Float32[Array, "batch head time distance"],
) -> Float32[Array, "batch head time time"]:
    """From scores for the distances `time - 1` down to `-time`, to those for each query minus key.

    Reading the rows one element shorter shifts each by one more than the last, without a gather.
    """
    batch, heads, time, distances = scores.shape
    flat = scores.reshape(batch, heads, -1)[..., time - 1 : time - 1 + time * (distances - 1)]
    return flat.reshape(batch, heads, time, distances - 1)[..., :time]
