"""Subtitles as broadcasters cut them. Dynamic programming finds the cues whose faults cost least in all."""

import itertools
import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from jaxspeech.inference.subtitles.cues import Cue, Style, fitted, in_parts, text_of
from jaxspeech.inference.transcript import Word
from jaxspeech.text.sentences import ends_clause, ends_sentence, unspaced_clauses

# These are the costs of a break after a word, where the end of a sentence is free. A pause lowers the cost
# of a break between plain words, but never to that of a clause's end.
_AT_CLAUSE, _AT_PAUSE, _ELSEWHERE = 1.0, 2.0, 4.0
_CLEAR_PAUSE_SECONDS = 0.4
# These are the costs of a cue, of each further sentence in it, and of each second that it is too brief by.
_CUE, _JOINED_SENTENCE, _UNDER_SHORTEST, _UNDER_READING_TIME = 0.5, 2.0, 30.0, 2.0
# Lines that differ by their whole width cost this much, so a clause's end outweighs only a mild imbalance.
_IMBALANCE = 8.0
# Only this share of the cost of a cue's lines counts, as the break between cues matters more.
_LINE_SHARE = 1 / 8


def broadcast_cues(words: Sequence[Word], style: Style) -> Iterator[Cue]:
    clauses = (part for word in words for part in in_parts(word, unspaced_clauses(word.word)))
    script, cues = _Script(list(fitted(clauses, style.columns)), style), list[Cue]()
    for first, last in itertools.pairwise(script.cheapest_cuts()):
        own, following = script.words[first:last], script.starts[last]
        lines = [text_of(script.words[a:b]) for a, b in itertools.pairwise(script.lines(first, last)[1])]
        # A brief cue stays on into the pause after it, and starts early if that is not enough.
        start = max(min(own[0].start, following - style.shortest), cues[-1].end if cues else 0.0)
        cues.append(
            Cue(start, max(own[-1].end, min(start + style.shortest, following), start + 0.001), lines)
        )
    # Only what is left of each pause goes to reading time, so that no cue loses its least duration to that.
    for cue, following in zip(cues, [*(cue.start for cue in cues[1:]), math.inf], strict=False):
        reading = min(len(" ".join(cue.lines)) / style.speed, style.longest)
        yield cue._replace(end=max(cue.end, min(cue.start + reading, following)))


class _Script:
    """The words to subtitle. A cue or a line is a range of them, from `first` up to `last`."""

    def __init__(self, words: list[Word], style: Style) -> None:
        self.words, self._style = words, style
        self.starts = [*(word.start for word in words), math.inf]
        self._pauses = [start - word.end for word, start in zip(words, self.starts[1:], strict=True)]
        texts = [word.word for word in words]
        self._ends = list(itertools.starmap(ends_sentence, itertools.pairwise([*texts, None])))
        self._breaks = list(map(self._break_cost, range(len(words))))
        self._spaces = [int(" " in text_of(pair)) for pair in itertools.pairwise(words)] + [0]
        spaced = list(zip(texts, self._spaces, strict=False))
        self._columns = [0, *itertools.accumulate(cell_len(text) + space for text, space in spaced)]
        self._letters = [0, *itertools.accumulate(len(text) + space for text, space in spaced)]

    def cheapest_cuts(self) -> list[int]:
        """Returns the first word of each cue, and then the number of words."""
        best = [(0.0, 0), *[(math.inf, 0)] * len(self.words)]
        for first in range(len(self.words)):
            for last, cost in self._cues_from(first):
                best[last] = min(best[last], (best[first][0] + cost, first))
        cuts = [len(self.words)]
        while cuts[-1]:
            cuts.append(best[cuts[-1]][1])
        return cuts[::-1]

    def lines(self, first: int, last: int) -> tuple[float, tuple[int, ...]]:
        """Returns the cost and the edges of a cue's best lines. If they do not fit, it is infinite."""
        columns, best = self._style.columns, (math.inf, (first, last))
        if self._width(first, last) <= columns:
            return 0.0, (first, last)
        choices: list[tuple[float, tuple[int, ...]]] = [best]
        for cut in range(first + 1, last) if self._style.lines > 1 else ():
            upper, lower = self._width(first, cut), self._width(cut, last)
            if max(upper, lower) <= columns:
                choices.append(
                    (self._breaks[cut - 1] + _IMBALANCE * abs(upper - lower) / columns, (first, cut, last))
                )
        return min(choices)

    def _cues_from(self, first: int) -> Iterator[tuple[int, float]]:
        """Yields the end and the cost of each cue that may start at word `first`."""
        style, joined = self._style, 0
        for last in range(first + 1, len(self.words) + 1):
            layout = self.lines(first, last)[0]
            too_long = self.words[last - 1].end - self.starts[first] > style.longest
            if last > first + 1 and (too_long or layout == math.inf):
                return
            if not joined or self._ends[last - 1]:
                yield (
                    last,
                    self._cost(first, last)
                    + _LINE_SHARE * min(layout, _IMBALANCE)
                    + _JOINED_SENTENCE * joined,
                )
            joined += self._ends[last - 1]
            starts_midway = first > 0 and not self._ends[first - 1]
            if self._pauses[last - 1] >= style.pause or (joined and starts_midway):
                return

    def _cost(self, first: int, last: int) -> float:
        style, room = self._style, self.starts[last] - self.starts[first]
        reading = (self._letters[last] - self._letters[first]) / style.speed
        # Squaring each cue's width makes the cues of a long sentence about equally long.
        evenness = (self._width(first, last) / (style.lines * style.columns)) ** 2
        brevity = _UNDER_SHORTEST * max(style.shortest - room, 0) + _UNDER_READING_TIME * max(
            reading - room, 0
        )
        return _CUE + self._breaks[last - 1] + evenness + brevity

    def _break_cost(self, index: int) -> float:
        if self._ends[index]:
            return 0.0
        clarity = min(max(self._pauses[index], 0) / _CLEAR_PAUSE_SECONDS, 1)
        return (
            _AT_CLAUSE
            if ends_clause(self.words[index].word)
            else _ELSEWHERE - clarity * (_ELSEWHERE - _AT_PAUSE)
        )

    def _width(self, first: int, last: int) -> int:
        return self._columns[last] - self._columns[first] - self._spaces[last - 1]
