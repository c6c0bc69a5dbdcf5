"""The keys of a speech config, which docs/config.md explains, and the configs that the package ships."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from jaxspeech.core.bounds import AS_LIST, NonNegative, Positive, PositiveFloat, Rate, Share
from jaxspeech.core.errors import InputError
from jaxspeech.data.augmentation import AugmentConfig
from jaxspeech.data.columns import ColumnNames
from jaxspeech.io.config_file import WrittenConfig, plain_settings, read_config_file
from jaxspeech.io.files import as_path
from jaxspeech.io.settings import parse_settings
from jaxspeech.text import HIGHEST_ORDER
from jaxspeech.text.casing import Case
from jaxspeech.text.normalizer import Form, Punctuation
from jaxspeech.text.stored_lm import LmWeights
from jaxspeech.training.config import PositiveOrAuto, Settings

SYNTHETIC_DIGITS = "synthetic-digits"
SIZE_KEYS = ("batch_seconds", "batch_tokens", "batch_utterances")
_BATCH_SECONDS = 60.0
_SIZES = [f"data.{key}" for key in SIZE_KEYS]
# Setting a key on the command line clears its rivals from the file, which would silently override it.
_RIVALS = {"train.epochs": ["train.steps"]} | dict.fromkeys(_SIZES, _SIZES)
_Speed = Annotated[float, Field(ge=0.5, le=2)]


def _one_or_several(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError("it should be a data set or a [list] of them; their shares go in data.weights")
    return value[0] if isinstance(value, list) and len(value) == 1 else value


@dataclass(frozen=True)
class DataConfig:
    train: Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_or_several)] = None
    weights: Annotated[tuple[PositiveFloat, ...], AS_LIST] = ()
    valid: str | None = None
    lexicon: str | None = None
    valid_share: Rate = 0.05
    durations: Literal["auto", "audio", "manifest"] = "auto"
    batch_seconds: PositiveFloat | None = None
    batch_tokens: Positive | None = None
    batch_utterances: Positive | None = None
    buckets: Positive = 8
    speeds: Annotated[tuple[_Speed, ...], Field(min_length=1), AS_LIST] = (1.0,)
    max_seconds: PositiveFloat = 40.0
    max_bad_share: Share = 0.01
    workers: PositiveOrAuto = "auto"
    allow_commands: bool = False
    columns: ColumnNames = field(default_factory=ColumnNames)
    audio_root: str | None = None

    @property
    def sets(self) -> tuple[str, ...]:
        return (self.train,) if isinstance(self.train, str) else self.train or ()

    @property
    def names(self) -> str:
        """The training sets' names, joined for messages."""
        return ", ".join(self.sets)

    @property
    def size_keys(self) -> str:
        """The names of the batch-size keys that are set, for messages."""
        return " and ".join(f"data.{key}" for key in SIZE_KEYS if getattr(self, key))

    def with_size(self) -> Self:
        return self if self.size_keys else replace(self, batch_seconds=_BATCH_SECONDS)


@dataclass(frozen=True)
class TokenizerConfig:
    kind: Literal["auto", "characters", "sentencepiece", "chinese", "phonemes"] = "auto"
    size: Positive = 256
    algorithm: Literal["unigram", "bpe"] = "unigram"
    add_tokens: NonNegative = 0
    form: Literal["auto", Form] = "auto"
    case: Literal["auto", Case] = "auto"
    punctuation: Literal["auto", Punctuation] = "auto"
    silence: bool = True
    unknown_words: Literal["map", "skip"] = "map"


@dataclass(frozen=True)
class LmConfig(LmWeights):
    order: Annotated[int, Field(ge=0, le=HIGHEST_ORDER)] = 0


@dataclass(frozen=True)
class _Switch:
    enabled: bool = False


@dataclass(frozen=True)
class Config(Settings):
    """A speech run's config.

    `model` holds `family`, the name of the architecture, and that architecture's own settings. It is a plain
    dict, validated only once the architecture is known.
    """

    data: DataConfig = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: dict[str, Any] = field(default_factory=dict)
    lm: LmConfig = field(default_factory=LmConfig)

    def __post_init__(self) -> None:
        if self.lora.rank and self.init is None:
            raise ValueError("lora.rank needs a model to adapt; add init=MODEL")

    @property
    def pretrains(self) -> bool:
        """Whether the run is self-supervised pretraining, and so needs no transcripts.

        This reads the raw `model` section, because the manifests are read before that section is parsed.
        """
        section = self.model.get("pretraining")
        enabled = section.get("enabled", False) if isinstance(section, dict) else False
        return parse_settings(_Switch, {"enabled": enabled}, "model.pretraining.").enabled


def packaged_configs() -> dict[str, Path]:
    package = Path(__file__).parents[2]
    # A wheel holds them inside the package; a checkout, beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_config(name: str, overrides: Sequence[str] = ()) -> WrittenConfig[Config]:
    path = as_path(name) if name.startswith("gs://") or Path(name).is_file() else packaged_configs().get(name)
    if path is None:
        raise InputError(f"config {name!r} is not a file, nor one of {', '.join(packaged_configs())}")
    written = read_config_file(path, Config)
    for override in overrides:
        written.override(override, _RIVALS)
    return written


def config_with_settings(
    config: str | os.PathLike[str] | Mapping[str, Any], settings: Mapping[str, Any]
) -> WrittenConfig[Config]:
    """Returns a config that Python code names or holds, with `settings` in place of a command's overrides."""
    if isinstance(config, Mapping):
        written = WrittenConfig(Config, plain_settings(config), {})
    elif isinstance(config, str | os.PathLike):
        written = read_config(os.fspath(config))
    else:
        raise InputError(f"config must be a name, a YAML file or a dict, not {type(config).__name__}")
    for key, value in settings.items():
        written.set(key, value, "settings", _RIVALS)
    return written
