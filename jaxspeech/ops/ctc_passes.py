"""CTC's likelihood in few kernel launches, for accelerators.

Its gradient comes from the forward-backward algorithm. The backward pass is a forward pass of the mirrored
problem, so the two run side by side in one scan.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.padded import Padded
from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.forms import unrolled_steps


def ctc_log_likelihood(logits: Padded, labels: Padded, blank: int) -> Float32[Array, " batch"]:
    """Even states emit a blank, and odd ones a label."""
    tokens = jax.lax.pad(labels.filled(blank).astype(jnp.int32), jnp.int32(blank), [(0, 0, 0), (1, 1, 1)])
    may_skip = tokens != jnp.roll(tokens, 2, axis=1)
    # The gradient of a gather would be a scatter, whose sums a GPU does not repeat exactly.
    chosen = jax.nn.one_hot(tokens, logits.values.shape[-1], dtype=jnp.float32)
    scores = jnp.einsum("btv,bsv->tbs", jax.nn.log_softmax(logits.filled()), chosen)
    # After its last frame, a path may only wait in the last state. Every row gets one such frame.
    is_last = jnp.arange(tokens.shape[1]) == 2 * labels.lengths[:, None]
    waiting = jnp.where(is_last, jnp.float32(0), LOG_ZERO)
    scores = jnp.where(logits.mask.T[..., None], jnp.maximum(scores, LOG_ZERO), waiting)
    total: Array = _log_total(jnp.concatenate([scores, waiting[None]]), may_skip)
    return total


def _arriving(
    scores: Float32[Array, "time batch state"],
    may_skip: Bool[Array, "batch state"],
    first: Int32[Array, " batch"],
) -> Float32[Array, "time batch state"]:
    """Returns the log probability of the paths from state `first` that reach each state, before it emits."""

    def moved(states: Array, places: int) -> Array:
        return jax.lax.pad(states, jnp.float32(LOG_ZERO), [(0, 0, 0), (places, -places, 0)])

    def step(before: Array, emitting: Array) -> tuple[Array, Array]:
        stay, advance, skip = before, moved(before, 1), jnp.where(may_skip, moved(before, 2), LOG_ZERO)
        peak = jnp.maximum(jnp.maximum(stay, advance), skip)
        arriving = peak + jnp.log(jnp.exp(stay - peak) + jnp.exp(advance - peak) + jnp.exp(skip - peak))
        return arriving + emitting, arriving

    start = jnp.where(jnp.arange(scores.shape[2]) == first[:, None], jnp.float32(0), LOG_ZERO)
    return jax.lax.scan(step, start, scores, unroll=unrolled_steps())[1]


def _forward(scores: Array, may_skip: Array) -> tuple[Array, Array]:
    mirrored, mirrored_skips = jnp.flip(scores, (0, 2)), jnp.roll(jnp.flip(may_skip, 1), 2, axis=1)
    last = mirrored[0].argmax(axis=1)
    alphas, betas = jax.vmap(_arriving)(
        jnp.stack([scores, mirrored]), jnp.stack([may_skip, mirrored_skips]), jnp.stack([0 * last, last])
    )
    return (alphas[-1] + scores[-1]).max(axis=1), jax.nn.softmax(alphas + scores + jnp.flip(betas, (0, 2)))


_log_total = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0])
_log_total.defvjp(_forward, lambda posteriors, cotangent: (posteriors * cotangent[:, None], None))
