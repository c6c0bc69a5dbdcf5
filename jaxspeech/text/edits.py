"""Which words of a reference became which words of a hypothesis."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

from jaxspeech.text.scripts import split_words


class Pair(NamedTuple):
    """An inserted word was not said, and a deleted one not heard."""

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
    """Of the alignments with the fewest errors, the one that jiwer takes."""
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
    """Ties go by spelling, so the order of the utterances does not matter."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0].said or "", item[0].heard or ""))[:most]
