"""Scaled dot-product attention over padded keys, in memory that is linear in the sequence length."""

import jax.numpy as jnp
import jmp
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.types import Mask, typed
from jaxspeech.ops.attention.by_heads import attend_by_heads, suits_heads
from jaxspeech.ops.attention.by_queries import attend_by_queries
from jaxspeech.ops.attention.fused import attend_in_kernel, suits_kernel
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.attention.softmax import seen_keys, without_padding
from jaxspeech.ops.attention.trial import AttentionTrial
from jaxspeech.ops.forms import tuned_for_accelerator
from jaxspeech.ops.kernel_trial import is_trusted


@typed
def attend(
    scores: Scores,
    values: Float32[Array, "batch head time depth"],
    mask: Mask | None,
    policy: jmp.Policy,
    dropout_rate: float = 0.0,
    keys: Keys | None = None,
    allowed: Bool[Array, "#batch #query time"] | None = None,
) -> Float32[Array, "batch head count depth"]:
    """Returns the average of `values`, weighted by a softmax over the positions in `mask`, or over all.

    `allowed` further limits the positions that each query sees; a query that sees none gets zeros. `keys` are
    the PRNG keys for dropout.
    """
    trial = AttentionTrial(
        policy,
        values.shape[3],
        0.0 if keys is None else dropout_rate,
        allowed is not None,
        scores.by_position is not None,
    )
    if tuned_for_accelerator() and suits_kernel(scores, policy) and is_trusted(trial):
        form = attend_in_kernel
    else:
        scores, values = scores.with_scaled_query(), without_padding(values, mask)
        form = attend_by_heads if suits_heads(scores) else attend_by_queries
    mixed = form(policy, dropout_rate, scores, values, mask, allowed, keys)
    if allowed is None or (seen := seen_keys(mask, allowed)) is None:
        return mixed
    return jnp.where(seen.any(axis=-1, keepdims=True), mixed, 0.0)
