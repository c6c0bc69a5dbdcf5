"""The Conformer encoder's layers (Gulati et al., 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable, parameter
from jaxspeech.nn.attention import Past, RelativeSelfAttention
from jaxspeech.nn.layers import FeedForward, FrozenBatchNorm, LayerNorm, NarrowLinear
from jaxspeech.ops.convolution import depthwise_convolution
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.packing import by_frame


class BlockCache(NamedTuple):
    """What a block keeps of a stream: its attention's keys and values, and its convolution's last inputs."""

    key: Float32[Array, "*layer batch cached width"]
    value: Float32[Array, "*layer batch cached width"]
    gated: Float32[Array, "*layer batch earlier width"]


class ConvolutionModule(nnx.Module):
    """The Conformer's convolution module, with LayerNorm or a frozen BatchNorm.

    Ordinary BatchNorm is avoided, because it makes an utterance's result depend on the rest of the batch.
    """

    def __init__(self, width: int, taps: int, batch_norm: bool, bias: bool, causal: bool) -> None:
        self.expand = NarrowLinear(width, 2 * width, bias)
        self.kernel = parameter(taps, width, deviation=(3 * taps) ** -0.5)
        self.bias = parameter(width) if bias else None
        self.norm = FrozenBatchNorm(width) if batch_norm else LayerNorm(width)
        self.output = NarrowLinear(width, width, bias)
        self.shift = (taps - 1) // 2 if causal else 0

    def __call__(
        self, inputs: Padded, earlier: Float32[Array, "batch earlier width"] | None = None
    ) -> tuple[Float32[Array, "batch time width"], Array]:
        """Returns the output and the depthwise convolution's inputs, which continue any `earlier` ones."""
        gated = inputs.with_values(by_frame(lambda frames: jax.nn.glu(self.expand(frames)), inputs))
        if earlier is not None:
            gated = Padded(jnp.concatenate([earlier, gated.values], axis=1), gated.lengths + earlier.shape[1])
        mixed = depthwise_convolution(gated, self.kernel[...], self.shift).values
        mixed = mixed if earlier is None else mixed[:, earlier.shape[1] :]
        return by_frame(self._finish, inputs.with_values(mixed)), gated.values

    def _finish(self, mixed: Array) -> Array:
        return self.output(jax.nn.silu(self.norm(mixed if self.bias is None else mixed + self.bias[...])))


class ConformerBlock(Stackable):
    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        taps: int,
        dropout_rate: float,
        attention_dropout: float,
        *,
        epsilon: float = 1e-5,
        legacy_positions: bool = False,
        batch_norm: bool = False,
        bias: bool = True,
        convolution_bias: bool = True,
        causal: bool = False,
    ) -> None:
        self.first_norm = LayerNorm(width, epsilon)
        self.first_feed_forward = FeedForward(width, hidden, jax.nn.silu, dropout_rate, bias)
        self.attention_norm = LayerNorm(width, epsilon)
        self.attention = RelativeSelfAttention(width, heads, attention_dropout, legacy_positions, bias)
        self.convolution_norm = LayerNorm(width, epsilon)
        self.convolution = ConvolutionModule(width, taps, batch_norm, convolution_bias, causal)
        self.second_norm = LayerNorm(width, epsilon)
        self.second_feed_forward = FeedForward(width, hidden, jax.nn.silu, dropout_rate, bias)
        self.final_norm = LayerNorm(width, epsilon)
        self.dropout_rate = dropout_rate

    def __call__(
        self, inputs: Padded, keys: Keys | None, allowed: Bool[Array, "1 query time"] | None = None
    ) -> Padded:
        return self.after(None, None, inputs, keys, allowed)[0]

    def after(
        self, past: Past | None, gated: Array | None, inputs: Padded, keys: Keys | None, allowed: Array | None
    ) -> tuple[Padded, BlockCache]:
        """Runs the block on whole utterances, or on a stream's chunk given the caches `past` and `gated`.

        Also returns those caches with the frames of `inputs` appended.
        """

        def drop(values: Array, name: str) -> Array:
            return dropout(values, self.dropout_rate, fold(keys, f"after {name}"))

        def half_step(values: Array, norm: LayerNorm, layer: FeedForward, name: str) -> Array:
            fed = by_frame(lambda frames: layer(norm(frames), fold(keys, name)), inputs.with_values(values))
            return 0.5 * drop(fed, name)

        stream, padded = inputs.values, inputs.with_values
        stream += half_step(stream, self.first_norm, self.first_feed_forward, "first")
        normed = padded(self.attention_norm(stream))
        attended, (key, value) = self.attention.after(past, normed, fold(keys, "attention"), allowed)
        stream += drop(attended, "attention")
        convolved, gated = self.convolution(padded(self.convolution_norm(stream)), gated)
        stream += drop(convolved, "convolution")
        stream += half_step(stream, self.second_norm, self.second_feed_forward, "second")
        return padded(self.final_norm(stream)), BlockCache(key, value, gated)
