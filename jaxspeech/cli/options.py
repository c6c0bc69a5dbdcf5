"""Command-line options that several commands share."""

import logging
import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.io.files import folder_names, user_path
from jaxspeech.io.names import DEFAULT_MODEL

MODEL_FORMS = (
    "a name from `jaxspeech models`, a Hub id, a model or run folder, a .nemo file, or a LoRA adapter"
)

LANGUAGE_HELP = "for Whisper, a code or a name, or auto to detect it (default: the model's own, or auto)"

_log = logging.getLogger(__name__)


class _ChooseModel(Action):
    """Stores `--model`, and records that it was given, even if it names the default."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: object = None
    ) -> None:
        options.model, options.default_model = value, False


def suggest_better_models(options: Namespace) -> None:
    """On a terminal, names the more accurate models if a command is about to use the default one."""
    if getattr(options, "default_model", False) and sys.stderr.isatty():
        _log.info(
            "using the default model; --model parakeet and parakeet-ctc are more accurate "
            "(see jaxspeech models)"
        )


def add_model_options(parser: ArgumentParser, precision: str = "auto") -> None:
    add = parser.add_argument
    add("--model", action=_ChooseModel, default=DEFAULT_MODEL, help=f"{MODEL_FORMS} (default: %(default)s)")
    parser.set_defaults(default_model=True)
    add_base_option(parser)
    add("--precision", default=precision, help="auto, f32, bf16, f16 or a jmp policy (default: %(default)s)")


def add_base_option(parser: ArgumentParser) -> None:
    parser.add_argument("--base", metavar="MODEL", help="the base model of a LoRA adapter, if it has moved")


def add_channel_option(parser: ArgumentParser) -> None:
    text = "use only this audio channel, counted from 0 (default: mix all channels)"
    parser.add_argument("--channel", metavar="N", type=natural, help=text)


def add_track_option(parser: ArgumentParser) -> None:
    text = "use this sound track, counted from 0 (default: the one marked as the default, or else the first)"
    parser.add_argument("--track", metavar="N", type=natural, help=text)


def new_folder(text: str, flag: str = "--output") -> Path:
    path = user_path(text)
    if path.is_file() or not path.name or folder_names(path):
        raise InputError(f"{path}: already exists; give {flag} a new folder")
    return path


def add_search_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    methods = "greedy, beam or lexicon; for a hybrid also joint, rescore or attention"
    add("--search", metavar="METHOD", help=f"how to decode: {methods} (default: the model's own)")
    add(
        "--beam", metavar="N", type=positive, help="the beam width (default: 8; Whisper 5; lexicon search 32)"
    )
    add("--hotwords", default="", help="words to favour: a list like 'jax,flax', or a file, one per line")
    text = "decode only what a detector takes for speech (default: only with Whisper)"
    add("--find-speech", action=BooleanOptionalAction, help=text)
    about = (
        "Any of these options selects the lexicon search of a CTC or LF-MMI model, or a transducer's beam "
        "search. An n-gram and weights that the model folder holds replace the defaults."
    )
    add = parser.add_argument_group("scoring words", about).add_argument
    add("--lm", metavar="ARPA", help="a word n-gram language model, gzipped or not")
    add("--lexicon", metavar="FILE", help="the allowed words, each with its tokens (not for transducers)")
    number = partial(add, metavar="X", type=float)
    number("--lm-weight", help="the n-gram's weight (default: CTC 0.5, LF-MMI 1, transducer 0.3)")
    number("--word-score", help="the score added for each word (default: CTC 1.5, LF-MMI 0, transducer 1)")
    number(
        "--hotword-score",
        help="the score for each word of a hotword (default: 5), or for a transducer each token (1.5)",
    )
    add = parser.add_argument_group("Whisper").add_argument
    add("--language", help=LANGUAGE_HELP)
    add("--task", choices=("transcribe", "translate"), help="translate writes English (default: transcribe)")
    add(
        "--prompt", metavar="TEXT", help="text to take as coming before the audio, for its spelling and style"
    )
    add("--timestamps", action="store_true", help="decode with the model's own times, and list its segments")
    add("--sequential", action="store_true", help="decode window after window, prompted with the text so far")
    text = "the temperatures at which to try a window until it passes (default: 0,0.2,0.4,0.6,0.8,1)"
    add("--temperatures", metavar="T,...", type=lambda text: text.split(","), help=text)
    text = "hear shorter windows, which is faster for short clips but may cost accuracy (default: 30)"
    add("--window-seconds", metavar="S", type=float, help=text)


def window_keywords(options: Namespace) -> dict[str, Any]:
    """Returns Whisper's options as keyword arguments for `jaxspeech.load` or `WindowOptions`."""
    names = ("language", "task", "prompt", "timestamps", "sequential", "temperatures", "window_seconds")
    return {name: getattr(options, name) for name in names}


def search_keywords(options: Namespace) -> dict[str, Any]:
    """Returns the options for scoring words as keyword arguments for `jaxspeech.load` or `WordOptions`."""
    names = ("lm", "lexicon", "lm_weight", "word_score", "hotword_score", "n_best")
    return {name: getattr(options, name, None) for name in names}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)
