"""FastConformer's subsampling (Rekesh et al., 2023), whose later convolutions are depthwise separable."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import parameter
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.nn.layers import Linear, NarrowLinear
from jaxspeech.nn.subsampling import Factor, by_spans, halved
from jaxspeech.ops.convolution import halving_depthwise_convolution
from jaxspeech.ops.windows import windows


class SeparableConvolution(nnx.Module):
    """An unpadded 3 x 3 depthwise convolution of stride 2, then a pointwise one."""

    def __init__(self, channels: int) -> None:
        self.kernel = parameter(3, 3, channels, deviation=1 / 3)
        self.bias = parameter(channels)
        self.pointwise = NarrowLinear(channels, channels)

    def __call__(self, image: Float32[Array, "batch time bin channel"]) -> Array:
        return self.pointwise(halving_depthwise_convolution(image, self.kernel[...]) + self.bias[...])


class SeparableSubsampling(nnx.Module):
    """Divides the frame rate by `factor` with zero-padded 3 x 3 convolutions, then projects to `width`.

    Each convolution pads both axes by 1 on each side or, if `causal`, by 2 before and 1 after.
    """

    def __init__(self, bins: int, channels: int, width: int, factor: Factor, causal: bool) -> None:
        self.channels, self.width, self.factor, self.causal = channels, width, factor, causal
        self._before = 2 if causal else 1
        self.first = Linear(9, channels)
        self.later = nnx.List(SeparableConvolution(channels) for _ in range(factor.bit_length() - 2))
        self.project = Linear(channels * self._subsampled(bins), width)
        # With zero biases, frames that SpecAugment hides would give a norm a gradient too large for float16.
        self.project.bias = parameter(width, deviation=0.02)

    @property
    def lead(self) -> int:
        """How many feature frames before frame `i * factor` the output frame `i` reads."""
        return self._before * (self.factor - 1)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return jnp.where(lengths > 0, (lengths + self.lead) // self.factor, 0)

    def __call__(self, features: Padded) -> Padded:
        # Time is padded once, so that any span of it can be convolved without knowing where the row ends.
        time, field = features.values.shape[1], 2 * self.factor - 1
        edges = (self.lead, (self._subsampled(time) - 1) * self.factor + field - self.lead - time)
        padded = jnp.pad(features.filled(), ((0, 0), edges, (0, 0))), jnp.pad(features.mask, ((0, 0), edges))
        return Padded(self.of_window(*padded), self.output_lengths(features.lengths))

    def of_window(self, features: Float32[Array, "batch time bin"], real: Mask) -> Array:
        """Subsamples frames that start `lead` before a multiple of `factor`, and are zero unless `real`."""
        image = by_spans(lambda span: self._convolve(*span), (features, real), self.factor, self.channels)
        return self.project(image.swapaxes(2, 3).reshape(*image.shape[:2], -1))

    def _convolve(self, features: Float32[Array, "batch time bin"], real: Mask) -> Array:
        """Runs the convolutions without padding time, and zeroes their outputs outside the `real` frames."""
        image = features[..., None]
        convolutions: list[Callable[[Array], Array]] = [partial(halved, self.first), *self.later]
        for convolution in convolutions:
            image = convolution(jnp.pad(image, ((0, 0), (0, 0), (self._before, 1), (0, 0))))
            taps = windows(real, 3, 2)
            real = taps[..., 1] | taps[..., self._before]
            image = jnp.where(real[..., None, None], jax.nn.relu(image), 0.0)
        return image

    def _subsampled(self, size: int) -> int:
        """Returns what the convolutions leave of a positive number of frames or bins."""
        return (size + self.lead) // self.factor
