"""Scaled dot-product attention over padded keys."""

from typing import Any

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.types import Lengths, Mask, typed
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.product import product

# The name of results that rematerialisation should keep.
WORTH_KEEPING = "attended"
_LOWEST = float(np.finfo(np.float32).min)


@typed
def attend(
    scores: Float32[Array, "batch head query time"],
    values: Float32[Array, "batch head time depth"],
    mask: Mask,
    policy: jmp.Policy,
    dropout_rate: float = 0.0,
    keys: Keys | None = None,
    allowed: Bool[Array, "#batch #query time"] | None = None,
) -> Float32[Array, "batch head query depth"]:
    """The softmax of the scores on real positions, applied to the values. With none, the result is zero.

    `allowed` narrows what each query sees.
    """
    values = jnp.where(mask[:, None, :, None], values, 0.0)
    seen = (mask[:, None] if allowed is None else mask[:, None] & allowed)[:, None]
    mixed: Array = _attend(policy, dropout_rate, scores, values, seen, keys)
    return mixed if allowed is None else jnp.where(seen.any(axis=-1, keepdims=True), mixed, 0.0)


def _forward(
    policy: jmp.Policy, rate: float, scores: Array, values: Array, mask: Array, keys: Keys | None
) -> tuple[Array, Any]:
    masked = jnp.where(mask, scores, _LOWEST)
    peak = masked.max(axis=-1, keepdims=True)
    weights = jnp.exp(masked - peak)
    total = weights.sum(axis=-1, keepdims=True)
    # Dividing the small result, not the square of weights, saves a pass over it.
    mixed = product("bhqt,bhtd->bhqd", dropout(weights, rate, keys), values, policy) / total
    mixed, peak, total = (checkpoint_name(array, WORTH_KEEPING) for array in (mixed, peak, total))
    return mixed, (scores, values, mask, keys, mixed, peak, total)


def _backward(
    policy: jmp.Policy, rate: float, saved: Any, cotangent: Array
) -> tuple[Array, Array, None, None]:
    """Softmax's row sums come from the small result, so the squares need no reduction."""
    scores, values, mask, keys, mixed, peak, total = saved
    weights = jnp.where(mask, jnp.exp(scores - peak), 0.0) * (1 / total)
    dropped = dropout(weights, rate, keys)
    to_dropped = product("bhqd,bhdt->bhqt", cotangent, values.swapaxes(2, 3), policy)
    to_scores = dropped * to_dropped - weights * (cotangent * mixed).sum(axis=-1, keepdims=True)
    return to_scores, product("bhqd,bhqt->bhdt", cotangent, dropped, policy).mT, None, None


_attend = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0, 1))
_attend.defvjp(_forward, _backward)


def by_key_position(
    scores: Float32[Array, "batch head time distance"],
) -> Float32[Array, "batch head time time"]:
    """From scores for the distances `time - 1` down to `-time`, to those for each query minus key.

    Reading the rows one element shorter shifts each by one more than the last, without a gather.
    """
    batch, heads, time, distances = scores.shape
    flat = scores.reshape(batch, heads, -1)[..., time - 1 : time - 1 + time * (distances - 1)]
    return flat.reshape(batch, heads, time, distances - 1)[..., :time]


def by_legacy_shift(
    scores: Float32[Array, "batch head time time"], lengths: Lengths
) -> Float32[Array, "batch head time time"]:
    """The shift that ESPnet's and FunASR's older Conformers were trained with, at each row's own length.

    It is a true distance only for keys up to the query; later keys read the next query's scores.
    """
    time = scores.shape[-1]
    query, key = jnp.ogrid[:time, :time]
    column = jnp.where(key <= query, lengths[:, None, None] - 1 - query + key, key - query - 2)
    index = jnp.minimum(query + (key > query), time - 1) * time + column.clip(0, time - 1)
    picked = jnp.take_along_axis(scores.reshape(*scores.shape[:2], -1), index.reshape(-1, 1, time**2), axis=2)
    return jnp.where(key == query + 1, 0.0, picked.reshape(scores.shape))
