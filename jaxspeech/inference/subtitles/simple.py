"""Subtitles of one line, each filled with as many words as fit."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from jaxspeech.inference.subtitles.cues import Cue, fitted, text_of
from jaxspeech.inference.transcript import Word

_LINE_COLUMNS = 42
_CUE_SECONDS = 6.0
_SHORTEST_CUE_SECONDS = 0.25
_PAUSE_SECONDS = 1.0
_SENTENCE_ENDS = tuple(".?!\N{IDEOGRAPHIC FULL STOP}")


def simple_cues(words: Sequence[Word]) -> Iterator[Cue]:
    cues: list[list[Word]] = []
    for word in fitted(words, _LINE_COLUMNS):
        if cues and _fits(cues[-1], word):
            cues[-1].append(word)
        else:
            cues.append([word])
    end = 0.0
    for number, cue in enumerate(cues, start=1):
        start = max(cue[0].start, end)
        room = cues[number][0].start if number < len(cues) else cue[-1].end
        end = max(cue[-1].end, min(start + _SHORTEST_CUE_SECONDS, room), start + 0.001)
        yield Cue(start, end, [text_of(cue)])


def _fits(cue: list[Word], word: Word) -> bool:
    in_time = word.start - cue[-1].end < _PAUSE_SECONDS and word.end - cue[0].start <= _CUE_SECONDS
    ended = cue[-1].word.endswith(_SENTENCE_ENDS) and cell_len(text_of(cue)) > _LINE_COLUMNS / 3
    return in_time and not ended and cell_len(text_of([*cue, word])) <= _LINE_COLUMNS
