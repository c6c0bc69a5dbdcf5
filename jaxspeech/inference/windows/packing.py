"""Packs a recording's speech into windows, and maps times in a window back to the recording."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jaxspeech.data.pieces import Piece
from jaxspeech.inference.recordings.joins import Heard
from jaxspeech.inference.transcript import Notice, Word

_Timed = TypeVar("_Timed", Heard, Notice, Word)
# What follows a longer pause is seldom the same passage, and Whisper tends to drop parts of such a mixture.
_LONGEST_PAUSE_SECONDS = 2.0


class Splice:
    """Pieces of a recording, joined end to end without the pauses between them."""

    def __init__(self, pieces: Sequence[Piece], sample_rate: int) -> None:
        self.start, self.samples = pieces[0].start, np.concatenate([piece.samples for piece in pieces])
        sizes = (len(piece.samples) / sample_rate for piece in pieces)
        self._edges = list(itertools.accumulate(sizes, initial=0.0))
        self._origins = [piece.start / sample_rate for piece in pieces]

    def in_recording(self, heard: Heard) -> Heard:
        """Returns what was heard in the joined samples, with the recording's own times."""
        return replace(
            self._moved(heard),
            words=list(map(self._within_one_piece, heard.words)),
            segments=list(map(self._moved, heard.segments)),
            notices=list(map(self._moved, heard.notices)),
        )

    def _moved(self, item: _Timed) -> _Timed:
        first, last = self._piece_at(item.start + 1e-3), self._piece_at(item.end - 1e-3)
        return replace(item, start=self._time(item.start, first), end=self._time(item.end, max(first, last)))

    def _within_one_piece(self, word: Word) -> Word:
        piece = self._piece_at((word.start + word.end) / 2)
        return replace(word, start=self._time(word.start, piece), end=self._time(word.end, piece))

    def _piece_at(self, seconds: float) -> int:
        return bisect.bisect(self._edges, seconds, 1, len(self._origins)) - 1

    def _time(self, seconds: float, piece: int) -> float:
        start, end = self._edges[piece : piece + 2]
        return round(self._origins[piece] + min(max(seconds, start), end) - start, 3)


def packed(pieces: Iterable[Piece], size: int, sample_rate: int) -> Iterator[Splice]:
    """Joins consecutive pieces while they fit in `size` samples, unless they lie far apart."""
    held: list[Piece] = []
    for piece in pieces:
        pause = (piece.start - held[-1].start - len(held[-1].samples)) / sample_rate if held else 0
        fits = sum(len(each.samples) for each in (*held, piece)) <= size
        if not (fits and pause < _LONGEST_PAUSE_SECONDS):
            yield Splice(held, sample_rate)
            held = []
        held.append(piece)
    if held:
        yield Splice(held, sample_rate)
