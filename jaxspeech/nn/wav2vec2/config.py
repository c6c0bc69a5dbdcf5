"""The settings of a wav2vec2 encoder. The defaults are those of wav2vec2-base."""

from dataclasses import dataclass
from typing import Literal

from jaxspeech.core.bounds import NonNegative, Positive, PositiveFloat, Rate, Share


@dataclass(frozen=True)
class Wav2Vec2EncoderConfig:
    sample_rate: Positive = 16000
    normalize_audio: bool = True
    feature_channels: tuple[Positive, ...] = (512,) * 7
    feature_taps: tuple[Positive, ...] = (10, 3, 3, 3, 3, 2, 2)
    feature_strides: tuple[Positive, ...] = (5, 2, 2, 2, 2, 2, 2)
    feature_bias: bool = False
    feature_norm: Literal["group", "layer"] = "group"
    norm_first: bool = False
    norm_epsilon: PositiveFloat = 1e-5
    width: Positive = 768
    layers: Positive = 12
    heads: Positive = 12
    hidden: Positive = 3072
    position_taps: Positive = 128
    position_groups: Positive = 16
    projection_dropout: Rate = 0.0
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    activation_dropout: Rate = 0.1
    layer_drop: Rate = 0.1
    channel_mask_share: Share = 0.0
    channel_mask_span: Positive = 10
    variant: Literal["wav2vec2", "hubert", "wavlm"] = "wav2vec2"
    projection_norm: bool = True
    position_batch_norm: bool = False
    relative_buckets: Positive = 320
    relative_distance: Positive = 800
    adapter_width: NonNegative = 0

    def __post_init__(self) -> None:
        if not 0 < len(self.feature_channels) == len(self.feature_taps) == len(self.feature_strides):
            raise ValueError("feature_channels, feature_taps and feature_strides need one entry a layer")
        if self.width % self.heads or self.width % self.position_groups:
            raise ValueError(f"width {self.width} is not a multiple of both heads and position_groups")
        if self.variant != "hubert" and (self.position_batch_norm or not self.projection_norm):
            raise ValueError("only the variant hubert can change projection_norm or position_batch_norm")
        if not 0 < self.relative_buckets // 4 < self.relative_distance:
            raise ValueError("relative_buckets must be at least 4, and under 4 times relative_distance")
        if self.adapter_width and (self.variant == "wavlm" or not self.norm_first):
            raise ValueError("adapter_width needs norm_first, and a variant other than wavlm")
