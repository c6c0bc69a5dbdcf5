"""The transducer family's settings, whose defaults are those of Parakeet TDT 0.6B."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from jaxspeech.core.bounds import AS_LIST, NonNegative, NonNegativeFloat, Positive, Rate
from jaxspeech.nn.chunks import Chunks
from jaxspeech.nn.frontend import Cmvn
from jaxspeech.nn.subsampling import Factor
from jaxspeech.ops.masking import SpecAugment
from jaxspeech.ops.mel import MelSpectrogram
from jaxspeech.ops.transducer.exact import check_durations

# Each unit of these sizes adds code to the compiled program, or a slot to every frame.
_Few = Annotated[int, Field(ge=1, le=64)]
_Duration = Annotated[int, Field(ge=0, le=64)]


def _as_number(value: object) -> object:
    """Configs give numbers as text, which pydantic converts for an `int` but not for a `Literal`."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


@dataclass(frozen=True)
class FastConformerConfig:
    subsampling: Annotated[Factor, BeforeValidator(_as_number)] = 8
    subsampling_channels: Positive = 256
    scale_input: bool = True
    width: Positive = 1024
    layers: Positive = 24
    heads: Positive = 8
    hidden: Positive = 4096
    taps: Positive = 9
    bias: bool = True
    convolution_bias: bool = True
    convolution_norm: Literal["layer", "frozen_batch"] = "layer"
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    layer_drop: Rate = 0.0
    separable: bool = True

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")


@dataclass(frozen=True)
class PredictorConfig:
    """An LSTM of `layers` layers, or a stateless network that sees only the last `taps` labels."""

    kind: Literal["lstm", "stateless"] = "lstm"
    width: Positive = 640
    layers: _Few = 2
    taps: _Few = 2
    dropout: Rate = 0.1


@dataclass(frozen=True)
class JointConfig:
    width: Positive = 640


@dataclass(frozen=True)
class TdtConfig:
    durations: Annotated[tuple[_Duration, ...], AS_LIST] = (0, 1, 2, 3, 4)
    sigma: NonNegativeFloat = 0.02

    def __post_init__(self) -> None:
        check_durations(self.durations)


@dataclass(frozen=True)
class PruningConfig:
    enabled: bool = False
    band: _Few = 5
    warmup_steps: NonNegative = 2000

    def __post_init__(self) -> None:
        if self.band < 2:
            raise ValueError("a band needs 2 positions to write a label")


@dataclass(frozen=True)
class SearchConfig:
    labels_per_frame: _Few = 10


@dataclass(frozen=True)
class TransducerConfig:
    fbank: MelSpectrogram = field(default_factory=MelSpectrogram)
    cmvn: Cmvn = "standard"
    spec_augment: SpecAugment = field(default_factory=SpecAugment)
    encoder: FastConformerConfig = field(default_factory=FastConformerConfig)
    streaming: Chunks = field(default_factory=Chunks)
    head: Literal["tdt", "rnnt", "ctc"] = "tdt"
    predictor: PredictorConfig = field(default_factory=PredictorConfig)
    joint: JointConfig = field(default_factory=JointConfig)
    tdt: TdtConfig = field(default_factory=TdtConfig)
    pruning: PruningConfig = field(default_factory=PruningConfig)
    ctc_weight: Rate = 0.0
    search: SearchConfig = field(default_factory=SearchConfig)

    def __post_init__(self) -> None:
        if not self.encoder.separable and self.fbank.bins < (fewest := 2 * self.encoder.subsampling - 1):
            raise ValueError(f"this subsampling needs fbank.bins of at least {fewest}")
        if self.pruning.enabled and self.head != "rnnt":
            raise ValueError(f"pruning is for head rnnt, not {self.head}")
        if self.ctc_weight and self.head == "ctc":
            raise ValueError("ctc_weight adds a CTC loss to a transducer's; with head ctc, leave it at 0")
        if self.streaming.enabled and self.cmvn not in ("global", "none"):
            raise ValueError(f"cmvn {self.cmvn} needs the whole utterance; to stream, set cmvn to global")
