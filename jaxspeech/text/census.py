"""Counts the characters of a corpus, fast enough for millions of transcripts."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from jaxspeech.io.loading import in_groups

_TEXTS_AT_ONCE = 10_000


def count_characters(texts: Iterable[str]) -> Counter[str]:
    counts = Counter[str]()
    for group in in_groups(texts, _TEXTS_AT_ONCE):
        found = np.bincount(np.frombuffer("".join(group).encode("utf-32-le", "surrogatepass"), "<u4"))
        counts.update({chr(point): int(found[point]) for point in np.flatnonzero(found)})
    return counts
