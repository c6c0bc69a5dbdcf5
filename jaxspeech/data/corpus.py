"""From a manifest's utterances to training examples and a validation split."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.data.loader import Example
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
    groups = [str(row.speaker) if by_speaker else f"{row.audio.name} {row.text}" for row in utterances]
    sizes, wanted = Counter(groups), min(int(share * len(utterances)), _MOST_HELD_OUT)
    held: set[str] = set()
    for group in sorted(sizes, key=lambda name: (zlib.crc32(name.encode(errors="replace")), name)):
        if wanted > 0 and sizes[group] <= 2 * wanted and len(held) + 1 < len(sizes):
            held.add(group)
            wanted -= sizes[group]
    train = [utterance for utterance, group in zip(utterances, groups, strict=True) if group not in held]
    valid = [utterance for utterance, group in zip(utterances, groups, strict=True) if group in held]
    return train, valid


def encode_examples(
    utterances: Sequence[Utterance], tokenizer: Tokenizer, max_seconds: float
) -> tuple[list[Example], list[str]]:
    """The examples, and a problem for each utterance that cannot be one."""
    examples, problems = [], []
    for utterance in utterances:
        try:
            if utterance.seconds > max_seconds:
                raise InputError(f"lasts {utterance.seconds:.1f} s, over data.max_seconds={max_seconds:g}")
            examples.append(Example(utterance, np.array(tokenizer.encode(utterance.text), np.int32)))
        except InputError as error:
            problems.append(f"{utterance.where}: {error}")
    return examples, problems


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
