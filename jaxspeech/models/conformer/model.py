"""Conformer with CTC."""

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths
from jaxspeech.models.conformer.config import ConformerConfig
from jaxspeech.models.ctc import CtcModel
from jaxspeech.nn.attention import RelativeSelfAttention
from jaxspeech.nn.conformer import ConformerBlock, ConvolutionModule, Subsampling
from jaxspeech.nn.frontend import Frontend
from jaxspeech.nn.stack import run_stacked, stacked
from jaxspeech.ops.dropout import dropout


class Conformer(CtcModel):
    def __init__(self, config: ConformerConfig, vocabulary_size: int, blank: int) -> None:
        super().__init__(config.width, vocabulary_size, blank, config.criterion)
        self.config = config
        self.sample_rate = config.fbank.sample_rate
        self.frame_seconds = Subsampling.factor * config.fbank.hop / self.sample_rate
        self.frontend = Frontend(config.fbank, config.cmvn, config.spec_augment)
        self.subsampling = Subsampling(config.fbank.bins, config.subsampling_channels, config.width)
        attention = RelativeSelfAttention(config.width, config.heads, config.dropout)
        convolution = ConvolutionModule(config.width, config.convolution_taps)
        block = ConformerBlock(config.width, attention, convolution, config.hidden, config.dropout)
        self.blocks = stacked(block, config.layers)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return self.subsampling.output_lengths(self.config.fbank.output_lengths(lengths))

    def encode(self, audio: Padded, keys: Keys | None) -> Padded:
        frames = self.subsampling(self.frontend(audio, fold(keys, "frontend")))
        scaled = dropout(frames.values * self.config.width**0.5, self.config.dropout, fold(keys, "input"))
        return run_stacked(
            self.blocks, frames.with_values(scaled), fold(keys, "blocks"), self.config.layer_drop
        )
