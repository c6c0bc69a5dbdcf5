"""What can be said of a corpus as a whole: its fingerprint, and its foreign text."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from jaxspeech.data.utterance import Utterance
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer


def fingerprint(utterances: Sequence[Utterance]) -> str:
    """Of the files' names, texts, lengths and any parts, in order. A corpus that has moved keeps it."""
    digest = hashlib.sha256()
    for row in utterances:
        digest.update(f"{row.file_name}\0{row.text}\0{row.seconds:.4f}\0".encode(errors="replace"))
        if (part := row.part) and (part.start or part.end is not None or part.channels or part.command):
            digest.update(f"{part.start:.4f}\0{part.channels}\0{part.command}\0".encode(errors="replace"))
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
