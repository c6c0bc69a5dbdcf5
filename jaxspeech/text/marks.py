"""Tells punctuation, which is not spoken, from signs that are read aloud."""

import unicodedata
from collections.abc import Sequence

from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.vocabulary import Tokenizer

_SIGNS = "%&+@\N{DEGREE SIGN}\N{SECTION SIGN}\N{PER MILLE SIGN}\N{MULTIPLICATION SIGN}"
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"


def is_sign(character: str) -> bool:
    """Whether a character is a sign that is read aloud, such as `%` or `$`, and not mere punctuation."""
    return unicodedata.category(character) == "Sc" or unicodedata.normalize("NFKC", character)[0] in _SIGNS


def is_silent(character: str) -> bool:
    """Whether a character is punctuation that is not spoken. An apostrophe counts as a letter."""
    return unicodedata.category(character)[0] == "P" and not (character in _APOSTROPHES or is_sign(character))


def spoken_length(word: str, ids: Sequence[int], tokenizer: Tokenizer) -> int:
    """Returns how many of the `ids` that spell `word` come before its closing punctuation."""
    length = len(ids)
    if isinstance(tokenizer, PhonemeTokenizer):  # Marks such as "?" and "{" are phonemes in X-SAMPA.
        return length
    if word and is_silent(word[-1]):  # The name of a phone may be a punctuation mark too.
        while length and all(map(is_silent, tokenizer.spelling(ids[length - 1]).strip())):
            length -= 1
    return length
