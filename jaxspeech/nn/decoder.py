"""The Transformer decoder, run autoregressively or on all tokens at once."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Float32, Int32

from jaxspeech.core.bounds import Positive, Rate
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable
from jaxspeech.nn.attention import Attention, KeyValues
from jaxspeech.nn.layers import Embedding, FeedForward, LayerNorm, Linear
from jaxspeech.nn.stack import scan_layers, stacked
from jaxspeech.nn.transformer import EPSILON
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.positions import interleaved_sinusoids


@dataclass(frozen=True)
class DecoderConfig:
    """A decoder's settings. It has no width of its own, as it takes the encoder's."""

    layers: Positive = 6
    heads: Positive = 4
    hidden: Positive = 2048
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.0


class DecoderOutput(NamedTuple):
    """A decoder's logits, the `hidden` states from which its head made them, and each block's output.

    A SANM decoder also gives `queries`: what each block's cross-attention read, before its norm.
    """

    logits: Float32[Array, "batch token vocabulary"]
    hidden: Float32[Array, "batch token width"]
    by_layer: Float32[Array, "layer batch token width"]
    queries: Float32[Array, "layer batch token width"] | None = None


class Decoder(nnx.Module):
    """The base class of decoders: a stack of blocks with cross-attention, then a norm and a head."""

    def __init__(self, block: Stackable, layers: int, width: int, vocabulary_size: int) -> None:
        self.blocks = stacked(block, layers)
        self.norm = LayerNorm(width, EPSILON)
        self.head = Linear(width, vocabulary_size)

    def source(self, frames: Padded) -> KeyValues:
        """Projects the encoder's output to every layer's keys and values, once for all decoding steps."""
        values = frames.filled()
        _, projected = scan_layers(
            self.blocks, lambda block, *_: (None, block.source_attention.to_cache(values)), None, None
        )
        return KeyValues(projected, frames.mask)


class _Block(Stackable):
    def __init__(self, config: DecoderConfig, width: int) -> None:
        self.attention_norm = LayerNorm(width, EPSILON)
        self.attention = Attention(width, width, config.heads, config.attention_dropout)
        self.source_norm = LayerNorm(width, EPSILON)
        self.source_attention = Attention(width, width, config.heads, config.attention_dropout)
        self.feed_forward_norm = LayerNorm(width, EPSILON)
        self.feed_forward = FeedForward(width, config.hidden, jax.nn.relu, config.dropout)
        self.dropout_rate = config.dropout

    def project(self, stream: Array) -> Array:
        return self.attention.to_cache(self.attention_norm(stream))

    def __call__(self, stream: Array, tokens: KeyValues, frames: KeyValues, keys: Keys | None) -> Array:
        def drop(values: Array, name: str) -> Array:
            return dropout(values, self.dropout_rate, fold(keys, f"after {name}"))

        stream += drop(self.attention(self.attention_norm(stream), tokens, fold(keys, "tokens")), "tokens")
        attended = self.source_attention(self.source_norm(stream), frames, fold(keys, "frames"))
        stream += drop(attended, "frames")
        return stream + drop(self.feed_forward(self.feed_forward_norm(stream), fold(keys, "feed")), "feed")


class TransformerDecoder(Decoder):
    def __init__(self, config: DecoderConfig, width: int, vocabulary_size: int, causal: bool) -> None:
        super().__init__(_Block(config, width), config.layers, width, vocabulary_size)
        self.embedding = Embedding(vocabulary_size, width, width**-0.5)
        self.config, self.width, self.causal = config, width, causal

    def embed(self, ids: Int32[Array, "batch token"], keys: Keys | None, first: int | Array = 0) -> Array:
        positions = interleaved_sinusoids(first + jnp.arange(ids.shape[1]), self.width)
        return dropout(self.embedding(ids) * self.width**0.5 + positions, self.config.dropout, keys)

    def __call__(self, vectors: Padded, source: KeyValues, keys: Keys | None) -> DecoderOutput:
        allowed = jnp.tri(vectors.values.shape[1], dtype=bool)[None] if self.causal else None

        def layer(
            block: Any, stream: Array, layer_keys: Keys | None, projected: Array
        ) -> tuple[Array, Array]:
            tokens = KeyValues(block.project(stream), vectors.mask, allowed)
            stream = block(stream, tokens, source._replace(projected=projected), layer_keys)
            return stream, stream

        stream, by_layer = scan_layers(self.blocks, layer, vectors.filled(), keys, source.projected)
        hidden = self.norm(stream)
        return DecoderOutput(self.head(hidden), hidden, by_layer)

    def empty_cache(self, rows: int, steps: int) -> Float[Array, "layer row step double_width"]:
        dtype = cast(_Block, self.blocks).attention.key_value.stored_dtype
        return jnp.zeros((self.config.layers, rows, steps, 2 * self.width), dtype)

    def step(
        self, ids: Int32[Array, " row"], position: Array, cache: Array, source: KeyValues
    ) -> tuple[Float32[Array, "row vocabulary"], Array]:
        """Runs one autoregressive step at `position`, and returns next-token logits and the new cache."""
        mask = jnp.broadcast_to(jnp.arange(cache.shape[2]) <= position, cache.shape[1:3])

        def layer(block: Any, stream: Array, _: Keys | None, own: tuple[Array, Array]) -> tuple[Array, Array]:
            seen = jax.lax.dynamic_update_slice_in_dim(own[0], block.project(stream), position, axis=1)
            return block(stream, KeyValues(seen, mask), source._replace(projected=own[1]), None), seen

        vectors = self.embed(ids[:, None], None, position)
        stream, cache = scan_layers(self.blocks, layer, vectors, None, (cache, source.projected))
        return self.head(self.norm(stream[:, 0])), cache
