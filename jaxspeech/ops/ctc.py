"""The CTC loss. Rows with no possible alignment get zero loss instead of a huge one."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.core.types import Lengths, typed
from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.ctc_passes import ctc_log_likelihood
from jaxspeech.ops.forms import tuned_for_accelerator
from jaxspeech.ops.labels import are_tokens


@typed
def ctc_feasible(frames: Lengths, labels: Padded, vocabulary_size: int, blank: int) -> Bool[Array, " batch"]:
    """Tells which rows have a CTC alignment.

    A row needs valid, non-blank label ids, and a frame for each label plus one between repeated labels. A row
    with no frames never qualifies.
    """
    repeats = ((labels.values[:, 1:] == labels.values[:, :-1]) & labels.mask[:, 1:]).sum(axis=1)
    return (frames > 0) & (labels.lengths + repeats <= frames) & are_tokens(labels, vocabulary_size, blank)


def ctc_loss(logits: Padded, labels: Padded, blank: int) -> Float32[Array, " batch"]:
    """Returns each row's negative log likelihood. A row that cannot be aligned has zero loss and gradient."""
    feasible = ctc_feasible(jnp.asarray(logits.lengths), labels, logits.values.shape[-1], blank)
    logits = Padded(logits.values.astype(jnp.float32), jnp.where(feasible, logits.lengths, 0))
    # One more column, because optax needs a label axis even when every transcript is empty.
    labels = Padded(jnp.pad(labels.values, ((0, 0), (0, 1))), jnp.where(feasible, labels.lengths, 0))
    with always_float32():
        if tuned_for_accelerator():
            return jnp.where(feasible, -ctc_log_likelihood(logits, labels, blank), 0.0)
        losses = optax.ctc_loss(
            logits.filled(),
            jnp.where(logits.mask, 0.0, 1.0),
            labels.filled(),
            jnp.where(labels.mask, 0.0, 1.0),
            blank_id=blank,
            log_epsilon=LOG_ZERO,  # optax's own -1e5 lets forbidden paths win once logits are that large
        )
    return jnp.where(feasible, losses, 0.0)
