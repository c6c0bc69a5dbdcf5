"""A Conformer encoder with a CTC head, trained from scratch."""

from dataclasses import dataclass, field
from typing import Literal

from jaxspeech.core.bounds import Positive, Rate
from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths
from jaxspeech.decode.chunk_searches import CtcChunkSearch
from jaxspeech.models.chunk_streamer import ChunkStreamer
from jaxspeech.models.criterion import Criterion
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.family import Family
from jaxspeech.nn.chunks import Chunks
from jaxspeech.nn.conformer import ConformerBlock
from jaxspeech.nn.encoders import SubsampledEncoder
from jaxspeech.nn.frontend import Frontend
from jaxspeech.nn.subsampling import Subsampling
from jaxspeech.ops.fbank import Fbank
from jaxspeech.ops.masking import SpecAugment


@dataclass(frozen=True)
class ConformerConfig:
    fbank: Fbank = field(default_factory=Fbank)
    cmvn: Literal["global", "utterance"] = "global"
    spec_augment: SpecAugment = field(default_factory=SpecAugment)
    subsampling_channels: Positive = 144
    width: Positive = 144
    layers: Positive = 16
    heads: Positive = 4
    hidden: Positive = 576
    convolution_taps: Positive = 31
    dropout: Rate = 0.1
    layer_drop: Rate = 0.0
    criterion: Criterion = field(default_factory=Criterion)
    streaming: Chunks = field(default_factory=Chunks)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.fbank.bins < 7:
            raise ValueError("subsampling needs fbank.bins of at least 7")
        if self.streaming.enabled and self.cmvn != "global":
            raise ValueError(f"cmvn {self.cmvn} needs the whole utterance; to stream, set cmvn to global")
        if self.streaming.enabled and self.criterion.kind == "mmi":
            raise ValueError("LF-MMI's posteriors need the whole utterance; to stream, use criterion ctc")


class Conformer(CtcModel, SubsampledEncoder):
    def __init__(self, config: ConformerConfig, vocabulary_size: int, blank: int) -> None:
        width, rate, chunks = config.width, config.dropout, config.streaming
        self.frontend = Frontend(config.fbank, config.cmvn, config.spec_augment)
        subsampling = Subsampling(self.frontend.width, config.subsampling_channels, width, factor=4)
        block = ConformerBlock(
            width, config.heads, config.hidden, config.convolution_taps, rate, rate, causal=chunks.enabled
        )
        SubsampledEncoder.__init__(
            self, subsampling, block, config.layers, rate, config.layer_drop, chunks=chunks
        )
        CtcModel.__init__(self, width, vocabulary_size, blank, config.criterion)
        self.sample_rate = config.fbank.sample_rate
        self.frame_seconds = self.factor * self.frontend.frame_seconds

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return self.subsampling.output_lengths(self.frontend.output_lengths(lengths))

    def encode(self, audio: Padded, keys: Keys | None) -> Padded:
        return self.encoder_states(audio, keys).final

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates:
        return self.encode_features(self.frontend(audio, fold(keys, "frontend")), keys)

    def streamer(self) -> Streamer | None:
        search = CtcChunkSearch(self.head, self.blank)
        return ChunkStreamer(self.frontend, self, search) if self.chunks.enabled else None


_EXAMPLE = ConformerConfig(
    cmvn="utterance",
    subsampling_channels=4,
    width=16,
    layers=2,
    heads=2,
    hidden=32,
    convolution_taps=5,
    layer_drop=0.1,
)

FAMILY = Family(
    "conformer",
    "Conformer with CTC, trained from scratch",
    ConformerConfig,
    Conformer,
    (_EXAMPLE,),
    adjustable=(
        "dropout",
        "layer_drop",
        "spec_augment",
        "criterion",
        "streaming.frames",
        "streaming.history",
    ),
    optional_parts=("bigram",),
)
