"""Cuts a long recording and its transcript at places where the recognised words match the transcript.

Throughout, `said` is the transcript's words and `heard` is the words that the model recognised.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq, Levenshtein

from jaxspeech.inference.transcript import Word
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.scripts import split_words

# With this many characters in agreement on each side, a boundary between words is sure.
_SURE = 8
_FAIR = 3
_ANCHOR_WORDS = 4
_PASSAGE_LETTERS = 30
_MARGIN_SECONDS = 0.25
_BARE = Normalizer(form="none", punctuation="remove")
# The longest common subsequence takes one bit of memory for each pair of words.
_MOST_WORD_PAIRS = 2**32
# A mark pairs an index into the words heard with the matching index into the transcript.
_Marks = list[tuple[int, int]]


class Boundary(NamedTuple):
    """A place to cut: a time in the recording, and the number of the transcript's words before it."""

    seconds: float
    words: int


class _Gap(NamedTuple):
    start: float
    end: float
    words: int
    agreement: int

    @property
    def margin(self) -> float:
        """The seconds to leave between a cut in this pause and the words on either side."""
        return min((self.end - self.start) / 3, _MARGIN_SECONDS)


def boundaries(text: Sequence[str], timed: Sequence[Word], seconds: float, longest: float) -> list[Boundary]:
    """Chooses where to cut a recording that lasts `seconds`, and its transcript `text`, into pieces to align.

    Cuts go where `text` agrees with the recognised words, `timed`. The result includes the recording's start
    and end. Cuts are at most `longest` seconds apart, or twice that where few words agree.
    """
    said, heard = [_letters(word) for word in text], [_letters(word.word) for word in timed]
    marks = _marks(heard, said)
    gaps, found = _gaps(heard, said, marks, timed, seconds), [Boundary(0.0, 0)]
    for goal in [*_around_passages(heard, said, marks, gaps), Boundary(seconds, len(said))]:
        while goal.seconds - (last := found[-1]).seconds > longest:
            near = _best(gaps, last.seconds + longest / 2, last.seconds + longest)
            far = _best(gaps, last.seconds + longest / 4, min(last.seconds + 2 * longest, goal.seconds))
            agreement, _, boundary = near if near[0] >= min(_FAIR, far[0]) else far
            if agreement < _FAIR and goal.seconds - last.seconds <= 2 * longest:
                break
            found.append(Boundary(boundary.seconds, min(max(boundary.words, last.words), goal.words)))
        found.append(goal)
    return found


def matching_parts(text: Sequence[str], timed: Sequence[Word], pairs: int) -> Iterator[tuple[slice, slice]]:
    """Splits the transcript `text` and the recognised words `timed` into corresponding parts.

    Yields (slice of `text`, slice of `timed`), cutting where the two agree. To bound the size of an edit
    distance table, a part is split until its transcript letters times its recognised letters is at most
    `pairs`, or until it has only one recognised word.
    """
    said, heard = [_letters(word) for word in text], [_letters(word.word) for word in timed]
    said_edges, heard_edges = (np.cumsum([0, *map(len, words)]) for words in (text, heard))
    gaps = _gaps(heard, said, _marks(heard, said), timed, 0.0)
    pending = [((0, 0), (len(heard), len(said)))]
    while pending:
        (a, b), (c, d) = start, end = pending.pop()
        if c - a < 2 or (heard_edges[c] - heard_edges[a]) * (said_edges[d] - said_edges[b]) <= pairs:
            yield slice(b, d), slice(a, c)
        else:
            *_, best = max((gaps[n].agreement, min(n - a, c - n), n) for n in range(a + 1, c))
            middle = (best, min(max(gaps[best].words, b), d))
            pending += [(middle, end), (start, middle)]


def matching_runs(heard: list[str], said: list[str]) -> list[tuple[int, int, int]]:
    """Returns (start in `heard`, start in `said`, length) for each run of words that both have, in order."""
    metric = LCSseq if len(heard) * len(said) <= _MOST_WORD_PAIRS else Levenshtein
    return [(run.a, run.b, run.size) for run in metric.editops(heard, said).as_matching_blocks()]


def bare_words(text: str) -> list[str]:
    """Splits a text into words without punctuation."""
    return split_words(_BARE(text))


def _letters(word: str) -> str:
    return " ".join(bare_words(word.lower())) + " "


def _marks(heard: list[str], said: list[str]) -> _Marks:
    """Finds anchors between the recognised words, `heard`, and the transcript's words, `said`.

    An anchor is (index in `heard`, index in `said`). The result has one for the start of both lists, one for
    the start and one for the end of each long run of matching words, and one for the end of both lists.
    """
    runs = matching_runs(heard, said)
    ends = [(a + n, b + n) for a, b, size in runs if size >= _ANCHOR_WORDS for n in (0, size)]
    return [(0, 0), *ends, (len(heard), len(said))]


def _around_passages(
    heard: list[str], said: list[str], marks: _Marks, gaps: list[_Gap]
) -> Iterator[Boundary]:
    """Yields a cut before and after each long passage that is only in the audio or only in the transcript.

    Such a passage would shift the times of the words around it, if they were aligned in the same piece.
    `heard` is the recognised words, `said` is the transcript, and `marks` pairs their indices at the ends of
    the runs that match.
    """
    for index in range(0, len(marks), 2):
        (a, b), (c, d) = marks[index : index + 2]
        if abs(sum(map(len, heard[a:c])) - sum(map(len, said[b:d]))) >= _PASSAGE_LETTERS:
            if index > 0:
                yield Boundary(gaps[a].start + gaps[a].margin, b)
            if index + 2 < len(marks):
                yield Boundary(gaps[c].end - gaps[c].margin, d)


def _best(gaps: Sequence[_Gap], earliest: float, latest: float) -> tuple[int, float, Boundary]:
    """Picks the best pause in `gaps` to cut at, between `earliest` and `latest` seconds.

    Returns (score, seconds from the cut to the nearest word, cut). The score counts the letters around the
    pause on which the recognised text and the transcript agree, and ties go to the widest pause. If there is
    no pause, the cut is at `latest`.
    """
    first = bisect.bisect_left(gaps, earliest, key=lambda gap: gap.end)
    last = bisect.bisect_right(gaps, latest, key=lambda gap: gap.start)
    choices = [(-1, 0.0, Boundary(latest, gaps[first - 1].words))]
    for gap in gaps[first:last]:
        start, end = max(gap.start, earliest), min(gap.end, latest)
        middle = min(max((gap.start + gap.end) / 2, start), end)
        # A gap that the window only touches would be cut right at a word's edge.
        room = min(middle - gap.start, gap.end - middle)
        choices.append((0 if room < gap.margin else gap.agreement, room, Boundary(middle, gap.words)))
    return max(choices)


def _gaps(heard: list[str], said: list[str], marks: _Marks, timed: Sequence[Word], end: float) -> list[_Gap]:
    """Returns the pauses before, between and after the recognised words, with their places in the transcript.

    The places come from aligning the recognised text, `heard`, with the transcript, `said`. That is done
    letter by letter, because a misrecognised word still resembles the right one.
    """
    said_edges, heard_edges = (np.cumsum([0, *map(len, texts)]) for texts in (said, heard))
    places, agreements = np.zeros(heard_edges[-1] + 1, int), np.zeros(heard_edges[-1] + 1, int)
    for tag, first, last, said_first, said_last in _letter_edits(heard, said, marks):
        steps = np.arange(last - first + 1)
        places[first : last + 1] = np.minimum(said_first + steps, said_last)
        if tag == "equal":
            agreements[first : last + 1] = np.minimum(steps, steps[::-1]).clip(0, _SURE)
    before = np.searchsorted((said_edges[:-1] + said_edges[1:]) / 2, places[heard_edges])
    before[0] = 0
    times = [0.0, *itertools.chain(*((word.start, word.end) for word in timed)), end]
    columns = (times[::2], times[1::2], before.tolist(), agreements[heard_edges].tolist())
    return list(itertools.starmap(_Gap, zip(*columns, strict=True)))


def _letter_edits(
    heard: list[str], said: list[str], marks: _Marks
) -> Iterator[tuple[str, int, int, int, int]]:
    """Yields letter-level Levenshtein opcodes from the recognised text, `heard`, to the transcript, `said`.

    Each is (tag, start in `heard`, end in `heard`, start in `said`, end in `said`), counted in letters.
    `marks` are pairs of word indices known to correspond. The stretches between them are aligned separately,
    so that a passage missing from one text cannot disturb the rest.
    """
    heard_place = said_place = 0
    for (heard_first, said_first), (heard_last, said_last) in itertools.pairwise(marks):
        heard_text, said_text = "".join(heard[heard_first:heard_last]), "".join(said[said_first:said_last])
        for edit in Levenshtein.opcodes(heard_text, said_text):
            first, last = heard_place + edit.src_start, heard_place + edit.src_end
            yield edit.tag, first, last, said_place + edit.dest_start, said_place + edit.dest_end
        heard_place, said_place = heard_place + len(heard_text), said_place + len(said_text)
