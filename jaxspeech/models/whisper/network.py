"""Whisper's encoder and decoder: pre-norm Transformers, with positions added to their inputs."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, Stackable, parameter
from jaxspeech.decode.whisper.networks import Memory
from jaxspeech.models.whisper.config import StackConfig, WhisperConfig
from jaxspeech.nn.attention import Heads
from jaxspeech.nn.layers import FeedForward, LayerNorm, Linear, NarrowLinear, gelu
from jaxspeech.nn.stack import run_stacked, scan_layers, stacked
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.product import linear
from jaxspeech.ops.windows import windows

_TAPS = 3
_DEVIATION = 0.02


class Attention(Heads):
    """Multi-head attention to a `Memory` that has no padding."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, width, heads, dropout_rate=0.0)
        self.key = NarrowLinear(width, width, bias=False)
        self.value = NarrowLinear(width, width)

    def memory(self, source: Float32[Array, "batch time width"]) -> Memory:
        key, value = (
            self._by_head(each(source)).astype(each.stored_dtype) for each in (self.key, self.value)
        )
        return Memory(key.mT, value)

    def queries(
        self, inputs: Float32[Array, "batch query width"]
    ) -> Float32[Array, "batch head query depth"]:
        return self._by_head(self.query(inputs) * self.scale)

    def merged(self, mixed: Float32[Array, "batch head query depth"]) -> Float32[Array, "batch query width"]:
        return self.output(mixed.swapaxes(1, 2).reshape(len(mixed), mixed.shape[2], -1))

    def __call__(
        self, queries: Array, memory: Memory, allowed: Bool[Array, "1 query time"] | None = None
    ) -> Array:
        key, value = (array.astype(jnp.float32) for array in memory)
        return self.merged(self._attend(Scores(queries, key.mT), value, None, None, allowed))


class _Block(Stackable):
    def __init__(self, width: int, config: StackConfig, dropout_rate: float) -> None:
        self.attention_norm = LayerNorm(width)
        self.attention = Attention(width, config.heads)
        self.feed_forward_norm = LayerNorm(width)
        self.feed_forward = FeedForward(width, config.hidden, gelu, 0.0)
        self.dropout_rate = dropout_rate

    def attended(
        self, stream: Array, keys: Keys | None, allowed: Array | None = None
    ) -> tuple[Array, Memory]:
        normed = self.attention_norm(stream)
        memory = self.attention.memory(normed)
        mixed = self.attention(self.attention.queries(normed), memory, allowed)
        return stream + dropout(mixed, self.dropout_rate, fold(keys, "attention")), memory

    def fed(self, stream: Array, keys: Keys | None) -> Array:
        outputs = self.feed_forward(self.feed_forward_norm(stream), None)
        return stream + dropout(outputs, self.dropout_rate, fold(keys, "feed forward"))


class EncoderBlock(_Block):
    def __call__(self, inputs: Padded, keys: Keys | None) -> Padded:
        return inputs.with_values(self.fed(self.attended(inputs.values, keys)[0], keys))


class Traces(NamedTuple):
    """What a pass through a decoder layer leaves: self-attention's memory, and cross-attention's queries."""

    memory: Memory
    queries: Float32[Array, "batch head token depth"]


class DecoderBlock(_Block):
    def __init__(self, width: int, config: StackConfig, dropout_rate: float) -> None:
        super().__init__(width, config, dropout_rate)
        self.cross_attention_norm = LayerNorm(width)
        self.cross_attention = Attention(width, config.heads)

    def __call__(self, stream: Array, keys: Keys | None, audio: Memory) -> tuple[Array, Traces]:
        stream, memory = self.attended(stream, keys, jnp.tri(stream.shape[1], dtype=bool)[None])
        queries = self.cross_attention.queries(self.cross_attention_norm(stream))
        stream += dropout(self.cross_attention(queries, audio), self.dropout_rate, fold(keys, "cross"))
        return self.fed(stream, keys), Traces(memory, queries)


class Encoder(nnx.Module):
    """It hears a whole window with no mask, because the model was trained with the silence after a clip."""

    def __init__(self, config: WhisperConfig) -> None:
        self.first_convolution = Linear(_TAPS * config.bins, config.width)
        self.second_convolution = Linear(_TAPS * config.width, config.width)
        self.positions = parameter(config.frames, config.width, deviation=_DEVIATION)
        self.blocks = stacked(
            EncoderBlock(config.width, config.encoder, config.dropout), config.encoder.layers
        )
        self.norm = LayerNorm(config.width)

    def __call__(self, features: Float32[Array, "batch time bin"], keys: Keys | None) -> EncoderStates:
        for stride, layer in enumerate((self.first_convolution, self.second_convolution), 1):
            taps = windows(jnp.pad(features, ((0, 0), (1, 1), (0, 0))), _TAPS, stride)
            features = gelu(layer(taps.reshape(*taps.shape[:2], -1)))
        whole = Padded(
            features + self.positions[: features.shape[1]],
            jnp.full(len(features), features.shape[1], jnp.int32),
        )
        return run_stacked(self.blocks, whole, keys).with_final(self.norm)


class TiedEmbedding(PolicyModule):
    """Embeds tokens and scores them with the same weights.

    The text tokens have a table of their own, so that it can be resized for a new vocabulary.
    """

    def __init__(self, width: int, texts: int, controls: int) -> None:
        self.texts = parameter(width, texts, deviation=_DEVIATION)
        self.controls = parameter(width, controls, deviation=_DEVIATION)

    def __call__(self, ids: Int32[Array, "batch token"]) -> Float32[Array, "batch token width"]:
        texts, count = self.texts[...], self.texts.shape[1]
        text = jnp.take(texts, ids, axis=1, mode="clip")
        control = jnp.take(self.controls[...], ids - count, axis=1, mode="clip")
        return jnp.moveaxis(jnp.where(ids < count, text, control), 0, -1).astype(jnp.float32)

    def logits(self, states: Float32[Array, "*batch width"]) -> Float32[Array, "*batch vocabulary"]:
        tables = (self.texts[...], self.controls[...])
        return jnp.concatenate([linear(states, table, self.policy) for table in tables], axis=-1)


class Decoder(nnx.Module):
    def __init__(self, config: WhisperConfig, texts: int, controls: int) -> None:
        self.embedding = TiedEmbedding(config.width, texts, controls)
        self.positions = parameter(config.tokens.positions, config.width, deviation=_DEVIATION)
        self.blocks = stacked(
            DecoderBlock(config.width, config.decoder, config.dropout), config.decoder.layers
        )
        self.norm = LayerNorm(config.width)

    def __call__(
        self,
        tokens: Int32[Array, "batch token"],
        frames: Float32[Array, "batch time width"],
        keys: Keys | None,
    ) -> Float32[Array, "batch token vocabulary"]:
        def layer(
            block: DecoderBlock, stream: Array, layer_keys: Keys | None, _: None
        ) -> tuple[Array, Traces]:
            return block(stream, layer_keys, block.cross_attention.memory(frames))

        stream = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        return self.embedding.logits(self.norm(scan_layers(self.blocks, layer, stream, keys)[0]))
