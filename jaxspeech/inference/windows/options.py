"""Checks a user's decoding options for a Whisper model."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

from jaxspeech.core.errors import InputError
from jaxspeech.decode.whisper.controls import Controls, Task
from jaxspeech.decode.whisper.search import beam_width
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.models.whisper.config import WhisperConfig
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WindowOptions:
    """The options that only Whisper takes, as the user gave them. None leaves the choice to the model."""

    language: str | None = None
    task: str | None = None
    prompt: str | None = None
    timestamps: bool | None = None
    sequential: bool | None = None
    temperatures: Sequence[float] | None = None
    window_seconds: float | None = None

    def refuse(self, family: str) -> None:
        """Raises if any option is given, because a model of `family` takes none."""
        for name, value in vars(self).items():
            if value is not None and value is not False:
                also = (
                    "; MMS takes one only when it is loaded"
                    if (name, family) == ("language", "wav2vec2")
                    else ""
                )
                raise InputError(f"{name} is for Whisper, not for a {family} model{also}")


def with_options(inputs: Iterable[Any], **options: Any) -> Iterator[tuple[Any, WindowOptions]]:
    """Pairs each input with its options, each of which is one value for all, or has a value for each."""
    lists = {
        name: iter(value)
        for name, value in options.items()
        if isinstance(value, Iterable) and not isinstance(value, str)
    }
    missing: Any = object()
    for each in itertools.chain(inputs, [missing]):
        own = {name: next(values, missing) for name, values in lists.items()}
        if uneven := [name for name, value in own.items() if (value is missing) != (each is missing)]:
            raise InputError(f"{uneven[0]} is a list, so it needs exactly one value for each input")
        if each is not missing:
            yield each, WindowOptions(**options | own)


@dataclass(frozen=True)
class WindowSearch:
    """How to decode a recording with Whisper. `language` is a control token; prompts are text tokens.

    `config` is the model's, with the options that apply to `align` too. With `follows_rows`, the user chose
    no language, so each row of a data set is decoded in the one that it names.
    """

    config: WhisperConfig
    controls: Controls
    tokenizer: Tokenizer
    beam: int
    timed: bool
    sequential: bool
    language: int
    task: Task
    hotwords: tuple[int, ...]
    prompt: tuple[int, ...] = ()
    follows_rows: bool = True

    def for_recording(self, options: WindowOptions) -> "WindowSearch":
        """Returns this search with the language, task and prompt of `options`, where they are given."""
        controls, task = self.controls, options.task or self.task
        if task not in get_args(Task):
            raise InputError(f"task {task!r} is neither transcribe nor translate")
        if task == "translate" and not controls.multilingual:
            raise InputError("task 'translate': this model knows only English")
        if not isinstance(options.prompt, str | None):
            raise InputError(f"prompt {options.prompt!r} is not a string")
        prompt = self.prompt if options.prompt is None else tuple(self.tokenizer.encode(options.prompt))
        if (count := len(self.hotwords) + len(prompt)) > controls.longest_prompt:
            raise InputError(
                f"the prompt and hotwords take {count:,} tokens, but the model has room for "
                f"{controls.longest_prompt}; keep those that matter most"
            )
        language = self.language if options.language is None else controls.language_token(options.language)
        return replace(self, language=language, task=cast(Task, task), prompt=prompt)

    def without_numerals(self) -> "WindowSearch":
        """Returns this search with every digit suppressed, so that the model writes numbers as words."""
        spellings = map(self.tokenizer.spelling, range(len(self.tokenizer)))
        numerals = [token for token, text in enumerate(spellings) if any(map(str.isdecimal, text))]
        tokens = replace(self.config.tokens, suppressed=(*self.config.tokens.suppressed, *numerals))
        return replace(self, config=replace(self.config, tokens=tokens))


def window_search(
    bundle: Bundle, method: str | None, beam: int | None, hotwords: list[str], options: WindowOptions
) -> WindowSearch:
    model, settings = cast(Whisper, bundle.structure().model), dump_settings(bundle.config)
    if options.temperatures is not None:
        settings["search"]["temperatures"] = options.temperatures
    if options.window_seconds is not None:
        settings["window_seconds"] = options.window_seconds
    if options.language is not None:
        model.controls.language_token(options.language)  # Its refusals are clearer than a config's.
        settings["language"] = options.language
    config = parse_settings(WhisperConfig, settings)
    is_shallow = config.decoder.layers < config.encoder.layers
    if is_shallow and options.task == "translate" and config.task != "translate":
        _log.warning(
            "turbo and distilled models were not trained to translate, and mostly transcribe instead"
        )
    search = WindowSearch(
        config,
        model.controls,
        bundle.tokenizer,
        beam=beam_width(method, beam),
        timed=bool(options.timestamps or options.sequential),
        sequential=bool(options.sequential),
        language=model.language,
        task=config.task,
        hotwords=tuple(bundle.tokenizer.encode(", ".join(hotwords))) if hotwords else (),
        follows_rows=not options.language,
    )
    return search.for_recording(options)
