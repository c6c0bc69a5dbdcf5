"""What both styles of subtitles share: a cue, the limits on it, and words cut to fit a line."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import chop_cells

from jaxspeech.inference.transcript import Word
from jaxspeech.text.scripts import join_words


@dataclass(frozen=True)
class Style:
    """The limits of broadcast subtitles. `speed` is the characters that a viewer reads in a second."""

    lines: int = 2
    columns: int = 42
    shortest: float = 5 / 6
    longest: float = 7.0
    speed: float = 17.0
    pause: float = 1.0


class Cue(NamedTuple):
    start: float
    end: float
    lines: Sequence[str]


class _Continuation(Word):
    """A later part of a word that was split."""


def text_of(words: Iterable[Word]) -> str:
    texts: list[str] = []
    for word in words:
        texts.append((texts.pop() if texts and isinstance(word, _Continuation) else "") + word.word)
    return join_words(texts)


def fitted(words: Iterable[Word], columns: int) -> Iterator[Word]:
    """Splits each word that is too long for a line, as happens in scripts without spaces."""
    for word in words:
        yield from in_parts(word, chop_cells(word.word, columns))


def in_parts(word: Word, texts: Sequence[str]) -> Iterator[Word]:
    """Yields a word for each of `texts`, with equal shares of the time of `word`."""
    for index, text in enumerate(texts):
        step, kind = (word.end - word.start) / len(texts), _Continuation if index else type(word)
        yield kind(text, word.start + index * step, word.start + (index + 1) * step, word.confidence)
