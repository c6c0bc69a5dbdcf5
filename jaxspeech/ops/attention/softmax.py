"""The softmax-weighted average of values for one block of scores, and its gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import jmp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.ops.attention.scores import compared
from jaxspeech.ops.dropout import dropout_of_part
from jaxspeech.ops.product import product
from jaxspeech.ops.recomputing import WORTH_KEEPING

LOWEST = float(np.finfo(np.float32).min)


class Block(NamedTuple):
    """The keys that a block's queries see (None for all), its PRNG keys, and its offsets for dropout."""

    seen: Bool[Array, "#batch 1 #query time"] | None
    keys: Keys | None
    corner: Sequence[Array | None]

    def masked(self, square: Array, otherwise: float) -> Array:
        return square if self.seen is None else jnp.where(self.seen, square, otherwise)


class Pull(NamedTuple):
    """What the backward pass needs for each query. `shared` is a term of every key's gradient."""

    cotangent: Float32[Array, "batch head query depth"]
    shared: Float32[Array, "batch head query 1"]
    peak: Float32[Array, "batch head query 1"]
    log_total: Float32[Array, "batch head query 1"]


class Average(NamedTuple):
    """Attention's output, and the two statistics from which the backward pass gets each weight again."""

    mixed: Float32[Array, "batch head query depth"]
    peak: Float32[Array, "batch head query 1"]
    log_total: Float32[Array, "batch head query 1"]

    def kept(self) -> "Average":
        return Average(*(checkpoint_name(array, WORTH_KEEPING) for array in self))

    def pulled(self, cotangent: Array) -> Pull:
        # As in FlashAttention, this dot product stands in for a sum over all keys.
        shared = (cotangent * self.mixed).sum(axis=-1, keepdims=True)
        return Pull(cotangent, shared, self.peak, self.log_total)


def seen_keys(mask: Array | None, allowed: Array | None) -> Bool[Array, "#batch 1 #query time"] | None:
    """Joins the padding mask and the keys allowed to each query. None stands for all keys."""
    if mask is None:
        return None if allowed is None else allowed[:, None]
    return mask[:, None, None] if allowed is None else mask[:, None, None] & allowed[:, None]


def without_padding(values: Array, mask: Array | None) -> Array:
    """Zeroes the values of padded keys, as a weight of zero would not hide a NaN."""
    return values if mask is None else jnp.where(mask[:, None, :, None], values, 0.0)


def averaged(policy: jmp.Policy, rate: float, scores: Array, values: Array, block: Block) -> Average:
    masked = block.masked(scores, LOWEST)
    peak = masked.max(axis=-1, keepdims=True)
    weights = jnp.exp(masked - peak)
    total = weights.sum(axis=-1, keepdims=True)
    dropped = dropout_of_part(weights, rate, block.keys, block.corner)
    # Normalising the small output instead of the weight matrix saves a pass over that matrix.
    return Average(product("bhqt,bhtd->bhqd", dropped, values, policy) / total, peak, jnp.log(total))


def gradients(
    policy: jmp.Policy, rate: float, scores: Array, values: Array, block: Block, pull: Pull
) -> tuple[Array, Array]:
    """Returns the gradients of the scores and the values."""
    weights = block.masked(jnp.exp(scores - pull.peak - pull.log_total), 0.0)
    dropped = dropout_of_part(weights, rate, block.keys, block.corner)
    to_scores = dropped * compared(pull.cotangent, values, policy) - weights * pull.shared
    return to_scores, product("bhqd,bhqt->bhdt", pull.cotangent, dropped, policy).mT
