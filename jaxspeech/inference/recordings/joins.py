"""Joins the transcripts of a long recording's pieces, which may overlap, into one."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from rapidfuzz.distance import Levenshtein

from jaxspeech.core.errors import InputError
from jaxspeech.inference.transcript import Alternative, Notice, Transcript, Word, transcript_of
from jaxspeech.text.tokenizer import Tokenizer

# Two pieces' times for one spoken word differ by less than this.
_SAME_TIME_SECONDS = 0.15
# A word this long is really a phrase in a script without spaces, and may not fit in an overlap.
_PHRASE_SECONDS = 2.0
_PHRASE_CHARACTERS = 6


@dataclass(frozen=True)
class Heard:
    """The decoded words of one piece of a recording, which runs from `start` to `end` seconds.

    After a lexicon or n-best search, `texts` holds the best texts as (score, words), and `tokens` is None.
    Otherwise `tokens()` returns each word's tokens with their own times.
    """

    start: float
    end: float
    words: Sequence[Word]
    texts: Sequence[tuple[float, list[str]]] = ()
    tokens: Callable[[], Sequence[Sequence[Word]]] | None = None
    language: str | None = None
    segments: Sequence[Word] = ()
    notices: Sequence[Notice] = ()


# A recording is decoded into what was heard in each piece, or None if the model's output was not finite, and
# any notices. Then comes its name if it was read to the end, or else its error.
Decoded: TypeAlias = Heard | Notice | str | InputError | None


def joined(
    pieces: Sequence[Heard], tokenizer: Tokenizer, n_best: int | None, notices: Sequence[Notice] = ()
) -> Transcript:
    if not (pieces := list(pieces)):
        return Transcript("", (), notices=tuple(notices))
    for index in range(1, len(pieces)):
        pieces[index - 1], pieces[index] = _parted_in_phrases(pieces[index - 1], pieces[index])
    seams = itertools.starmap(_seam, itertools.pairwise(pieces))
    edges = [0, *itertools.chain(*seams), len(pieces[-1].words)]
    kept = [slice(first, max(first, last)) for first, last in zip(edges[::2], edges[1::2], strict=True)]
    words: list[Word] = []
    for piece, part in zip(pieces, kept, strict=True):
        for word in piece.words[part]:
            latest = words[-1].end if words else 0.0
            words.append(replace(word, start=max(word.start, latest), end=max(word.end, latest)))
    notices = [*notices, *(notice for piece in pieces for notice in piece.notices)]
    return replace(
        transcript_of(words, tokenizer),
        alternatives=_best_texts(pieces, kept, tokenizer, n_best) if n_best else (),
        notices=tuple(sorted(notices, key=lambda notice: notice.start)),
        language=next((piece.language for piece in pieces if piece.language), None),
        segments=tuple(segment for piece in pieces for segment in piece.segments),
    )


def _parted_in_phrases(left: Heard, right: Heard) -> tuple[Heard, Heard]:
    """Trims two overlapping pieces of a recording to meet between tokens, if a long word is in the overlap.

    In a script without spaces, such as Chinese, a whole phrase can decode as one word that is too long for
    the overlap, so the pieces cannot be joined between words. Other pieces are returned unchanged.
    """
    phrases = (
        word.end - word.start > _PHRASE_SECONDS and len(word.word) >= _PHRASE_CHARACTERS
        for word in (*left.words, *right.words)
        if word.end > right.start and word.start < left.end
    )
    if left.end <= right.start or left.tokens is None or right.tokens is None or not any(phrases):
        return left, right
    before, after = left.tokens(), right.tokens()
    stop, resume = _seam(
        replace(left, words=list(itertools.chain(*before))),
        replace(right, words=list(itertools.chain(*after))),
    )
    trimmed_left = _trimmed(replace(left, end=right.start), before, range(stop))
    return trimmed_left, _trimmed(right, after, range(resume, sum(map(len, after))))


def _trimmed(piece: Heard, tokens: Sequence[Sequence[Word]], kept: range) -> Heard:
    """Returns `piece` with its words cut down to the tokens whose indices are in `kept`.

    `tokens` lists each word's tokens, and the indices run on from one word to the next.
    """
    places, words, remaining = itertools.count(), [], []
    for word, whole in zip(piece.words, tokens, strict=True):
        if part := [token for token in whole if next(places) in kept]:
            text, confidence = "".join(token.word for token in part), min(token.confidence for token in part)
            words.append(word if part == whole else Word(text, part[0].start, part[-1].end, confidence))
            remaining.append(part)
    return replace(piece, words=words, tokens=lambda: remaining)


def _seam(left: Heard, right: Heard) -> tuple[int, int]:
    """Returns `(stop, resume)` such that `left.words[:stop] + right.words[resume:]` joins two pieces.

    The join comes just after a word that both pieces decoded at the same time, as near as possible to the
    middle of their overlap. If there is no such word, it comes in the widest gap between words near there.
    """
    if left.end <= right.start:
        return len(left.words), 0
    middle, reach = (left.end + right.start) / 2, (left.end - right.start) / 4
    agreed = [
        (distance + abs(_middle(early) - _middle(late)), stop, resume)
        for stop, early in enumerate(left.words, 1)
        if (distance := abs(_middle(early) - middle)) <= reach
        for resume, late in enumerate(right.words, 1)
        if early.word == late.word and abs(_middle(early) - _middle(late)) <= _SAME_TIME_SECONDS
    ]
    if agreed:
        return min(agreed)[1:]
    # Cut in the widest gap of both pieces, so that a word's two timings cannot fall on different sides.
    times = [_middle(word) for word in (*left.words, *right.words) if abs(_middle(word) - middle) < reach]
    gaps = itertools.pairwise(sorted([middle - reach, *times, middle + reach]))
    gap = max(gaps, key=lambda ends: ends[1] - ends[0])
    stop, resume = (sum(_middle(word) < sum(gap) / 2 for word in piece.words) for piece in (left, right))
    return stop, resume


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _best_texts(
    pieces: Sequence[Heard], kept: Sequence[slice], tokenizer: Tokenizer, count: int
) -> tuple[Alternative, ...]:
    best: list[tuple[float, str]] = [(0.0, "")]
    for piece, part in zip(pieces, kept, strict=True):
        own = [word.word for word in piece.words]
        texts = [(score, _same_part(own, words, part)) for score, words in piece.texts]
        longer = [(before + score, (start, words)) for before, start in best for score, words in texts]
        scores: dict[str, float] = {}
        for score, (start, words) in sorted(longer, key=lambda each: -each[0]):
            if len(scores) < count:  # Different words can give one text, once trimmed or joined.
                scores.setdefault(tokenizer.join([start, *words] if start else words), score)
        best = [(score, text) for text, score in scores.items()]
    return tuple(Alternative(text, round(score, 4)) for score, text in best)


def _same_part(best: list[str], other: list[str], part: slice) -> list[str]:
    """Aligns two hypotheses by edit distance, and returns the words of `other` aligned to `best[part]`."""
    edits = Levenshtein.editops(best, other)

    def moved(index: int) -> int:
        return index + sum({"insert": 1, "delete": -1}.get(e.tag, 0) for e in edits if e.src_pos < index)

    return other[moved(part.start) : len(other) if part.stop == len(best) else moved(part.stop)]
