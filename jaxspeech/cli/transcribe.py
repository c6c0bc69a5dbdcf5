"""Transcribe audio files, folders or standard input."""

import json
import logging
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING

from jaxspeech.cli.decoding import add_decoding_options, open_recognizer
from jaxspeech.cli.live import add_live_options, refuse_live_options, run_live
from jaxspeech.cli.options import add_channel_option, add_track_option, positive
from jaxspeech.cli.subtitle_options import add_subtitle_options, subtitle_style
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path

if TYPE_CHECKING:
    from jaxspeech.cli.inputs import Input
    from jaxspeech.inference.transcript import Transcript

_log = logging.getLogger(__name__)

_SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "srt": ".srt", "vtt": ".vtt"}
# These characters end a row or a column, or command a terminal.
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\N{LINE SEPARATOR}\N{PARAGRAPH SEPARATOR}]")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("audio", metavar="AUDIO", nargs="+", help="audio or video files, folders, or - for standard input")
    add_channel_option(parser)
    add_track_option(parser)
    add_decoding_options(parser)
    add("--n-best", metavar="N", type=positive, help="list the N best texts (needs --format jsonl)")
    add("--format", choices=tuple(_SUFFIXES), default="text", help="the output format (default: text)")
    add("--output-dir", metavar="DIR", help="write a file in DIR for each recording that has none there yet")
    add_subtitle_options(parser)
    add_live_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.cli.inputs import find_inputs

    options.style = subtitle_style(options)
    if options.live:
        return run_live(options, _escaped)
    refuse_live_options(options)
    if options.n_best and options.format != "jsonl":
        raise InputError("--n-best needs --format jsonl")
    with ExitStack() as stack:
        inputs = find_inputs(options.audio, options.channel, stack, options.track)
        failed = _print_all(inputs, options) if options.output_dir is None else _write_all(inputs, options)
    return 1 if failed else 0


def _print_all(inputs: "list[Input]", options: Namespace) -> int:
    """Prints each recording's transcript, and returns how many failed."""
    if options.format in ("srt", "vtt") and len(inputs) > 1:
        raise InputError(f"--format {options.format} takes one audio file at a time, or --output-dir")
    named, failed = options.format == "text" and any(each.in_folder for each in inputs), 0
    for each, text in zip(inputs, _transcribed(inputs, options), strict=True):
        if text is not None:
            print(f"{_escaped(each.name)}\t{text}" if named else text, end="", flush=True)
        elif options.format == "text" and len(inputs) > 1 and not named:
            print()  # The empty line keeps line n of the output with file n.
        failed += text is None
    return failed


def _write_all(inputs: "list[Input]", options: Namespace) -> int:
    """Writes the transcript of each recording that has no output yet, and returns how many failed."""
    from jaxspeech.cli.outputs import plan_outputs

    outputs, failed = plan_outputs(inputs, user_path(options.output_dir), _SUFFIXES[options.format])
    texts = _transcribed([output.source for output in outputs], options)
    for output, text in zip(outputs, texts, strict=True):
        failed += text is None or not output.write(text)
    return failed


def _transcribed(inputs: "list[Input]", options: Namespace) -> Iterator[str | None]:
    """Yields each recording's formatted transcript. If one fails, it logs the error and yields None."""
    from jaxspeech.cli.inputs import check_readable

    if not inputs:
        return
    if len(inputs) == 1:
        check_readable(inputs[0])
    results = open_recognizer(options).transcribe_each(each.clip for each in inputs)
    for each, result in zip(inputs, results, strict=True):
        if isinstance(result, InputError):
            _log.error("%s", each.explain(result))
            yield None
        else:
            _warn_of_notices(each.name, result)
            yield _formatted(each.name, result, options)


def _warn_of_notices(name: str, transcript: "Transcript") -> None:
    """Logs what was skipped or failed, except for the pauses in a recording that has speech."""
    from jaxspeech.inference.recordings.pauses import NOTHING_FOUND

    for notice in transcript.notices:
        if notice.reason != NOTHING_FOUND or not transcript.words:
            when = f"{notice.start:.1f} to {notice.end:.1f} s"
            _log.warning("%s: %s %s: %s", _escaped(name), when, notice.kind, notice.reason)


def _formatted(name: str, transcript: "Transcript", options: Namespace) -> str:
    from jaxspeech.inference.subtitles import subtitles

    if options.format == "text":
        return _escaped(transcript.text) + "\n"
    if options.format != "jsonl":
        return subtitles(transcript.words, options.format, options.style)
    always = ("text", "words", "alternatives") if options.n_best else ("text", "words")
    fields = {name: value for name, value in asdict(transcript).items() if value or name in always}
    line = _escaped(json.dumps({"audio": name, **fields}, ensure_ascii=False))
    return line.encode(errors="backslashreplace").decode() + "\n"  # A file name may not be valid UTF-8.


def _escaped(text: str) -> str:
    """Escapes control characters as JSON does, so that tabs and newlines cannot break tabular output."""
    return _CONTROL.sub(lambda found: json.dumps(found[0])[1:-1], text)
