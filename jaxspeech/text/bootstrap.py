"""How far an error rate would move on another sample of utterances."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

_RESAMPLES = 2000


def bootstrap_interval(utterances: Iterable[tuple[int, int]]) -> tuple[float, float] | None:
    """The 95% percentile interval, in percent, from each utterance's errors and reference units.

    Utterances with the same two counts are interchangeable, so a resample only draws how many it has
    of each sort. That is quick on a large set, and blind to the order of the rows.
    """
    counts = Counter(utterances)
    if (total := counts.total()) < 2:
        return None
    sorts = sorted(counts)
    sizes, shares = np.array(sorts), np.array([counts[sort] for sort in sorts]) / total
    generator = np.random.default_rng(0)
    errors, units = np.transpose([generator.multinomial(total, shares) @ sizes for _ in range(_RESAMPLES)])
    low, high = np.percentile(100 * errors / np.maximum(units, 1), [2.5, 97.5])
    return float(low), float(high)
