"""Transcribe audio files."""

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from jaxspeech.cli.options import (
    add_model_options,
    add_search_options,
    positive,
    read_hotwords,
    search_keywords,
)
from jaxspeech.core.errors import InputError

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", nargs="+", help="WAV or FLAC, at any rate")
    add_model_options(parser)
    add_search_options(parser)
    parser.add_argument("--n-best", metavar="N", type=positive, help="list the lexicon search's N best texts")
    parser.add_argument(
        "--format", choices=("text", "jsonl", "srt", "vtt"), default="text", help="(default: text)"
    )


def run(options: Namespace) -> int:
    from jaxspeech.core.files import as_path
    from jaxspeech.data.audio import probe_seconds

    if options.format in ("srt", "vtt") and len(options.audio) > 1:
        raise InputError(f"--format {options.format} takes one audio file at a time")
    if options.n_best and options.format != "jsonl":
        raise InputError("--n-best needs --format jsonl")
    if len(options.audio) == 1:  # a mistyped name should not wait for a download
        probe_seconds(as_path(options.audio[0]))

    from jaxspeech.cli.subtitles import subtitles
    from jaxspeech.recognizer import load

    failed = False
    hotwords = read_hotwords(options.hotwords)
    recognizer = load(
        options.model,
        options.precision,
        search=options.search,
        beam=options.beam,
        hotwords=hotwords,
        base=options.base,
        **search_keywords(options),
    )
    results = recognizer.transcribe_each(options.audio)
    for path, result in zip(options.audio, results, strict=True):
        if isinstance(result, InputError):
            _log.error("%s", result)
            failed = True
            if options.format == "text" and len(options.audio) > 1:
                print()  # line n still belongs to file n
        elif options.format == "text":
            print(result.text, flush=True)
        elif options.format == "jsonl":
            fields = {
                key: value for key, value in asdict(result).items() if options.n_best or key != "alternatives"
            }
            print(json.dumps({"audio": path, **fields}, ensure_ascii=False), flush=True)
        else:
            print(subtitles(result.words, options.format), end="")
    return int(failed)
