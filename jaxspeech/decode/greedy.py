"""Greedy decoding for CTC and for non-autoregressive models, on the device and in fixed shapes."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded


def greedy_ctc(logits: Padded, blank: int) -> Emissions:
    """Decodes CTC greedily. A token's confidence is its highest probability over its run of frames."""
    scores = logits.filled()
    best = jnp.where(logits.mask, scores.argmax(axis=-1), blank)
    return collapsed(best, jax.nn.softmax(scores).max(axis=-1), jnp.isfinite(scores).all(axis=(1, 2)), blank)


def collapsed(best: Int32[Array, "batch time"], probabilities: Array, finite: Array, blank: int) -> Emissions:
    """Merges each run of equal tokens in `best`, a CTC path padded with blanks, and drops the blanks."""
    time = best.shape[1]
    previous = jnp.pad(best[:, :-1], ((0, 0), (1, 0)), constant_values=blank)
    begins = (best != blank) & (best != previous)
    # Blank frames go to a slot past the end, which the segment operations drop.
    slots = jnp.where(best != blank, begins.cumsum(axis=1) - 1, time)

    def largest(values: Array) -> Array:
        by_row = jax.vmap(partial(jax.ops.segment_max, num_segments=time))
        return by_row(jnp.broadcast_to(values, slots.shape), slots)

    frames = jnp.arange(time)
    return Emissions(
        tokens=Padded(largest(best), begins.sum(axis=1, dtype=jnp.int32)),
        starts=-largest(-frames),
        ends=largest(frames + 1),
        confidences=largest(probabilities),
        finite=finite,
    )


def best_tokens(logits: Padded, chosen: Array | None = None) -> tuple[Array, Array, Array]:
    """Returns the token ids, their probabilities, and a flag for each row that its logits are all finite.

    The ids are `chosen` if that is given, and otherwise the argmax at each position.
    """
    scores = logits.filled()
    ids = scores.argmax(axis=-1) if chosen is None else chosen
    probabilities = jnp.take_along_axis(jax.nn.softmax(scores), ids[..., None], axis=-1)[..., 0]
    return ids.astype(jnp.int32), probabilities, jnp.isfinite(scores).all(axis=(1, 2))


def with_hotwords(
    logits: Padded, hotwords: Int32[Array, "entry token"], bonus: float
) -> Int32[Array, "batch slot"]:
    """Returns a non-autoregressive model's argmax tokens, substituting hotwords that score nearly as well.

    A hotword replaces a span of tokens if its log probability is lower than theirs by less than `bonus` per
    token. Spans are chosen from left to right and do not overlap. Rows of `hotwords` are padded with -1.
    """
    scores, hotwords = logits.filled(), jnp.asarray(hotwords)
    (batch, slots, _), longest = scores.shape, hotwords.shape[1]
    sizes = (hotwords >= 0).sum(axis=1)
    behind = jnp.pad(scores - scores.max(axis=-1, keepdims=True), ((0, 0), (0, longest), (0, 0)))
    places = jnp.arange(slots)[:, None, None] + jnp.arange(longest)
    gains = jnp.where(hotwords >= 0, behind[:, places, hotwords] + bonus, 0.0).sum(axis=-1)
    gains = jnp.where(places[..., 0] + sizes <= logits.lengths[:, None, None], gains, 0.0)

    def write(state: tuple[Array, Array], slot: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (entry, done), (gain, best) = state, slot
        begins = (done >= sizes[entry]) & (gain.max(axis=-1) > 0)
        entry, done = jnp.where(begins, gain.argmax(axis=-1), entry), jnp.where(begins, 0, done)
        return (entry, done + 1), jnp.where(done < sizes[entry], hotwords[entry, done], best)

    idle = jnp.zeros(batch, jnp.int32), jnp.full(batch, longest, jnp.int32)
    ids: Array = jax.lax.scan(write, idle, (gains.swapaxes(0, 1), scores.argmax(axis=-1).T))[1]
    return ids.T
