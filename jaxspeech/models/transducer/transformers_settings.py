"""The settings of transformers' Parakeet and Nemotron models, under its names and with its defaults.

A `Literal` of one value is a setting that jaxspeech cannot vary.
"""

from dataclasses import dataclass, field
from typing import Literal

from jaxspeech.core.bounds import NonNegative, Positive, Rate, Share
from jaxspeech.nn.subsampling import Factor
from jaxspeech.ops.mel import MelSpectrogram

NEMOTRON = "nemotron_asr_streaming"
# This maps the fields of `FastConformerConfig` to those of `Encoder`.
ENCODER_NAMES = {
    "subsampling": "subsampling_factor",
    "subsampling_channels": "subsampling_conv_channels",
    "scale_input": "scale_input",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "taps": "conv_kernel_size",
    "bias": "attention_bias",
    "convolution_bias": "convolution_bias",
    "dropout": "dropout",
    "attention_dropout": "attention_dropout",
    "layer_drop": "layerdrop",
}


@dataclass(frozen=True)
class FeatureExtractor:
    feature_size: Positive = 80
    sampling_rate: Positive = 16000
    win_length: Positive = 400
    hop_length: Positive = 160
    n_fft: Positive = 512
    preemphasis: Share | None = 0.97

    def __post_init__(self) -> None:
        if self.n_fft != (points := self.fbank().points):
            raise ValueError(f"n_fft is {self.n_fft}, but only {points} is supported for this window")

    def fbank(self) -> MelSpectrogram:
        rate = self.sampling_rate
        window, hop = 1000 * self.win_length / rate, 1000 * self.hop_length / rate
        return MelSpectrogram(rate, self.feature_size, window, hop, self.preemphasis or 0.0)


@dataclass(frozen=True)
class Encoder:
    num_mel_bins: Positive = 80
    subsampling_factor: Factor = 8
    subsampling_conv_channels: Positive = 256
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    subsampler_hidden_act: Literal["relu"] = "relu"
    scale_input: bool = True
    hidden_size: Positive = 1024
    num_hidden_layers: Positive = 24
    num_attention_heads: Positive = 8
    intermediate_size: Positive = 4096
    hidden_act: Literal["silu", "swish"] = "silu"
    conv_kernel_size: Positive = 9
    attention_bias: bool = True
    convolution_bias: bool = True
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    layerdrop: Rate = 0.1
    # Only Nemotron reads these.
    sliding_window: int = 71
    default_num_lookahead_tokens: NonNegative = 13


@dataclass(frozen=True)
class Network:
    vocab_size: Positive
    encoder_config: Encoder = field(default_factory=Encoder)
    decoder_hidden_size: Positive = 640
    num_decoder_layers: Positive = 2
    hidden_act: Literal["relu"] = "relu"
    max_symbols_per_step: Positive = 10
    durations: tuple[NonNegative, ...] = (0, 1, 2, 3, 4)
    blank_token_id: NonNegative = 8192
    pad_token_id: NonNegative | None = 1024


@dataclass(frozen=True)
class Processor:
    """Nemotron's processor, whose lookahead overrides the model's own."""

    supported_num_lookahead_tokens: tuple[NonNegative, ...] | None = None
    default_num_lookahead_tokens: NonNegative | None = None
