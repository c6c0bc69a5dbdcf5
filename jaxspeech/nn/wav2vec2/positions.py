"""wav2vec2's position embedding: a grouped convolution over the frames, in its two normalised forms."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.nn.layers import FrozenBatchNorm, gelu
from jaxspeech.ops.convolution import grouped_convolution


class PositionConvolution(PolicyModule):
    """The convolution under weight normalisation."""

    def __init__(self, width: int, taps: int, groups: int) -> None:
        self.direction = parameter(groups, taps, width // groups, width // groups, deviation=0.02)
        self.magnitude = parameter(taps, 1, 1, mean=2 * (width / groups / taps) ** 0.5)
        self.bias = parameter(width)

    def __call__(self, inputs: Padded) -> Float32[Array, "batch time width"]:
        direction = self.direction[...]
        squares = jnp.square(direction).sum(axis=(0, 2, 3), keepdims=True)
        kernel = direction * (self.magnitude[...] * jax.lax.rsqrt(squares))
        return gelu(grouped_convolution(inputs, kernel, self.policy).values + self.bias[...])


class BatchNormedPositionConvolution(PolicyModule):
    """The convolution with plain weights, after a batch norm whose statistics stay fixed."""

    def __init__(self, width: int, taps: int, groups: int) -> None:
        self.norm = FrozenBatchNorm(width)
        deviation = 2 * (taps * width) ** -0.5
        self.kernel = parameter(groups, taps, width // groups, width // groups, deviation=deviation)
        self.bias = parameter(width)

    def __call__(self, inputs: Padded) -> Float32[Array, "batch time width"]:
        normed = inputs.with_values(self.norm(inputs.filled()))
        return gelu(grouped_convolution(normed, self.kernel[...], self.policy).values + self.bias[...])
