"""Paraformer's settings, which are the config keys under `model`."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from jaxspeech.core.bounds import NonNegative, NonNegativeFloat, Positive, PositiveFloat, Rate, Share
from jaxspeech.models.encoder_decoder import EncoderDecoderConfig
from jaxspeech.nn.decoder import DecoderConfig
from jaxspeech.nn.encoders import check_memory

_ONE_OR_MORE = BeforeValidator(lambda value: (value,) if isinstance(value, str | int) else value)
_Choices = Annotated[tuple[NonNegative, ...], Field(min_length=1), _ONE_OR_MORE]


@dataclass(frozen=True)
class ParallelDecoderConfig(DecoderConfig):
    kind: Literal["sanm", "san"] = "sanm"
    taps: Positive = 11
    shift: NonNegative = 0
    layers_without_attention: NonNegative = 0

    def __post_init__(self) -> None:
        check_memory(self.taps, self.shift)


@dataclass(frozen=True)
class PredictorConfig:
    kind: Literal["v1", "v2"] = "v2"
    scale: Share = 1.0
    threshold: Rate = 0.0
    tail: Rate = 0.45
    dropout: Rate = 0.1
    predicts_end: bool = True


@dataclass(frozen=True)
class StreamingConfig:
    """The settings of a streaming Paraformer's windows.

    A window has `frames` new encoder frames, with `behind` frames of left context and `ahead` of right. The
    two histories are how many earlier windows the encoder and the decoder attend to.

    The tuples are parallel lists of alternatives, in which a single value applies to all. Training draws one
    index for each batch, and decoding uses index 0.
    """

    enabled: bool = False
    frames: _Choices = (10, 8)
    ahead: _Choices = (5, 4)
    behind: _Choices = (0,)
    encoder_history: _Choices = (4,)
    decoder_history: _Choices = (1,)

    def __post_init__(self) -> None:
        if 0 in self.frames:
            raise ValueError("frames must be 1 or more")
        if len({len(each) for each in self.lists} - {1}) > 1:
            raise ValueError("its lists must have one length, or hold a single value")

    @property
    def lists(self) -> tuple[tuple[int, ...], ...]:
        return self.frames, self.ahead, self.behind, self.encoder_history, self.decoder_history


@dataclass(frozen=True)
class TimestampsConfig:
    enabled: bool = False
    upsampling: Positive = 3
    recurrent: bool = True
    reads_predictor: bool = False
    scale: Share = 0.25
    threshold: Rate = 0.01
    level: Share = 1.0
    lead: Annotated[float, Field(allow_inf_nan=False)] = 1.5
    longest: PositiveFloat = 12.0


@dataclass(frozen=True)
class HotwordsConfig:
    enabled: bool = False
    scale: NonNegativeFloat = 1.0
    bonus: NonNegativeFloat = 0.0
    shortest: Positive = 2
    longest: Positive = 8
    rate: Share = 0.75
    double_rate: Share = 0.1
    distractors: NonNegative = 8
    guidance_weight: NonNegativeFloat = 0.0
    spelling_weight: NonNegativeFloat = 0.0

    def __post_init__(self) -> None:
        if self.shortest > self.longest:
            raise ValueError(f"shortest {self.shortest} is over longest {self.longest}")


@dataclass(frozen=True)
class SeacoDecoderConfig(ParallelDecoderConfig):
    kind: Literal["sanm"] = "sanm"
    hidden: Positive = 1024
    taps: Positive = 21


@dataclass(frozen=True)
class SeacoConfig:
    """The settings of SeACo's hotword branch. Its training lists are drawn as `HotwordsConfig` says.

    With a `decoder_weight`, the loss is FunASR's: the branch's term, plus the decoder's at that weight.
    Without one, the branch's term is added to all of Paraformer's own.
    """

    enabled: bool = False
    decoder: SeacoDecoderConfig = field(default_factory=SeacoDecoderConfig)
    no_bias_token: NonNegative | None = None
    shortlist: Positive = 50
    label_smoothing: Rate = 0.1
    length_normalized_loss: bool = True
    decoder_weight: NonNegativeFloat | None = None


@dataclass(frozen=True)
class TeacherConfig:
    name: str | None = None
    width: Positive = 768
    layer: NonNegative = 3
    weight: NonNegativeFloat = 2.0


@dataclass(frozen=True)
class ParaformerConfig(EncoderDecoderConfig):
    predictor: PredictorConfig = field(default_factory=PredictorConfig)
    decoder: ParallelDecoderConfig = field(default_factory=ParallelDecoderConfig)
    length_weight: NonNegativeFloat = 1.0
    sampling_ratio: Share = 0.4
    streaming: StreamingConfig = field(default_factory=StreamingConfig)
    timestamps: TimestampsConfig = field(default_factory=TimestampsConfig)
    hotwords: HotwordsConfig = field(default_factory=HotwordsConfig)
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    seaco: SeacoConfig = field(default_factory=SeacoConfig)

    def for_new_vocabulary(self) -> Self:
        return replace(super().for_new_vocabulary(), seaco=replace(self.seaco, no_bias_token=None))

    def __post_init__(self) -> None:
        encoder, decoder = self.encoder, self.decoder
        self.check(decoder.heads)
        if (self.hotwords.enabled or self.seaco.enabled) and decoder.kind != "sanm":
            raise ValueError("hotwords need decoder.kind=sanm")
        if self.seaco.enabled and self.hotwords.enabled:
            raise ValueError("hotwords.enabled and seaco.enabled are two ways to take hotwords; choose one")
        if self.seaco.enabled and (self.hotwords.guidance_weight or self.hotwords.spelling_weight):
            raise ValueError("hotwords.guidance_weight and hotwords.spelling_weight are not for SeACo")
        if self.seaco.enabled and encoder.width % (heads := self.seaco.decoder.heads):
            raise ValueError(
                f"encoder.width {encoder.width} is not a multiple of seaco.decoder.heads {heads}"
            )
        if self.teacher.name and self.teacher.layer >= decoder.layers:
            raise ValueError(
                f"teacher.layer counts from 0, so it must be under decoder.layers {decoder.layers}"
            )
        for_streaming = {
            "encoder.kind=sanm": encoder.kind == "sanm",
            "encoder.shift=0": encoder.shift == 0,
            "encoder.taps of 3 or more": encoder.taps >= 3,
            "hotwords.bonus=0": self.hotwords.bonus == 0,
            "seaco.enabled=false": not self.seaco.enabled,
            "cmvn=global": self.cmvn == "global",
            "decoder.kind=sanm": decoder.kind == "sanm",
            f"decoder.shift={decoder.taps // 2}": decoder.shift == decoder.taps // 2,
            "decoder.layers_without_attention=0": decoder.layers_without_attention == 0,
        }
        if self.streaming.enabled and (unmet := [need for need, met in for_streaming.items() if not met]):
            raise ValueError(f"streaming needs {' and '.join(unmet)}")
