"""Timed words as SRT or WebVTT."""

import html
from collections.abc import Sequence

from jaxspeech.text.scripts import join_words
from jaxspeech.transcript import Word

_LINE_CHARACTERS = 42
_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 1.0


def subtitles(words: Sequence[Word], kind: str) -> str:
    blocks, separator = (["WEBVTT\n\n"], ".") if kind == "vtt" else ([], ",")
    for number, cue in enumerate(_cues(words), start=1):
        text = html.escape(_text(cue), quote=False) if kind == "vtt" else _text(cue)
        blocks.append(
            f"{number}\n{_clock(cue[0].start, separator)} --> {_clock(cue[-1].end, separator)}\n{text}\n\n"
        )
    return "".join(blocks)


def _cues(words: Sequence[Word]) -> list[list[Word]]:
    cues: list[list[Word]] = []
    for word in words:
        if cues and _fits(cues[-1], word):
            cues[-1].append(word)
        else:
            cues.append([word])
    return cues


def _fits(cue: list[Word], word: Word) -> bool:
    in_time = word.start - cue[-1].end < _PAUSE_SECONDS and word.end - cue[0].start <= _CUE_SECONDS
    return in_time and len(_text([*cue, word])) <= _LINE_CHARACTERS


def _text(cue: list[Word]) -> str:
    return join_words(word.word for word in cue)


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"
