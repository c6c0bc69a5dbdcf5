"""The settings of a Whisper model, which docs/config.md explains. The defaults are whisper-tiny's sizes."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from jaxspeech.core.bounds import NonNegative, NonNegativeFloat, Positive, Rate, Share
from jaxspeech.core.errors import InputError
from jaxspeech.decode.whisper.controls import Task
from jaxspeech.io.limits import LARGEST_SIZE
from jaxspeech.ops.masking import SpecAugment
from jaxspeech.text.languages import DETECT, LANGUAGES, language_code

_FRAMES_A_SECOND = 50


def _code(name: str) -> str:
    try:
        return name if name == DETECT else language_code(name)
    except InputError as error:
        raise ValueError(str(error)) from error


@dataclass(frozen=True)
class StackConfig:
    layers: Positive = 4
    heads: Positive = 6
    hidden: Positive = 1536


@dataclass(frozen=True)
class TokensConfig:
    positions: Annotated[int, Field(ge=16, le=LARGEST_SIZE)] = 448
    languages: Annotated[int, Field(ge=1, le=len(LANGUAGES))] = 99
    multilingual: bool = True
    suppressed: tuple[NonNegative, ...] = ()
    suppressed_first: tuple[NonNegative, ...] = ()


@dataclass(frozen=True)
class WindowsConfig:
    """The shares of training windows that hold several rows, that have times or a prompt, or no speech."""

    joined: Share = 0.5
    timed: Share = 0.3
    prompted: Share = 0.2
    silent: Rate = 0.03


@dataclass(frozen=True)
class SearchConfig:
    find_speech: bool = True
    temperatures: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0, 0.2, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class WhisperConfig:
    sample_rate: Literal[16000] = 16000
    bins: Positive = 80
    frames: Positive = 1500
    window_seconds: Annotated[float, Field(ge=1)] | None = None
    width: Positive = 384
    encoder: StackConfig = field(default_factory=StackConfig)
    decoder: StackConfig = field(default_factory=StackConfig)
    tokens: TokensConfig = field(default_factory=TokensConfig)
    alignment_heads: tuple[tuple[NonNegative, NonNegative], ...] = ()
    language: Annotated[str, AfterValidator(_code)] = DETECT
    task: Task = "transcribe"
    dropout: Rate = 0.0
    label_smoothing: Rate = 0.0
    spec_augment: SpecAugment = field(default_factory=lambda: SpecAugment(frequency_masks=0, time_masks=0))
    windows: WindowsConfig = field(default_factory=WindowsConfig)
    search: SearchConfig = field(default_factory=SearchConfig)

    @property
    def window_frames(self) -> int:
        """How many of the encoder's `frames` are used."""
        return round(self.window_seconds * _FRAMES_A_SECOND) if self.window_seconds else self.frames

    @property
    def timing_heads(self) -> Sequence[tuple[int, int]]:
        """The `alignment_heads`, or else every head in the second half of the decoder's layers."""
        layers, heads = self.decoder.layers, self.decoder.heads
        return self.alignment_heads or list(itertools.product(range(layers // 2, layers), range(heads)))

    def language_of_row(self, named: str | None) -> str:
        """Returns the language that a data set's row names, or else `language`, if that is set, to borrow."""
        if named is None or named == DETECT:
            return self.language
        with suppress(InputError):
            if language_code(named) in LANGUAGES[: self.tokens.languages]:
                return named
        return named if self.language == DETECT else self.language

    def __post_init__(self) -> None:
        if (self.window_seconds or 0) > (longest := self.frames / _FRAMES_A_SECOND):
            raise ValueError(
                f"window_seconds is {self.window_seconds:g}, but the model hears at most {longest:g}"
            )
        if self.width % self.encoder.heads or self.width % self.decoder.heads:
            raise ValueError(f"a width of {self.width} cannot be shared evenly among the heads")
        for layer, head in self.alignment_heads:
            if layer >= self.decoder.layers or head >= self.decoder.heads:
                raise ValueError(
                    f"alignment_heads names head {head} of layer {layer}, which the decoder lacks"
                )
        if not self.tokens.multilingual and self.task == "translate":
            raise ValueError("a model that knows only English cannot translate")
