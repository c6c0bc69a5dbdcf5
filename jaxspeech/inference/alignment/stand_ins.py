"""Gives times to the words of a transcript that the vocabulary cannot spell, such as numbers in digits.

The words that the model recognised there ("stand-ins") are aligned in their place, and supply the times.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxspeech.inference.alignment.completion import Passage
from jaxspeech.inference.transcript import Word
from jaxspeech.text.marks import is_sign
from jaxspeech.text.scripts import join_words

# A digit or a symbol is read as a word of about this many letters.
_SYMBOL_LETTERS = 5
# Speech over this many times as long as expected is more than the words that cannot be spelt.
_MOST_STRETCH = 4
# In choosing where one word ends and the next starts, a second of pause is worth this many letters.
_PAUSE_LETTERS = 10


def written_words(passages: Sequence[Passage], timed: Sequence[Word]) -> tuple[list[Word], list[Word]]:
    """Returns (the transcript's words with times, the stretches of speech that the transcript omits).

    `timed` is the forced alignment of all `passages`, in order. Where a passage was aligned as recognised
    words in place of its own text, that text takes their times.
    """
    words, omitted, last = list[Word](), list[Word](), 0
    for passage in passages:
        first, last = last, last + len(passage.aligned)
        speech, texts = timed[first:last], [word.word for word in passage.written]
        if not passage.stand_ins:
            words += speech
            continue
        before = speech[0].start - timed[first - 1].end if first else math.inf
        after = timed[last].start - speech[-1].end if last < len(timed) else math.inf
        own, rest = _without_surplus(speech, sum(map(_expected_letters, texts)), at_start=before <= after)
        words += _shared(texts, own)
        if rest:
            confidence = round(sum(word.confidence for word in rest) / len(rest), 4)
            omitted.append(Word(join_words(w.word for w in rest), rest[0].start, rest[-1].end, confidence))
    return words, omitted


def _expected_letters(text: str) -> int:
    return 1 + sum(_SYMBOL_LETTERS if each.isnumeric() or is_sign(each) else 1 for each in text)


def _without_surplus(
    speech: Sequence[Word], letters: int, at_start: bool
) -> tuple[Sequence[Word], Sequence[Word]]:
    """Splits the recognised words `speech` into (the reading of a text of about `letters` letters, the rest).

    The reading is at the start of `speech` if `at_start`, and otherwise at the end. The rest is empty unless
    `speech` is several times longer than the text.
    """
    surplus = sum(len(word.word) + 1 for word in speech) - letters
    if not letters:
        return [], speech
    if surplus <= (_MOST_STRETCH - 1) * letters or len(speech) < 2:
        return speech, []
    first, second = _divided(speech, [letters, surplus] if at_start else [surplus, letters])
    return (first, second) if at_start else (second, first)


def _shared(texts: Sequence[str], speech: Sequence[Word]) -> list[Word]:
    """Returns a timed word for each of `texts`, which were spoken as the recognised words `speech`.

    Each text gets a run of those words, in proportion to its length. If there are fewer words than texts, the
    time span of `speech` is divided in the same proportions.
    """
    if not texts:
        return []
    sizes = list(map(_expected_letters, texts))
    if len(speech) >= len(texts):
        spans = [(part[0].start, part[-1].end) for part in _divided(speech, sizes)]
    else:
        edges = np.interp(np.cumsum([0, *sizes]), (0, sum(sizes)), (speech[0].start, speech[-1].end))
        spans = list(itertools.pairwise(edges.round(3).tolist()))
    return [Word(text, start, end, 0.0) for text, (start, end) in zip(texts, spans, strict=True)]


def _divided(speech: Sequence[Word], sizes: Sequence[int]) -> Iterator[Sequence[Word]]:
    """Splits `speech` into one run of words for each of `sizes`, preferably at pauses.

    The runs' lengths in letters are roughly proportional to `sizes`.
    """
    letters = np.cumsum([0, *(len(word.word) + 1 for word in speech)])
    pauses = np.array([0, *(late.start - early.end for early, late in itertools.pairwise(speech))])
    first, remaining = 0, sum(sizes)
    for following, size in zip(range(len(sizes) - 1, 0, -1), sizes, strict=False):
        goal = letters[first] + (letters[-1] - letters[first]) * size / remaining
        ends = np.arange(first + 1, len(speech) - following + 1)
        last = ends[(_PAUSE_LETTERS * pauses[ends] - abs(letters[ends] - goal)).argmax()]
        yield speech[first:last]
        first, remaining = last, remaining - size
    yield speech[first:]
