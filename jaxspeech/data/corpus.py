"""What can be said of a corpus as a whole: its validation split, its fingerprint, its foreign text."""

import hashlib
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxspeech.data.manifest import Utterance
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer

_MOST_HELD_OUT = 2000


def hold_out(utterances: Sequence[Utterance], share: float) -> tuple[list[Utterance], list[Utterance]]:
    """Training and validation utterances. The run's seed does not move the split.

    Whole speakers are held out where there are enough for one to fit within the share.
    """
    speakers = {utterance.speaker for utterance in utterances}
    by_speaker = None not in speakers and len(speakers) * share >= 1
    wanted = min(int(share * len(utterances)), _MOST_HELD_OUT)
    held: set[int] = set()
    for group in _groups(
        utterances, lambda row: str(row.speaker) if by_speaker else f"{row.file_name} {row.text}"
    ):
        if len(held) >= wanted:
            break
        if len(group) <= 2 * (wanted - len(held)) and len(held) + len(group) < len(utterances):
            held.update(group)
    train = [utterance for index, utterance in enumerate(utterances) if index not in held]
    return train, [utterances[index] for index in sorted(held)]


def _groups(utterances: Sequence[Utterance], name: Callable[[Utterance], str]) -> Iterator[list[int]]:
    """The indices of the utterances of each name, in the order of the names' checksums."""
    checksums = np.fromiter((zlib.crc32(name(row).encode(errors="replace")) for row in utterances), np.uint32)
    for _, alike in itertools.groupby(map(int, checksums.argsort()), checksums.__getitem__):
        named = sorted((name(utterances[index]), index) for index in alike)
        for _, group in itertools.groupby(named, lambda pair: pair[0]):
            yield [index for _, index in group]


def fingerprint(utterances: Sequence[Utterance]) -> str:
    """Of the files' names, the texts and the lengths, in order. A corpus that has moved keeps it."""
    digest = hashlib.sha256()
    for row in utterances:
        digest.update(f"{row.file_name}\0{row.text}\0{row.seconds:.4f}\0".encode(errors="replace"))
    return digest.hexdigest()


def describe_unknown(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> str | None:
    """How much of the text lies outside the vocabulary, if any does."""
    unknown = [tokenizer.unknown(utterance.text) for utterance in utterances]
    counts = Counter(character for characters in unknown for character in characters)
    if not counts:
        return None
    first = next(utterance for utterance, characters in zip(utterances, unknown, strict=True) if characters)
    share = counts.total() / sum(len(tokenizer.normalizer(utterance.text)) for utterance in utterances)
    commonest = ", ".join(f"{quote(character)} ({count})" for character, count in counts.most_common(8))
    return (
        f"{first.where}: text outside the vocabulary, in {sum(map(bool, unknown))} of {len(utterances)} rows "
        f"and {share:.2%} of the characters: {commonest}"
    )
