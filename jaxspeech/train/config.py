"""The keys of a training config. docs/config.md explains each."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from jaxspeech.core.settings import NonNegative, NonNegativeFloat, Positive, PositiveFloat, Rate, Share
from jaxspeech.text.kneser_ney import HIGHEST_ORDER
from jaxspeech.text.normalizer import Case, Form, Punctuation
from jaxspeech.text.stored_lm import LmWeights

SYNTHETIC_DIGITS = "synthetic-digits"
SIZE_KEYS = ("batch_seconds", "batch_tokens", "batch_utterances")
_BATCH_SECONDS = 60.0

# A list of one may be written without brackets, and an empty one as nothing.
_LIST = BeforeValidator(lambda value: () if value is None else (value,) if isinstance(value, str) else value)


def _either(forms: str) -> WrapValidator:
    """One message for a key with two forms, in place of one for each."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            raise ValueError(f"{value!r} is not {forms}") from error

    return WrapValidator(validate)


Interval = Annotated[
    Positive | Annotated[str, Field(pattern=r"^([1-9][0-9]* ?)?epochs?$")],
    _either("a number of steps, or of epochs as in 2epochs"),
]


def epochs_in(interval: str) -> int:
    return int(re.sub(r"\D", "", interval) or 1)


@dataclass(frozen=True)
class DataConfig:
    train: str | None = None
    valid: str | None = None
    lexicon: str | None = None
    valid_share: Rate = 0.05
    durations: Literal["auto", "audio", "manifest"] = "auto"
    batch_seconds: PositiveFloat | None = None
    batch_tokens: Positive | None = None
    batch_utterances: Positive | None = None
    buckets: Positive = 8
    speeds: Annotated[tuple[Annotated[float, Field(ge=0.5, le=2)], ...], Field(min_length=1), _LIST] = (1.0,)
    max_seconds: PositiveFloat = 40.0
    max_bad_share: Share = 0.01
    workers: Positive = 2

    @property
    def size_keys(self) -> str:
        """The keys that limit a batch, for messages."""
        return " and ".join(f"data.{key}" for key in SIZE_KEYS if getattr(self, key))

    def with_size(self) -> Self:
        return self if self.size_keys else replace(self, batch_seconds=_BATCH_SECONDS)


@dataclass(frozen=True)
class TokenizerConfig:
    kind: Literal["auto", "characters", "sentencepiece", "chinese"] = "auto"
    size: Positive = 256
    algorithm: Literal["unigram", "bpe"] = "unigram"
    form: Literal["auto", Form] = "auto"
    case: Literal["auto", Case] = "auto"
    punctuation: Literal["auto", Punctuation] = "auto"
    silence: bool = True
    unknown_words: Literal["map", "skip"] = "map"


@dataclass(frozen=True)
class LmConfig(LmWeights):
    order: Annotated[int, Field(ge=0, le=HIGHEST_ORDER)] = 0


@dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["cosine", "linear", "constant", "inverse_sqrt", "tri_stage"] = "cosine"
    warmup_share: Rate = 0.1
    warmup_steps: NonNegative | None = None
    weight_decay: NonNegativeFloat = 0.01
    beta1: Rate = 0.9
    beta2: Rate = 0.98
    epsilon: PositiveFloat = 1e-8
    clip_norm: PositiveFloat | None = 5.0
    clip_value: PositiveFloat | None = None


@dataclass(frozen=True)
class LoopConfig:
    steps: Positive | None = None
    epochs: Positive = 10
    accumulate: Annotated[Positive | Literal["auto"], _either("a number from 1 up, or auto")] = 1
    memory_gb: PositiveFloat | None = None
    sharding: Literal["data", "fsdp"] = "data"
    rematerialize: bool = False
    freeze: Annotated[tuple[str, ...], _LIST] = ()
    log_every: Positive = 50
    validate_every: Interval = 1000
    save_every: Interval = 1000
    keep_best: NonNegative = 3
    patience: Positive | None = None
    max_skipped: Positive = 50


@dataclass(frozen=True)
class Config:
    """`model` holds `family` and that family's own keys, which are checked once the family is known."""

    output: str = "runs/run"
    init: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: str = "auto"
    data: DataConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: dict[str, Any] = field(default_factory=dict)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: LoopConfig = field(default_factory=LoopConfig)
    lm: LmConfig = field(default_factory=LmConfig)
