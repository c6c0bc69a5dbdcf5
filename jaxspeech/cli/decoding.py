"""The command-line options for decoding, and the recogniser that they describe."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from typing import TYPE_CHECKING, Any

from jaxspeech.cli.options import LANGUAGE_HELP, add_model_options, positive
from jaxspeech.text.hotwords import read_hotwords

if TYPE_CHECKING:
    from jaxspeech.inference.recognizer import Recognizer


def add_decoding_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--devices", metavar="N", type=positive, help="use only N of this host's GPUs or TPUs (default: all)")
    methods = "greedy, beam, open or lexicon; for a hybrid also joint, rescore or attention"
    add("--search", metavar="METHOD", help=f"how to decode: {methods} (default: the model's own)")
    add(
        "--beam",
        metavar="N",
        type=positive,
        help="the beam width (default: 8; Whisper 5; open or lexicon 32)",
    )
    add("--hotwords", default="", help="words to favour: a list like 'jax,flax', or a file, one per line")
    text = "decode only what a detector takes for speech (default: only with Whisper)"
    add("--find-speech", action=BooleanOptionalAction, help=text)
    about = (
        "Any of these options selects a CTC or LF-MMI model's open or lexicon search, or a transducer's beam "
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
        help="the score for each word of a hotword (default: 5, or 10 with no n-gram); for a transducer, "
        "for each token (1.5)",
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


def open_recognizer(options: Namespace) -> "Recognizer":
    from jaxspeech.inference.recognizer import load

    chosen = {name: getattr(options, name) for name in ("search", "beam", "base", "devices", "find_speech")}
    keywords = chosen | search_keywords(options) | window_keywords(options)
    return load(options.model, options.precision, hotwords=hotwords_of(options), **keywords)


def hotwords_of(options: Namespace) -> list[str]:
    """Returns the hotwords, which are read only once, as their file may be a pipe."""
    if isinstance(options.hotwords, str):
        options.hotwords = list(read_hotwords(options.hotwords) or ())
    return list(options.hotwords)


def window_keywords(options: Namespace) -> dict[str, Any]:
    """Returns Whisper's options as keyword arguments for `jaxspeech.load`."""
    names = ("language", "task", "prompt", "timestamps", "sequential", "temperatures", "window_seconds")
    return {name: getattr(options, name) for name in names}


def search_keywords(options: Namespace) -> dict[str, Any]:
    """Returns the options for scoring words as keyword arguments for `jaxspeech.load`."""
    names = ("lm", "lexicon", "lm_weight", "word_score", "hotword_score", "n_best")
    return {name: getattr(options, name, None) for name in names}
