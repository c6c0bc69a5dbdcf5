"""wav2vec2 with a CTC head, and the family's settings, whose defaults are those of wav2vec2-base."""

import re
from dataclasses import dataclass, field

from jaxspeech.core.bounds import NonNegativeFloat, Positive, PositiveFloat, Rate, Share
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.models.criterion import Criterion
from jaxspeech.models.ctc import CtcModel
from jaxspeech.nn.wav2vec2.config import Wav2Vec2EncoderConfig
from jaxspeech.nn.wav2vec2.encoder import Wav2Vec2Encoder
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.masking import random_spans


@dataclass(frozen=True)
class Pretraining:
    enabled: bool = False
    mask_share: Share = 0.65
    mask_span: Positive = 10
    negatives: Positive = 100
    groups: Positive = 2
    entries: Positive = 320
    code_width: Positive = 256
    final_width: Positive = 256
    feature_dropout: Rate = 0.0
    contrast_temperature: PositiveFloat = 0.1
    diversity_weight: NonNegativeFloat = 0.1
    gumbel_start: PositiveFloat = 2.0
    gumbel_end: PositiveFloat = 0.5
    gumbel_decay: Share = 0.999995

    def __post_init__(self) -> None:
        if self.code_width % self.groups:
            raise ValueError(f"code_width {self.code_width} is not a multiple of groups")


@dataclass(frozen=True)
class Wav2Vec2Config(Wav2Vec2EncoderConfig):
    final_dropout: Rate = 0.1
    time_mask_share: Share = 0.05
    time_mask_span: Positive = 10
    criterion: Criterion = field(default_factory=Criterion)
    pretraining: Pretraining = field(default_factory=Pretraining)
    language: str | None = None
    base_language: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_language and not self.language:
            raise ValueError("base_language needs language, which names the new one")
        if self.language and not self.adapter_width:
            raise ValueError("language is for a model with adapters, such as MMS")
        for language in (self.language, self.base_language):  # Each is part of a file's name.
            if language is not None and not (
                language.isprintable() and re.fullmatch(r"[^/\\]{1,99}", language)
            ):
                raise ValueError(f"{language!r} is not a language's code, such as fra")


class Wav2Vec2(Wav2Vec2Encoder, CtcModel):
    def __init__(self, config: Wav2Vec2Config, vocabulary_size: int, blank: int) -> None:
        super().__init__(config.width, vocabulary_size, blank, config.criterion)
        self.config = config
        self.build_encoder(config)

    def encode(self, audio: Padded, keys: Keys | None) -> Padded:
        config, features, hidden = self.config, self.features(audio), None
        if (time_keys := fold(keys, "time mask")) and config.time_mask_share:
            time = features.values.shape[1]
            hidden = random_spans(
                time_keys, config.time_mask_share, config.time_mask_span, features.lengths, time
            )
        context = self.context(features, hidden, keys).final
        return context.with_values(dropout(context.values, config.final_dropout, fold(keys, "final")))
