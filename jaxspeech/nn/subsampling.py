"""Convolutional subsampling, which lowers the frame rate of features before an encoder."""

from collections.abc import Callable
from typing import Any, Literal

import jax
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import parameter
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.forms import devices_in_use, is_plain, tuned_for_accelerator, tuned_for_cpu
from jaxspeech.ops.native_convolution import native_convolution
from jaxspeech.ops.windows import map_spans, window_counts, windows

Factor = Literal[2, 4, 8]
_TAPS = 3
# Saved models know the convolutions by these names.
_CONVOLUTIONS = {2: ("first",), 4: ("first", "second"), 8: ("first", "second", "third")}
# Frames times channels to subsample at once. The patches are 170 bytes for each: on a CPU they should fit
# the cache, and on an accelerator only the memory.
_CPU_SPAN, _ACCELERATOR_SPAN = 2**17, 2**23


class Subsampling(nnx.Module):
    """Divides the frame rate by `factor` with 3 x 3 convolutions of stride 2, then projects to `width`.

    The convolutions are unpadded, so a real output frame depends only on real input frames.
    """

    lead = 0

    def __init__(self, bins: int, channels: int, width: int, factor: Factor) -> None:
        self.channels, self.width, self.factor = channels, width, factor
        for name in _CONVOLUTIONS[factor]:
            setattr(self, name, Linear(9 if name == "first" else 9 * channels, channels))
            bins = (bins - 1) // 2
        self.project = Linear(channels * bins, width)
        # With zero biases, frames that SpecAugment hides would be exactly zero. A norm multiplies their
        # gradient by one over the root of its epsilon, which float16 cannot hold at any loss scale.
        self.project.bias = parameter(width, deviation=0.02)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return window_counts(lengths, 2 * self.factor - 1, self.factor)

    def __call__(self, features: Padded) -> Padded:
        def convolve(span: Array) -> Array:
            first, *others = (getattr(self, name) for name in _CONVOLUTIONS[self.factor])
            image: Array = halved(first, span[..., None])
            for convolution in others:
                image = halved(convolution, jax.nn.relu(image))
            return image

        image = by_spans(convolve, features.filled(), self.factor, self.channels)
        frames = self.project(jax.nn.relu(image).reshape(*image.shape[:2], -1))
        return Padded(frames, self.output_lengths(features.lengths))

    def of_window(self, features: Float32[Array, "batch time bin"], real: Mask) -> Array:
        """Subsamples part of a stream, which starts `lead` frames before a multiple of `factor`."""
        return self(Padded.from_mask(features, real)).values


def by_spans(convolve: Callable[[Any], Array], features: Any, factor: Factor, channels: int) -> Array:
    """Runs `convolve`, unpadded convolutions that subsample by `factor`, on one span of time after another.

    `features` is a (batch, time, ...) array, or a tuple of them. Short inputs are convolved whole.
    """
    budget = (_CPU_SPAN if tuned_for_cpu() else _ACCELERATOR_SPAN * devices_in_use()) // channels
    rows, time = jax.tree.leaves(features)[0].shape[:2]
    if is_plain() or rows * time <= 2 * budget:
        return convolve(features)
    return map_spans(convolve, features, 2 * factor - 1, factor, budget)


def halved(
    layer: Linear, image: Float32[Array, "batch time bin input"]
) -> Float32[Array, "batch frame band output"]:
    """Applies `layer` to flattened 3 x 3 patches, as an unpadded convolution of stride 2."""
    if tuned_for_accelerator() and min(image.shape[1:3]) >= _TAPS and layer.bias is not None:
        kernel = layer.matrix().reshape(_TAPS, _TAPS, image.shape[3], -1)
        return native_convolution(image, kernel, layer.policy, 2, narrow=True) + layer.bias[...]
    squares = windows(windows(image, _TAPS, 2, axis=2), _TAPS, 2, axis=1).swapaxes(2, 3)
    return layer(squares.reshape(*squares.shape[:3], -1))
