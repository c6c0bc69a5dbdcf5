"""Runs layers that treat each frame alone, such as linear ones, on only the real frames of a batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array

from jaxspeech.core.padded import Padded


@dataclass(frozen=True, eq=False)
class Packable(Padded):
    """A padded batch whose lengths add up to at most `capacity`. It is not a pytree."""

    capacity: int

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)


def by_frame(layer: Callable[[Array], Array], inputs: Padded) -> Array:
    """Returns `layer(inputs.values)`. Of a `Packable` batch, only the real frames are computed."""
    if not isinstance(inputs, Packable):
        return layer(inputs.values)
    real, values = inputs.mask.ravel(), inputs.values.reshape(-1, inputs.values.shape[-1])
    outputs = layer(values[None, jnp.flatnonzero(real, size=inputs.capacity)])[0]
    # Frames past the capacity become NaN, so that a wrong capacity cannot go unnoticed.
    return jnp.take(outputs, real.cumsum().reshape(inputs.mask.shape) - 1, axis=0, fill_value=jnp.nan)
