"""Cuts a long recording into pieces as it is read, because attention's memory is quadratic in length."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

LONGEST_PIECE_SECONDS = 30.0
_SHORTEST_LIMIT_SECONDS = 6.0
_PAUSE_SECONDS = 0.3
_MOST_MARGIN_SECONDS = 2.0
# A pause is clear when it is 15 dB below the sound around it.
_PAUSE_POWER = 0.03


class Piece(NamedTuple):
    """A stretch of a recording. `start` is the index of its first sample in the whole recording."""

    start: int
    samples: np.ndarray


class Span(NamedTuple):
    """A stretch of a recording in seconds. An infinite `end` is the recording's."""

    start: float
    end: float

    def in_samples(self, sample_rate: int) -> tuple[int, int]:
        return round(self.start * sample_rate), round(min(self.end * sample_rate, sys.maxsize))


class Tape:
    """Reads sample ranges from a stream of audio blocks. No range may start before the previous one did."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._blocks, self._start, self._held = iter(blocks), 0, np.zeros(0, np.float32)

    def read(self, start: int, end: int) -> np.ndarray:
        """Returns the samples from `start` to `end`, or fewer if the recording ends first."""
        while self._start + len(self._held) < start and (block := next(self._blocks, None)) is not None:
            self._start, self._held = self._start + len(self._held), block
        parts = [self._held[start - self._start :]]
        missing = end - start - len(parts[0])
        while missing > 0 and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            missing -= len(block)
        parts = list(filter(len, parts)) or parts[:1]  # A lone block then needs no copy.
        self._start, self._held = start, np.concatenate(parts) if len(parts) > 1 else parts[0]
        return self._held[: end - start]


def piece_seconds(longest_trained: float | None) -> float:
    """Returns the maximum length, in seconds, of the pieces into which a long recording is cut.

    It is the duration of the longest training clip, clamped to between 6 and 30, or 30 if that is unknown. A
    model does badly on clips much longer than those that it was trained on.
    """
    return min(max(longest_trained or LONGEST_PIECE_SECONDS, _SHORTEST_LIMIT_SECONDS), LONGEST_PIECE_SECONDS)


def cut_spans(
    blocks: Iterable[np.ndarray],
    spans: Iterable[Span],
    sample_rate: int,
    seconds: float,
    fills_windows: bool = False,
) -> Iterator[Piece]:
    """Cuts each of a recording's `spans` at its pauses, and leaves out the audio between them."""
    tape = Tape(blocks)
    for start, end in (span.in_samples(sample_rate) for span in spans):
        parts = (tape.read(at, min(at + sample_rate, end)) for at in range(start, end, sample_rate))
        for piece in cut_at_pauses(itertools.takewhile(len, parts), sample_rate, seconds, fills_windows):
            yield Piece(start + piece.start, piece.samples)


def cut_at_pauses(
    blocks: Iterable[np.ndarray], sample_rate: int, seconds: float, fills_windows: bool = False
) -> Iterator[Piece]:
    """Cuts a recording into pieces of at most `seconds`, but leaves it whole if it is at most twice that.

    Each cut is at the quietest point of a piece's second half. If that point is not a clear pause, the pieces
    on either side overlap. `fills_windows` is for a model that always hears `seconds`, and whose times are
    too rough to join overlaps by: no piece is longer, none overlaps, and cuts come in the last third.
    """
    tape, longest, start = Tape(blocks), int(seconds * sample_rate), 0
    margin = min(int(_MOST_MARGIN_SECONDS * sample_rate), longest // 6)
    whole, earliest = (longest, 2 * longest // 3) if fills_windows else (2 * longest, longest // 2)
    pause = min(int(_PAUSE_SECONDS * sample_rate), longest // 12)
    if len(window := tape.read(0, whole + 1)) > whole:
        while len(window := tape.read(start, start + longest + 1)) > longest:
            cut, power = _quietest(window, earliest, longest - margin, pause)
            is_loud = power > _PAUSE_POWER * window[cut - margin : cut + margin].var()
            shared = margin if is_loud and not fills_windows else 0
            yield Piece(start, window[: cut + shared].copy())
            start += cut - shared
    yield Piece(start, window)


def _quietest(samples: np.ndarray, first: int, last: int, width: int) -> tuple[int, float]:
    """Returns the centre and power of the quietest window of `width` samples, ignoring any DC offset."""
    part = samples[first:last].astype(np.float64)
    sums, squares = np.cumsum(part), np.cumsum(part * part)
    variances = (squares[width:] - squares[:-width]) / width - ((sums[width:] - sums[:-width]) / width) ** 2
    best = int(variances.argmin())
    return first + best + width // 2, float(variances[best])
