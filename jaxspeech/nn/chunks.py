"""Chunked attention, with which a Conformer can be trained on whole utterances and then stream."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxspeech.core.bounds import NonNegative, Positive

# The `history` of a model that attends to all earlier chunks.
ALL_HISTORY = 2**31 - 1


@dataclass(frozen=True)
class Chunks:
    """Groups encoder frames into chunks of `frames`. A frame attends only to its own chunk and earlier ones.

    It sees as many whole earlier chunks as fit in `history` frames.
    """

    enabled: bool = False
    frames: Positive = 14
    history: NonNegative = 70

    def allowed(self, time: int) -> Bool[Array, "1 query time"]:
        chunk = jnp.arange(time) // self.frames
        behind = chunk[:, None] - chunk
        return ((behind >= 0) & (behind <= self.history // self.frames))[None]
