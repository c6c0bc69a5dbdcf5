"""The filterbank encoders that several model families share: Conformer, Transformer and SANM."""

import math
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.bounds import NonNegative, Positive, Rate
from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths
from jaxspeech.nn.attention import Attention
from jaxspeech.nn.chunks import Chunks
from jaxspeech.nn.conformer import ConformerBlock
from jaxspeech.nn.layers import LayerNorm
from jaxspeech.nn.separable_subsampling import SeparableSubsampling
from jaxspeech.nn.stack import run_stacked, scan_layers, stacked
from jaxspeech.nn.subsampling import Factor, Subsampling
from jaxspeech.nn.transformer import EPSILON, EncoderBlock, Memory, Visible
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.packing import Packable
from jaxspeech.ops.positions import interleaved_sinusoids, split_sinusoids


@dataclass(frozen=True)
class EncoderConfig:
    kind: Literal["conformer", "transformer", "sanm"] = "conformer"
    width: Positive = 256
    layers: Positive = 12
    heads: Positive = 4
    hidden: Positive = 2048
    taps: Positive = 15
    shift: NonNegative = 0
    subsampling_channels: Positive = 256
    positions: Literal["relative", "legacy"] = "relative"
    convolution_norm: Literal["layer", "frozen_batch"] = "layer"
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.0
    layer_drop: Rate = 0.0

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.kind == "sanm" and self.layers < 2:
            raise ValueError("a sanm encoder needs at least 2 layers")
        check_memory(self.taps, self.shift)


def check_memory(taps: int, shift: int) -> None:
    if taps % 2 == 0:
        raise ValueError(f"taps {taps} is not odd")
    if shift > taps // 2:
        raise ValueError(f"shift {shift} is over half of taps {taps}")


def make_encoder(config: EncoderConfig, inputs: int, factor: Factor) -> "SubsampledEncoder | SanmEncoder":
    """Builds an encoder of `config.kind` for frames of `inputs` features.

    The Conformer and Transformer divide the frame rate by `factor`. The SANM encoder ignores `factor`.
    """
    if config.kind == "sanm":
        return SanmEncoder(config, inputs)
    subsampling = Subsampling(inputs, config.subsampling_channels, config.width, factor)
    block = _conformer_block(config) if config.kind == "conformer" else _block(config, config.width)
    norm = LayerNorm(config.width, EPSILON)
    return SubsampledEncoder(subsampling, block, config.layers, config.dropout, config.layer_drop, norm)


class SubsampledEncoder(nnx.Module):
    """An encoder: convolutional subsampling, Conformer or Transformer blocks, and an optional final norm.

    A model may hold the encoder as an attribute, or inherit from it so that parameter names get no prefix.
    In inference, `capacity` may promise that a batch has at most that many real frames, to skip its padding.
    """

    capacity: int | None = None

    def __init__(
        self,
        subsampling: Subsampling | SeparableSubsampling,
        block: ConformerBlock | EncoderBlock,
        layers: int,
        dropout_rate: float,
        layer_drop: float,
        norm: LayerNorm | None = None,
        scale_input: bool = True,
        chunks: Chunks | None = None,
    ) -> None:
        self.subsampling, self.factor = subsampling, subsampling.factor
        self.blocks, self.norm = stacked(block, layers), norm
        self.dropout_rate, self.layer_drop = dropout_rate, layer_drop
        self.input_scale = subsampling.width**0.5 if scale_input else 1.0
        self.chunks = chunks or Chunks()

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return self.subsampling.output_lengths(lengths)

    def encode_features(self, features: Padded, keys: Keys | None) -> EncoderStates:
        frames, width = self.subsampling(features), self.subsampling.width
        values = frames.values * self.input_scale
        context: Visible | Array | None = (
            self.chunks.allowed(values.shape[1]) if self.chunks.enabled else None
        )
        if isinstance(self.blocks, EncoderBlock):  # a Conformer block has relative positions of its own
            values += interleaved_sinusoids(jnp.arange(values.shape[1]), width)
            context = Visible(frames.mask)
        frames = frames.with_values(dropout(values, self.dropout_rate, fold(keys, "input")))
        inputs = Packable(frames.values, frames.lengths, self.capacity) if self.capacity else frames
        states = run_stacked(self.blocks, inputs, fold(keys, "blocks"), self.layer_drop, context)
        return states if self.norm is None else states.with_final(self.norm)


class SanmEncoder(nnx.Module):
    """FunASR's SANM encoder: Transformer blocks with FSMN memory, and no subsampling of its own."""

    factor = 1

    def __init__(self, config: EncoderConfig, inputs: int) -> None:
        self.config = config
        self.first = _block(config, inputs)
        self.blocks = stacked(_block(config, config.width), config.layers - 1)
        self.norm = LayerNorm(config.width, EPSILON)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return lengths

    def encode_features(self, features: Padded, keys: Keys | None) -> EncoderStates:
        placed = self.place(features.values, jnp.arange(features.values.shape[1]))
        return self.run(features.with_values(placed), keys, Visible(features.mask))

    def place(self, features: Float32[Array, "batch time bin"], frames: Int32[Array, " time"]) -> Array:
        return features * math.sqrt(self.config.width) + split_sinusoids(frames + 1, features.shape[-1])

    def run(self, placed: Padded, keys: Keys | None, visible: Visible) -> EncoderStates:
        first = self.first(placed.with_values(placed.filled()), fold(keys, "first"), visible)
        states = run_stacked(self.blocks, first, fold(keys, "blocks"), self.config.layer_drop, visible)
        return states.with_final(self.norm)

    def after(
        self, past: Float32[Array, "layer batch cached double_width"], placed: Padded, visible: Visible
    ) -> tuple[Padded, Float32[Array, "layer batch time double_width"]]:
        """Encodes one streaming chunk, which also attends to earlier chunks.

        `past` is the cache of their keys and values. `placed` is the chunk's features with position encodings
        added. Returns the encoded frames, and the chunk's own keys and values in each layer.
        """
        frames, first = self.first.after(past[0], placed, None, visible)
        frames, rest = scan_layers(
            self.blocks,
            lambda block, inputs, _, own: block.after(own, inputs, None, visible),
            frames,
            None,
            past[1:],
        )
        return frames.with_values(self.norm(frames.values)), jnp.concatenate([first[None], rest])


def _block(config: EncoderConfig, inputs: int) -> EncoderBlock:
    width, rate = config.width, config.attention_dropout
    memory = Memory(width, config.taps, config.shift, rate) if config.kind == "sanm" else None
    attention = Attention(inputs, width, config.heads, rate)
    return EncoderBlock(inputs, width, attention, memory, config.hidden, config.dropout)


def _conformer_block(config: EncoderConfig) -> ConformerBlock:
    return ConformerBlock(
        config.width,
        config.heads,
        config.hidden,
        config.taps,
        config.dropout,
        config.attention_dropout,
        epsilon=EPSILON,
        legacy_positions=config.positions == "legacy",
        batch_norm=config.convolution_norm == "frozen_batch",
    )
