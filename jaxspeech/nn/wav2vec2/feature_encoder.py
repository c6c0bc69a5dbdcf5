"""wav2vec2's convolutional feature encoder, which turns samples into frames."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.core.types import Lengths
from jaxspeech.nn.layers import LayerNorm, gelu
from jaxspeech.nn.wav2vec2.config import Wav2Vec2EncoderConfig
from jaxspeech.ops.convolution import strided_convolution
from jaxspeech.ops.forms import devices_in_use, tuned_for_cpu
from jaxspeech.ops.product import shallow_linear
from jaxspeech.ops.windows import map_spans, split_spans, window_counts, window_slots, windows


def _span_samples() -> int:
    """Returns how many audio samples, summed over the batch, the feature encoder processes at once.

    The first layer outputs about 100 values for each sample. On a CPU, the limit is low so that those values
    stay in the cache. On an accelerator, they only have to fit in memory.
    """
    return 32_000 if tuned_for_cpu() else 2_000_000 * devices_in_use()


class StridedConvolution(PolicyModule):
    def __init__(self, inputs: int, outputs: int, taps: int, stride: int, bias: bool) -> None:
        self.kernel = parameter(taps * inputs, outputs, deviation=(2 / (taps * inputs)) ** 0.5)
        self.bias = parameter(outputs) if bias else None
        self.taps = taps
        self.stride = stride

    def __call__(self, inputs: Float32[Array, "batch time input"]) -> Float32[Array, "batch frame output"]:
        outputs = strided_convolution(inputs, self.kernel[...], self.stride, self.policy)
        return outputs if self.bias is None else outputs + self.bias[...]


class FeatureEncoder(nnx.Module):
    """wav2vec2's strided convolutions, which turn audio samples into frames.

    Padding does not affect an utterance's frames, because even the group norm's statistics leave it out.
    """

    def __init__(self, config: Wav2Vec2EncoderConfig) -> None:
        channels, taps, strides = config.feature_channels, config.feature_taps, config.feature_strides
        layers = zip((1, *channels[:-1]), channels, taps, strides, strict=True)
        self.convolutions = nnx.List([StridedConvolution(*layer, config.feature_bias) for layer in layers])
        self.group_norm = config.feature_norm == "group"
        self.norms = nnx.List([LayerNorm(width) for width in (channels[:1] if self.group_norm else channels)])
        self.hop = math.prod(strides)
        self.receptive_field = 1 + sum(
            (size - 1) * math.prod(strides[:index]) for index, size in enumerate(taps)
        )

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return window_counts(jnp.asarray(lengths), self.receptive_field, self.hop)

    def frames_in(self, samples: int) -> int:
        """Returns the padded number of output frames, for an input padded to this many samples."""
        return window_slots(samples, self.receptive_field, self.hop)

    def __call__(self, audio: Padded) -> Padded:
        first = (
            self._group_normed_layer(audio)
            if self.group_norm
            else lambda span: self._layer(0, span[..., None])
        )

        def encode(span: Array) -> Array:
            values = gelu(first(span))
            for index in range(1, len(self.convolutions)):
                values = gelu(self._layer(index, values))
            return values

        frames = map_spans(encode, audio.filled(), self.receptive_field, self.hop, _span_samples())
        return Padded(frames, self.output_lengths(audio.lengths))

    def _layer(self, index: int, inputs: Array) -> Array:
        values: Array = self.convolutions[index](inputs)
        return values if self.group_norm else self.norms[index](values)

    def _group_normed_layer(self, audio: Padded) -> Callable[[Array], Array]:
        """Returns a function that applies the first convolution and its group norm to any chunk of `audio`.

        The norm's statistics cover each whole utterance, without its padding. The layer always runs in
        float32: a filter for a quiet frequency band subtracts large, nearly equal values, which half
        precision would lose.
        """
        convolution = self.convolutions[0]
        lengths = window_counts(jnp.asarray(audio.lengths), convolution.taps, convolution.stride)
        patches = Padded(windows(audio.filled(), convolution.taps, convolution.stride), lengths)
        mean = patches.mean()

        def project(centred: Array) -> Array:
            return shallow_linear(centred, convolution.kernel[...])

        def energy(centred: Array) -> Array:
            return jnp.square(project(centred)).sum(axis=1, keepdims=True)

        centred = patches.with_values(patches.values - mean).filled()
        spans = split_spans(centred, 1, 1, _span_samples() // convolution.stride)
        energies = jax.lax.map(jax.checkpoint(energy), spans)
        variance = energies.sum(axis=0) / jnp.maximum(lengths, 1)[:, None, None]
        return lambda span: self.norms[0].rescale(
            project(windows(span, convolution.taps, convolution.stride) - mean), variance
        )
