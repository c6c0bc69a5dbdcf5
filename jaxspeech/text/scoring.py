"""Word and character error rates, the word edits behind them, and their confidence intervals."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from jaxspeech.text.phonemes import PHONEME_ERROR_RATE, PhonemeTokenizer
from jaxspeech.text.scripts import split_words, without_needless_spaces, without_unspaced
from jaxspeech.text.vocabulary import Tokenizer

WORD_ERROR_RATE = "word error rate"
_RESAMPLES = 2000


@dataclass(frozen=True)
class Score:
    """Error counts and sizes of a corpus. Spaces count as characters, except beside Chinese or Japanese."""

    word_errors: int
    words: int
    character_errors: int
    characters: int
    utterances: int
    empty_hypotheses: int

    @property
    def wer(self) -> float:
        """The word error rate in percent. With no reference words at all, each insertion adds 100."""
        return 100 * self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        return 100 * self.character_errors / max(self.characters, 1)


def score(references: Sequence[str], hypotheses: Sequence[str]) -> Score:
    """Counts word and character errors. Both sides must already have been through the same normaliser."""
    if isinstance(references, str) or isinstance(hypotheses, str):
        raise TypeError("score takes two lists of texts; put a single text in a list")
    if len(references) != len(hypotheses):
        raise ValueError(f"{len(references)} references but {len(hypotheses)} hypotheses")
    references, hypotheses = (list(map(without_needless_spaces, texts)) for texts in (references, hypotheses))
    said, heard = map(split_words, references), map(split_words, hypotheses)
    return Score(
        word_errors=sum(map(Levenshtein.distance, said, heard)),
        words=sum(len(split_words(reference)) for reference in references),
        character_errors=sum(map(Levenshtein.distance, references, hypotheses)),
        characters=sum(map(len, references)),
        utterances=len(references),
        empty_hypotheses=sum(not hypothesis.strip() for hypothesis in hypotheses),
    )


def metric_name(references: Sequence[str], tokenizer: Tokenizer | None = None) -> str:
    """Returns the right name for the error rate on these references: word, character or mixed error rate.

    Scoring counts each Chinese or Japanese character as a word, so the name depends on the scripts used.
    """
    if isinstance(tokenizer, PhonemeTokenizer):
        return PHONEME_ERROR_RATE
    text = "".join(references)
    if (rest := without_unspaced(text)) == text:
        return WORD_ERROR_RATE
    return "mixed error rate" if any(map(str.isalnum, rest)) else "character error rate"


class Pair(NamedTuple):
    """A reference word and its aligned hypothesis word. An insertion has no `said`, a deletion no `heard`."""

    said: str | None
    heard: str | None

    @property
    def edit(self) -> Literal["equal", "replace", "delete", "insert"]:
        if self.said == self.heard:
            return "equal"
        return "insert" if self.said is None else "delete" if self.heard is None else "replace"


class Edits(NamedTuple):
    substitutions: int
    deletions: int
    insertions: int


def aligned_words(reference: str, hypothesis: str) -> list[Pair]:
    """Aligns two texts word by word with the fewest edits, breaking ties as jiwer does."""
    said, heard = split_words(reference), split_words(hypothesis)
    return [
        Pair(*words)
        for run in Levenshtein.opcodes(said, heard)
        for words in itertools.zip_longest(
            said[run.src_start : run.src_end], heard[run.dest_start : run.dest_end]
        )
    ]


def wrong_pairs(references: Iterable[str], hypotheses: Iterable[str]) -> Counter[Pair]:
    alignments = (aligned_words(*texts) for texts in zip(references, hypotheses, strict=True))
    return Counter(pair for pairs in alignments for pair in pairs if pair.said != pair.heard)


def count_edits(pairs: Iterable[Pair]) -> Edits:
    counts = Counter(pair.edit for pair in pairs)
    return Edits(counts["replace"], counts["delete"], counts["insert"])


def commonest(counts: Counter[Pair], most: int) -> list[tuple[Pair, int]]:
    """Returns the `most` commonest pairs. Ties are sorted by spelling, so utterance order does not matter."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0].said or "", item[0].heard or ""))[:most]


def bootstrap_interval(utterances: Iterable[tuple[int, int]]) -> tuple[float, float] | None:
    """Returns an error rate's 95% bootstrap interval in percent, or None for fewer than two utterances.

    Each utterance is given as (errors, reference length). A resample draws a multinomial count for each
    distinct pair, instead of drawing utterances one by one. That is equivalent, but is fast on a large set
    and does not depend on the order of the utterances.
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
