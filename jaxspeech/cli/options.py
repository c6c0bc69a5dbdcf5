"""Command-line options that several commands share."""

import logging
import math
import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from jaxspeech.io.names import DEFAULT_MODEL

MODEL_FORMS = (
    "a name from `jaxspeech models`, a Hub id, a model or run folder, a .nemo file, or a LoRA adapter"
)

LANGUAGE_HELP = (
    "for Whisper, a code or a name, or auto to detect it; for MMS, an ISO 639-3 code such as fra "
    "(default: the model's own, or auto)"
)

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


def add_pause_option(parser: Any) -> None:
    text = "the pause that ends an utterance of live speech (default: 0.5)"
    parser.add_argument("--end-pause", metavar="S", type=positive_number, help=text)


def positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number above 0")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)
