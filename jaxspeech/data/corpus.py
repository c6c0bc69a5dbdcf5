"""Describes a corpus: its fingerprint, lengths, audio formats, and text that lies outside a vocabulary."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.data.audio import probe
from jaxspeech.data.utterance import Clip, Utterance
from jaxspeech.io.loading import in_groups
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer

_QUANTILES = {"shortest": 0, "median": 0.5, "p95": 0.95, "longest": 1}
_COMMONEST = 20
_ROWS_AT_ONCE = 256


def fingerprint(utterances: Sequence[Utterance]) -> str:
    """Hashes a corpus's file names, texts, durations and spans. Moving the corpus keeps the hash."""
    digest = hashlib.sha256()
    for rows in in_groups(utterances, _ROWS_AT_ONCE):
        described = [f"{row.file_name}\0{row.text}\0{row.seconds:.4f}\0{span_key(row)}" for row in rows]
        digest.update("".join(described).encode(errors="replace"))
    return digest.hexdigest()


def span_key(row: Utterance) -> str:
    """Returns a string that tells apart rows that use different parts of one audio file.

    It holds the start time, the channels and any shell command that produces the audio. It is empty for a row
    that uses a whole file.
    """
    if (part := row.part) and (part.start or part.end is not None or part.channels or part.command):
        return f"{part.start:.4f}\0{part.channels}\0{part.command}\0"
    return ""


class Foreign(NamedTuple):
    """The out-of-vocabulary characters of a corpus, or its words that are missing from a lexicon.

    `unit` says whether characters or words are counted, `share` is the fraction of them that are unknown, and
    `rows` are the utterances that contain any.
    """

    unit: str
    counts: Counter[str]
    share: float
    rows: list[Utterance]

    @property
    def commonest(self) -> str:
        return ", ".join(f"{quote(each)} ({count})" for each, count in self.counts.most_common(8))


def foreign_text(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> Foreign:
    texts = (tokenizer.normalizer(row.text) for row in utterances)
    if isinstance(tokenizer, PhoneTokenizer):
        unit, find, sizes = "words", tokenizer.missing_words, (len(text.split()) for text in texts)
    elif isinstance(tokenizer, PhonemeTokenizer):
        unit, find, sizes = "phonemes", tokenizer.unknown, (len(text.split()) for text in texts)
    else:
        unit, find, sizes = "characters", tokenizer.unknown, (len(text) for text in texts)
    found = [(row, unknown) for row in utterances if (unknown := find(row.text))]
    counts = Counter(each for _, unknown in found for each in unknown)
    return Foreign(unit, counts, counts.total() / sum(sizes) if found else 0.0, [row for row, _ in found])


def describe_unknown(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> str | None:
    """Returns a warning about out-of-vocabulary characters, or None. Phone tokenisers always get None."""
    if isinstance(tokenizer, PhoneTokenizer) or not (found := foreign_text(utterances, tokenizer)).rows:
        return None
    return (
        f"{found.rows[0].where}: text outside the vocabulary, in {len(found.rows)} of {len(utterances)} rows "
        f"and {found.share:.2%} of the {found.unit}: {found.commonest}"
    )


def lengths(utterances: Sequence[Utterance]) -> dict[str, float] | None:
    if not (seconds := [row.seconds for row in utterances]):
        return None
    found = {name: np.quantile(seconds, share) for name, share in _QUANTILES.items()}
    return {name: round(float(value), 3) for name, value in (found | {"mean": np.mean(seconds)}).items()}


def formats(utterances: Sequence[Utterance]) -> tuple[dict[int, int], dict[int, int]]:
    """Counts the utterances by their recording's sample rate, and by its number of channels."""
    probed = cache(probe)
    found = [probed(Clip(row.audio, command=row.clip.command)) for row in utterances]
    rates, channels = Counter(each.sample_rate for each in found), Counter(each.channels for each in found)
    return dict(rates.most_common()), dict(channels.most_common())


def outside_vocabulary(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> dict[str, Any]:
    found = foreign_text(utterances, tokenizer)
    return {
        "unit": found.unit,
        "share": found.share,
        "rows": len(found.rows),
        "first": found.rows[0].where if found.rows else None,
        "commonest": dict(found.counts.most_common(_COMMONEST)),
    }
