"""Activation functions."""

import jax
from jaxtyping import Array, Float32


def gelu(values: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """The exact GELU. `jax.nn.gelu` goes through `erfc`, which takes a CPU over twice as long as `erf`."""
    return 0.5 * values * (1 + jax.lax.erf(values * 0.5**0.5))
