"""Paraformer's non-autoregressive SANM decoder, in which FSMN memory replaces self-attention."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable
from jaxspeech.models.paraformer.config import ParallelDecoderConfig
from jaxspeech.nn.attention import Attention, KeyValues
from jaxspeech.nn.decoder import Decoder, DecoderOutput
from jaxspeech.nn.layers import Embedding, LayerNorm, Linear
from jaxspeech.nn.stack import run_stacked, scan_layers, stacked
from jaxspeech.nn.transformer import EPSILON, Memory
from jaxspeech.ops.dropout import dropout

# Takes the input and the output of the last block's attention, and returns the hotword bias to add.
Bias = Callable[[Array, Array], Array]


class _FeedForward(nnx.Module):
    def __init__(self, config: ParallelDecoderConfig, width: int) -> None:
        self.input_norm = LayerNorm(width, EPSILON)
        self.expand = Linear(width, config.hidden)
        self.norm = LayerNorm(config.hidden, EPSILON)
        self.contract = Linear(config.hidden, width, bias=False)
        self.dropout_rate = config.dropout

    def __call__(self, stream: Array, keys: Keys | None) -> Array:
        hidden = dropout(jax.nn.relu(self.expand(self.input_norm(stream))), self.dropout_rate, keys)
        return self.contract(self.norm(hidden))


class _MemoryBlock(Stackable):
    """A decoder block of feed-forward layers and FSMN memory, with one residual connection around both."""

    def __init__(self, config: ParallelDecoderConfig, width: int, shift: int) -> None:
        self.feed_forward = _FeedForward(config, width)
        self.memory_norm = LayerNorm(width, EPSILON)
        self.memory = Memory(width, config.taps, shift, config.attention_dropout)
        self.dropout_rate = config.dropout

    def __call__(self, tokens: Padded, keys: Keys | None) -> Padded:
        return tokens.with_values(self.after(None, tokens, keys)[0])

    def after(self, past: Array | None, tokens: Padded, keys: Keys | None) -> tuple[Array, Array | None]:
        """Runs the block, continuing from the FSMN cache `past`, and returns its output and new cache."""
        read = tokens.with_values(self.memory_norm(self.feed_forward(tokens.values, fold(keys, "feed"))))
        if past is not None:
            read = Padded(jnp.concatenate([past, read.values], axis=1), read.lengths + past.shape[1])
            past = jax.lax.dynamic_slice_in_dim(read.values, tokens.lengths[0], past.shape[1], axis=1)
        remembered = self.memory(read, fold(keys, "memory"))[:, -tokens.values.shape[1] :]
        return tokens.values + dropout(remembered, self.dropout_rate, fold(keys, "after memory")), past


class _Block(_MemoryBlock):
    def __init__(self, config: ParallelDecoderConfig, width: int) -> None:
        super().__init__(config, width, config.shift)
        self.source_norm = LayerNorm(width, EPSILON)
        self.source_attention = Attention(width, width, config.heads, config.attention_dropout)


class SanmLayers(Decoder):
    """A SANM decoder without token embeddings, which is all that SeACo's hotword branch needs."""

    def __init__(self, config: ParallelDecoderConfig, width: int, vocabulary_size: int) -> None:
        super().__init__(_Block(config, width), config.layers, width, vocabulary_size)
        self.config = config
        later = config.layers_without_attention
        self.later_blocks = stacked(_MemoryBlock(config, width, 0), later) if later else None
        self.feed_forward = _FeedForward(config, width)

    def __call__(
        self, vectors: Padded, source: KeyValues, keys: Keys | None, bias: Bias | None = None
    ) -> DecoderOutput:
        return self.after(None, vectors, source, keys, bias)[0]

    def after(
        self,
        past: Float32[Array, "layer 1 earlier width"] | None,
        vectors: Padded,
        source: KeyValues,
        keys: Keys | None,
        bias: Bias | None,
    ) -> tuple[DecoderOutput, Any]:
        """Runs the decoder on CIF's token `vectors`, and returns its output and the updated FSMN cache.

        When streaming, `past` is the cache from the earlier tokens. Otherwise both caches are None.
        """

        def layer(block: Any, stream: Array, layer_keys: Keys | None, own: Any) -> tuple[Array, Any]:
            mixed, moved_on = block.after(own[0], vectors.with_values(stream), layer_keys)
            frames = source._replace(projected=own[1])
            attended = block.source_attention(block.source_norm(mixed), frames, fold(layer_keys, "frames"))
            stream = mixed + dropout(attended, self.config.dropout, fold(layer_keys, "after frames"))
            return stream, (stream, moved_on, mixed, attended)

        stream, (by_layer, past, queries, attended) = scan_layers(
            self.blocks, layer, vectors.filled(), fold(keys, "blocks"), (past, source.projected)
        )
        if bias:
            stream += dropout(bias(queries[-1], attended[-1]), self.config.dropout, fold(keys, "bias"))
        if self.later_blocks is not None:
            states = run_stacked(self.later_blocks, vectors.with_values(stream), fold(keys, "later"))
            stream = states.final.values
        hidden = self.after_blocks(stream, keys)
        return DecoderOutput(self.head(hidden), hidden, by_layer, queries), past

    def after_blocks(self, stream: Array, keys: Keys | None) -> Float32[Array, "batch token width"]:
        return self.norm(self.feed_forward(stream, fold(keys, "feed")))

    def attention_received(
        self, vectors: Padded, source: KeyValues, layer: int
    ) -> Float32[Array, "batch time"]:
        """Sums the attention that each position of `source` gets in one block, over heads and tokens."""
        queries = self(vectors, source, None).queries
        assert queries is not None
        graph, state = nnx.split(self.blocks)
        block: Any = nnx.merge(graph, jax.tree.map(lambda stack: stack[layer], state))
        own = source._replace(projected=source.projected[layer])
        weights = jnp.exp(block.source_attention.log_weights(block.source_norm(queries[layer]), own))
        return vectors.with_values(weights.sum(axis=2)).filled().sum(axis=1)


class SanmDecoder(SanmLayers):
    def __init__(self, config: ParallelDecoderConfig, width: int, vocabulary_size: int) -> None:
        super().__init__(config, width, vocabulary_size)
        self.embedding = Embedding(vocabulary_size, width)

    def embed(self, ids: Int32[Array, "batch token"], keys: Keys | None) -> Array:
        return self.embedding(ids)
