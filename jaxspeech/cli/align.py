"""Time each word of a known transcript, and optionally cut the recording into training utterances."""

import json
import os
import re
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING

from jaxspeech.cli.options import (
    LANGUAGE_HELP,
    add_channel_option,
    add_model_options,
    add_track_option,
)
from jaxspeech.cli.subtitle_options import add_subtitle_options, subtitle_style
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import new_folder, user_path
from jaxspeech.io.text_files import read_text

if TYPE_CHECKING:
    from jaxspeech.cli.inputs import Input
    from jaxspeech.inference.subtitles.cues import Style
    from jaxspeech.inference.transcript import Transcript

_FORMATS = ("jsonl", "ctm", "textgrid", "srt", "vtt")
_STRUCTURED = r".*\.(jsonl?|[ct]sv|ctm|stm|textgrid|eaf|xml|html?|rtf|docx?|odt|pdf|ass|ssa|lrc|sbv)"
# TEXT names a file if it has a known suffix, starts like a path, or is one word with a slash or any suffix.
_FILE_NAME = re.compile(
    rf"{_STRUCTURED}|.*\.(txt|text|lab|md|srt|vtt)|(~|\.\.?)?/.*|\S*/\S*|\S+\.[a-z][a-z\d]+", re.IGNORECASE
)
_CUE_TIMES = re.compile(r"^[\d:.,]+ --> [\d:.,]+", re.MULTILINE)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("audio", metavar="AUDIO", help="an audio or video file, or - for standard input")
    add("text", metavar="TEXT", help="the transcript: a file of plain text, or the words themselves")
    add_channel_option(parser)
    add_track_option(parser)
    add_model_options(parser)
    add("--language", help=LANGUAGE_HELP)
    add("--format", choices=_FORMATS, default="jsonl", help="how to print the word times (default: jsonl)")
    add("--cut", metavar="DIR", help="also write WAV utterances and their manifest to this new folder")
    add_subtitle_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.cli.inputs import check_readable, find_inputs
    from jaxspeech.data.audio import probe
    from jaxspeech.inference.alignment.cuts import write_cuts
    from jaxspeech.inference.recognizer import load

    text, folder = _read_transcript(options.text), options.cut and new_folder(options.cut, "--cut")
    style = subtitle_style(options)
    with ExitStack() as stack:
        audio = find_inputs([options.audio], options.channel, stack, options.track)[0]
        if audio.in_folder:
            raise InputError(f"{options.audio}: is a folder; align takes one recording")
        check_readable(audio)
        recognizer = load(options.model, options.precision, base=options.base, language=options.language)
        with audio.naming_errors():
            transcript = recognizer.align(audio.clip, text)
        seconds = probe(audio.clip).seconds
        print(_formatted(audio, transcript, seconds, options.format, style), end="", flush=True)
        if folder:
            write_cuts(audio.clip, transcript, seconds, folder, audio.place.stem)
    return 0


def _read_transcript(argument: str) -> str:
    """Returns the transcript that `argument` gives: the contents of the file that it names, or itself.

    An argument that looks like a file name is an error if no such file exists.
    """
    if argument == "-":
        raise InputError("TEXT cannot be -; give a file, or the words themselves")
    if not (os.path.exists(argument) or _FILE_NAME.fullmatch(argument)):  # noqa: PTH110 (Path raises if long)
        return argument
    if re.fullmatch(_STRUCTURED, argument, re.IGNORECASE):
        raise InputError(f"{argument}: its markup would be aligned as words; give plain text")
    if not (text := read_text(user_path(argument))).strip():
        raise InputError(f"{argument}: the transcript is empty")
    if _CUE_TIMES.search(text):
        raise InputError(f"{argument}: its subtitles' times would be aligned as words; give plain text")
    return text


def _formatted(
    audio: "Input", transcript: "Transcript", seconds: float, kind: str, style: "Style | None"
) -> str:
    from jaxspeech.inference.subtitles import subtitles
    from jaxspeech.inference.timings import ctm, textgrid

    if kind == "ctm":
        return ctm(transcript.words, audio.place.stem, 1 + min(audio.clip.channels, default=0))
    if kind == "textgrid":
        return textgrid(transcript.words, seconds)
    if kind != "jsonl":
        return subtitles(transcript.words, kind, style)
    row = {"audio": audio.name, "text": transcript.text, "words": list(map(asdict, transcript.words))}
    if transcript.untranscribed:
        row["untranscribed"] = list(map(asdict, transcript.untranscribed))
    return json.dumps(row, ensure_ascii=False) + "\n"
