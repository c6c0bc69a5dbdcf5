"""Formats timed words as SRT or WebVTT subtitles."""

import html
import re
from collections.abc import Sequence

from jaxspeech.inference.subtitles.broadcast import broadcast_cues
from jaxspeech.inference.subtitles.cues import Style
from jaxspeech.inference.subtitles.simple import simple_cues
from jaxspeech.inference.transcript import Word

# SRT has no escapes. An invisible joiner keeps players from reading a tag or a timing line.
_SRT_MARKUP = re.compile(r"(?<=<)(?=\S)|(?<=\{)(?=\S)|(?<=--)(?=>)")


def subtitles(words: Sequence[Word], kind: str, style: Style | None = None) -> str:
    """Returns a file's text, with cues in the broadcast `style`, or without one in the simple style."""
    blocks, separator = (["WEBVTT\n\n"], ".") if kind == "vtt" else ([], ",")
    for number, cue in enumerate(broadcast_cues(words, style) if style else simple_cues(words), start=1):
        text = "\n".join(cue.lines)
        text = html.escape(text, quote=False) if kind == "vtt" else _SRT_MARKUP.sub("\N{WORD JOINER}", text)
        blocks.append(
            f"{number}\n{_clock(cue.start, separator)} --> {_clock(cue.end, separator)}\n{text}\n\n"
        )
    return "".join(blocks)


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"
