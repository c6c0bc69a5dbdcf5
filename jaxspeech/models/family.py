"""The types that tell the model zoo how to build and load a family of models, such as wav2vec2."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jaxspeech.core.model import Model
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.text.tokenizer import Tokenizer

# For a model from the Hub, this downloads the first of some files that its repository has.
Fetch: TypeAlias = Callable[[Sequence[str]], None]


class Languages(NamedTuple):
    """The language that a model's adapter layers are for, and the one whose released weights they began as.

    Both are None if the model was loaded without choosing a language.
    """

    own: str | None
    base: str | None


@dataclass(frozen=True)
class Imported:
    """A model's config, tokeniser and weights, as loaded from disk.

    `absent` names the model's optional parameters that the checkpoint lacks. `longest_seconds` is the length
    of the longest training clip, if known.
    """

    config: Any
    tokenizer: Tokenizer | None
    parameters: dict[str, Any]
    absent: tuple[str, ...] = ()
    lm: StoredLm | None = None
    adapter: Adapter | None = None
    longest_seconds: float | None = None


@dataclass(frozen=True)
class Described:
    """A model's settings, known before its weights are read. Calling `read` loads the whole model.

    `tokens` is the size of the vocabulary, or 0 if only the weights can tell. `has_vocabulary` is false for a
    model such as a pretrained encoder, which must be fine-tuned before it can transcribe. `in_language`
    is for a folder with weights for each language, as MMS has, and describes the model for one of them.
    """

    config: Any
    tokens: int
    read: Callable[[], Imported]
    has_vocabulary: bool = True
    in_language: Callable[[str, Fetch], "Described"] | None = None


@dataclass(frozen=True)
class Family:
    """A model architecture, such as wav2vec2, and how to build, load and fine-tune its models.

    `model(config, vocabulary size, blank id)` builds a model. `examples` are tiny configs for the tests.

    For fine-tuning, `adjustable` has glob patterns for the settings that may differ from the checkpoint's,
    such as dropout, and `optional_parts` names the submodules that may be added or removed.
    `for_new_vocabulary` returns a config without the settings tied to the old vocabulary, and
    `for_fine_tuning` returns one with pretraining switched off.

    `describe_folder` reads the settings of a model saved by another toolkit, or returns None if the model is
    not of this family. `peft_names` maps each module that peft can adapt to its name in transformers, with
    `{}` for the layer number. If the names depend on the config, it is a function of that.

    `languages` is for a family whose weights can be chosen by language. It returns a config's languages, or
    None if that model has no such weights.
    """

    name: str
    summary: str
    config: type[Any]
    model: Callable[[Any, int, int], Model]
    examples: tuple[Any, ...]
    adjustable: tuple[str, ...] = ()
    optional_parts: tuple[str, ...] = ()
    for_new_vocabulary: Callable[[Any], Any] = lambda config: config
    describe_folder: Callable[[Path], Described | None] = lambda folder: None
    for_fine_tuning: Callable[[Any], Any] = lambda config: config
    peft_names: Mapping[str, str] | Callable[[Any], Mapping[str, str]] | None = None
    languages: Callable[[Any], Languages | None] | None = None

    def languages_of(self, config: Any) -> Languages:
        return (self.languages(config) if self.languages else None) or Languages(None, None)

    def pretrains(self, config: Any) -> bool:
        return bool(self.for_fine_tuning(config) != config)
