"""The Conformer encoder's layers (Gulati et al., 2020)."""

import jax
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable, parameter
from jaxspeech.core.types import Lengths
from jaxspeech.nn.attention import RelativeSelfAttention
from jaxspeech.nn.layers import FeedForward, FrozenBatchNorm, LayerNorm, Linear
from jaxspeech.ops.convolution import depthwise_convolution
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.forms import is_plain, tuned_for_cpu
from jaxspeech.ops.windows import map_spans, window_counts, windows

_RECEPTIVE_FIELD = 7
# Frames times channels to subsample at once. The patches are 170 bytes for each: on a CPU they should fit
# the cache, and on an accelerator only the memory.
_CPU_SPAN, _ACCELERATOR_SPAN = 2**17, 2**23


class Subsampling(nnx.Module):
    """Two 3 x 3 convolutions of stride 2. They are unpadded, so real frames see only real frames."""

    factor = 4

    def __init__(self, bins: int, channels: int, width: int) -> None:
        self.channels = channels
        self.first = Linear(9, channels)
        self.second = Linear(9 * channels, channels)
        self.project = Linear(channels * (((bins - 1) // 2 - 1) // 2), width)
        # With zero biases, frames that SpecAugment hides would be exactly zero. A norm multiplies their
        # gradient by one over the root of its epsilon, which float16 cannot hold at any loss scale.
        self.project.bias = parameter(width, deviation=0.02)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return window_counts(window_counts(lengths, 3, 2), 3, 2)

    def __call__(self, features: Padded) -> Padded:
        def convolve(span: Array) -> Array:
            return self.second(_patches(jax.nn.relu(self.first(_patches(span[..., None])))))

        values = features.filled()
        budget = (_CPU_SPAN if tuned_for_cpu() else _ACCELERATOR_SPAN * jax.device_count()) // self.channels
        if is_plain() or values.shape[0] * values.shape[1] <= 2 * budget:
            image = convolve(values)
        else:
            image = map_spans(convolve, values, _RECEPTIVE_FIELD, self.factor, budget)
        frames = self.project(jax.nn.relu(image).reshape(*image.shape[:2], -1))
        return Padded(frames, self.output_lengths(features.lengths))


def _patches(image: Float32[Array, "batch time bin channel"]) -> Float32[Array, "batch frame band patch"]:
    patches = windows(windows(image, 3, 2, axis=2), 3, 2, axis=1).swapaxes(2, 3)
    return patches.reshape(*patches.shape[:3], -1)


class ConvolutionModule(nnx.Module):
    """The paper's BatchNorm would tie a row to its batch neighbours, so it is frozen or a LayerNorm."""

    def __init__(self, width: int, taps: int, batch_norm: bool = False) -> None:
        self.expand = Linear(width, 2 * width)
        self.kernel = parameter(taps, width, deviation=(3 * taps) ** -0.5)
        self.bias = parameter(width)
        self.norm = FrozenBatchNorm(width) if batch_norm else LayerNorm(width)
        self.output = Linear(width, width)

    def __call__(self, inputs: Padded) -> Float32[Array, "batch time width"]:
        gated = inputs.with_values(jax.nn.glu(self.expand(inputs.values)))
        mixed = depthwise_convolution(gated, self.kernel[...]).values + self.bias[...]
        return self.output(jax.nn.silu(self.norm(mixed)))


class ConformerBlock(Stackable):
    def __init__(
        self,
        width: int,
        attention: RelativeSelfAttention,
        convolution: ConvolutionModule,
        hidden: int,
        dropout_rate: float,
        epsilon: float = 1e-5,
    ) -> None:
        self.first_norm = LayerNorm(width, epsilon)
        self.first_feed_forward = FeedForward(width, hidden, jax.nn.silu, dropout_rate)
        self.attention_norm = LayerNorm(width, epsilon)
        self.attention = attention
        self.convolution_norm = LayerNorm(width, epsilon)
        self.convolution = convolution
        self.second_norm = LayerNorm(width, epsilon)
        self.second_feed_forward = FeedForward(width, hidden, jax.nn.silu, dropout_rate)
        self.final_norm = LayerNorm(width, epsilon)
        self.dropout_rate = dropout_rate

    def __call__(self, inputs: Padded, keys: Keys | None) -> Padded:
        def drop(values: Array, name: str) -> Array:
            return dropout(values, self.dropout_rate, fold(keys, f"after {name}"))

        stream, padded = inputs.values, inputs.with_values
        stream += 0.5 * drop(self.first_feed_forward(self.first_norm(stream), fold(keys, "first")), "first")
        stream += drop(
            self.attention(padded(self.attention_norm(stream)), fold(keys, "attention")), "attention"
        )
        stream += drop(self.convolution(padded(self.convolution_norm(stream))), "convolution")
        stream += 0.5 * drop(
            self.second_feed_forward(self.second_norm(stream), fold(keys, "second")), "second"
        )
        return padded(self.final_norm(stream))
