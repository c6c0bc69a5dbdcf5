"""Figures that describe a data set."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxspeech.data.audio import probe
from jaxspeech.data.clip import Clip
from jaxspeech.data.utterance import Utterance
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.tokenizer import Tokenizer

_QUANTILES = {"shortest": 0, "median": 0.5, "p95": 0.95, "longest": 1}
_COMMONEST = 20


def lengths(utterances: Sequence[Utterance]) -> dict[str, float] | None:
    if not (seconds := [row.seconds for row in utterances]):
        return None
    found = {name: np.quantile(seconds, share) for name, share in _QUANTILES.items()}
    return {name: round(float(value), 3) for name, value in (found | {"mean": np.mean(seconds)}).items()}


def formats(utterances: Sequence[Utterance]) -> tuple[dict[int, int], dict[int, int]]:
    """How many utterances come from recordings of each sample rate, and of each channel count."""
    probed = cache(probe)
    found = [probed(Clip(row.audio, command=row.clip.command)) for row in utterances]
    rates, channels = Counter(each.sample_rate for each in found), Counter(each.channels for each in found)
    return dict(rates.most_common()), dict(channels.most_common())


def outside_vocabulary(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> dict[str, Any]:
    """The characters that a model cannot write, or the words that its lexicon lacks."""
    texts = (tokenizer.normalizer(row.text) for row in utterances)
    if isinstance(tokenizer, PhoneTokenizer):
        unit, find, total = "words", tokenizer.missing_words, sum(len(text.split()) for text in texts)
    else:
        unit, find, total = "characters", tokenizer.unknown, sum(map(len, texts))
    rows = [(row, unknown) for row in utterances if (unknown := find(row.text))]
    counts = Counter(each for _, unknown in rows for each in unknown)
    return {
        "unit": unit,
        "share": counts.total() / max(total, 1),
        "rows": len(rows),
        "first": rows[0][0].where if rows else None,
        "commonest": dict(counts.most_common(_COMMONEST)),
    }
