"""Counts the word errors that are only of case or punctuation, where the words themselves are right."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from jaxspeech.text.casing import is_turkic, small_letters
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.scoring import Pair, aligned_words
from jaxspeech.text.scripts import split_words

_UNPUNCTUATED = Normalizer(form="none", punctuation="remove")


class StyleErrors(NamedTuple):
    """No error is counted in more than one of these."""

    case_errors: int
    punctuation_errors: int
    case_and_punctuation_errors: int


def count_style_errors(references: Sequence[str], hypotheses: Sequence[str]) -> StyleErrors:
    turkic, counts = is_turkic(references), Counter[str | None]()
    for texts in zip(references, hypotheses, strict=True):
        for right, run in groupby(aligned_words(*texts), lambda pair: pair.said == pair.heard):
            if not right:
                counts.update(_kinds(list(run), turkic))
    return StyleErrors(*(counts[kind] for kind in StyleErrors._fields))


def _kinds(run: Sequence[Pair], turkic: bool) -> Iterator[str | None]:
    """Yields the kind of each error in a run of neighbouring errors, or None for a wrong word.

    A run is also judged as a whole, since "well-known" against "well known" is two errors of one hyphen.
    """
    each = [_kind(pair.said or "", pair.heard or "", turkic) for pair in run]
    said, heard = (" ".join(filter(None, side)) for side in zip(*run, strict=True))
    whole = None if all(each) else _kind(said, heard, turkic)
    return (kind or whole for kind in each)


@lru_cache(maxsize=1 << 14)
def _kind(said: str, heard: str, turkic: bool) -> str | None:
    def folded(text: str) -> str:
        return small_letters(text, turkic).casefold()

    if folded(said) == folded(heard):
        return "case_errors"
    said, heard = (" ".join(split_words(_UNPUNCTUATED(text))) for text in (said, heard))
    if said == heard:
        return "punctuation_errors"
    return "case_and_punctuation_errors" if folded(said) == folded(heard) else None
