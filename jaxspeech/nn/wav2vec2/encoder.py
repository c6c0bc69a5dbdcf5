"""wav2vec2's encoder (Baevski et al., 2020), in its base and large forms, and as HuBERT, WavLM and MMS."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable, parameter
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.nn.attention import SelfAttention
from jaxspeech.nn.layers import FeedForward, LayerNorm, Linear, gelu
from jaxspeech.nn.stack import run_stacked, stacked
from jaxspeech.nn.wav2vec2.config import Wav2Vec2EncoderConfig
from jaxspeech.nn.wav2vec2.feature_encoder import FeatureEncoder
from jaxspeech.nn.wav2vec2.gated_attention import GatedAttention
from jaxspeech.nn.wav2vec2.positions import BatchNormedPositionConvolution, PositionConvolution
from jaxspeech.ops.attention.buckets import scores_by_distance
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.masking import random_spans


class LanguageAdapter(nnx.Module):
    """MMS's bottleneck after each block (Pratap et al., 2023). A new one adds nothing until it is trained."""

    def __init__(self, width: int, bottleneck: int) -> None:
        self.norm = LayerNorm(width)
        self.reduce = Linear(width, bottleneck)
        self.restore = Linear(bottleneck, width)
        self.restore.kernel = parameter(bottleneck, width)

    def __call__(self, inputs: Float32[Array, "batch time width"]) -> Float32[Array, "batch time width"]:
        return self.restore(jax.nn.relu(self.reduce(self.norm(inputs))))


class Wav2Vec2Block(Stackable):
    def __init__(self, config: Wav2Vec2EncoderConfig) -> None:
        attention = GatedAttention if config.variant == "wavlm" else SelfAttention
        self.attention = attention(config.width, config.heads, config.attention_dropout)
        self.attention_norm = LayerNorm(config.width, config.norm_epsilon)
        self.feed_forward = FeedForward(config.width, config.hidden, gelu, config.activation_dropout)
        self.feed_forward_norm = LayerNorm(config.width, config.norm_epsilon)
        self.adapter = LanguageAdapter(config.width, config.adapter_width) if config.adapter_width else None
        self.norm_first = config.norm_first
        self.dropout_rate = config.dropout

    def __call__(self, inputs: Padded, keys: Keys | None, by_distance: Array | None = None) -> Padded:
        def attend(values: Array) -> Array:
            frames, own_keys = inputs.with_values(values), fold(keys, "attention")
            if isinstance(self.attention, GatedAttention) and by_distance is not None:
                attended = self.attention.with_positions(frames, own_keys, by_distance)
            else:
                attended = self.attention(frames, own_keys)
            return dropout(attended, self.dropout_rate, fold(keys, "after attention"))

        def feed(values: Array) -> Array:
            fed = self.feed_forward(values, fold(keys, "feed forward"))
            return dropout(fed, self.dropout_rate, fold(keys, "after feed forward"))

        stream = inputs.values
        for branch, norm in ((attend, self.attention_norm), (feed, self.feed_forward_norm)):
            stream = stream + branch(norm(stream)) if self.norm_first else norm(stream + branch(stream))
        return inputs.with_values(stream if self.adapter is None else stream + self.adapter(stream))


class Wav2Vec2Encoder(nnx.Module):
    """The wav2vec2 encoder. Models inherit from it, so that the encoder's parameter names have no prefix."""

    def build_encoder(self, config: Wav2Vec2EncoderConfig) -> None:
        self.encoder_config = config
        self.feature_encoder = FeatureEncoder(config)
        channels = config.feature_channels[-1]
        self.feature_norm = LayerNorm(channels, config.norm_epsilon) if config.projection_norm else None
        self.projection = Linear(channels, config.width)
        self.mask_vector = parameter(config.width, deviation=0.02)
        position = BatchNormedPositionConvolution if config.position_batch_norm else PositionConvolution
        self.position = position(config.width, config.position_taps, config.position_groups)
        is_gated = config.variant == "wavlm"
        self.relative_bias = (
            parameter(config.relative_buckets, config.heads, deviation=0.02) if is_gated else None
        )
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.blocks = stacked(Wav2Vec2Block(config), config.layers)
        self.sample_rate = config.sample_rate
        self.frame_seconds = self.feature_encoder.hop / config.sample_rate

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return self.feature_encoder.output_lengths(lengths)

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates:
        return self.context(self.features(audio), None, keys)

    def features(self, audio: Padded) -> Padded:
        audio = audio.with_values(audio.filled().astype(jnp.float32))
        frames = self.feature_encoder(_standardized(audio) if self.encoder_config.normalize_audio else audio)
        return frames if self.feature_norm is None else frames.with_values(self.feature_norm(frames.values))

    def context(self, features: Padded, hidden: Mask | None, keys: Keys | None) -> EncoderStates:
        """Runs the Transformer on `features`. Frames where `hidden` is true get the learnt mask embedding."""
        config, padded = self.encoder_config, features.with_values
        stream = self.projection(features.values)
        stream = dropout(stream, config.projection_dropout, fold(keys, "projection"))
        if hidden is not None:
            stream = jnp.where(hidden[:, :, None], self.mask_vector[...], stream)
        if (channel_keys := fold(keys, "channel mask")) and config.channel_mask_share:
            widths = jnp.full_like(features.lengths, config.width)
            channels = random_spans(
                channel_keys, config.channel_mask_share, config.channel_mask_span, widths, config.width
            )
            stream = jnp.where(channels[:, None, :], 0.0, stream)
        stream += self.position(padded(stream))
        stream = stream if config.norm_first else self.norm(stream)
        stream = dropout(stream, config.dropout, fold(keys, "input"))
        by_distance = None
        if self.relative_bias is not None:
            by_distance = scores_by_distance(
                self.relative_bias[...], config.relative_distance, stream.shape[1]
            )
        states = run_stacked(
            self.blocks, padded(stream), fold(keys, "blocks"), config.layer_drop, by_distance
        )
        return states.with_final(self.norm) if config.norm_first else states


def _standardized(audio: Padded) -> Padded:
    centred = audio.values - audio.mean()
    return audio.with_values(centred * jax.lax.rsqrt(audio.with_values(centred**2).mean() + 1e-7))
