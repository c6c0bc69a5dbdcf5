"""The tokeniser for transcripts that are written as phonemes, with spaces between them."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from jaxspeech.core.errors import InputError
from jaxspeech.text.characters import DELIMITER
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote, quote_some
from jaxspeech.text.vocabulary import BLANK_TOKEN, Tokenizer

PHONEME_ERROR_RATE = "phoneme error rate"
AS_WRITTEN = Normalizer(form="none")
# This leaves room for a language's syllables with their tones, but not for its words.
_MOST_PHONEMES = 2000
_MOST_NAMED = 10


@dataclass(frozen=True)
class PhonemeTokenizer(Tokenizer):
    """A tokeniser with a token for each phoneme, which may have several characters.

    Each phoneme is decoded as a word of its own, so it has its own times, and the word error rate is the
    phoneme error rate. The word `delimiter`, if there is one, is learnt, but is neither written nor scored.
    `reserved` tokens, such as `<s>`, decode to no text.

    Case, punctuation and superscripts all tell phonemes apart, so text is taken as it is written. Only a
    precomposed letter and the same letter with a combining mark count as one.
    """

    kind: ClassVar[str] = "phonemes"

    delimiter: str | None = None
    reserved: tuple[str, ...] = ()

    @classmethod
    def build(cls, texts: Iterable[str]) -> Self:
        """Builds a vocabulary of the blank, the word delimiter `|` if it occurs, then the phonemes."""
        units = set(map(_composed, {unit for text in texts for unit in text.split()}))
        if not (phonemes := sorted(units - {BLANK_TOKEN, DELIMITER})):
            raise InputError("cannot build a vocabulary: every transcript is empty")
        if len(phonemes) > _MOST_PHONEMES:
            raise InputError(
                f"the transcripts hold {len(phonemes):,} different phonemes, such as "
                f"{quote(max(phonemes, key=len))}; write a space after each phoneme, not only after each word"
            )
        if DELIMITER in units:
            return cls((BLANK_TOKEN, DELIMITER, *phonemes), 0, AS_WRITTEN, DELIMITER)
        return cls((BLANK_TOKEN, *phonemes), 0, AS_WRITTEN)

    def _fitted(self, normalizer: Normalizer) -> Normalizer:
        for rule, harmless in (("form", ("none", "NFC")), ("case", ("keep",)), ("punctuation", ("keep",))):
            if (value := getattr(normalizer, rule)) not in harmless:
                raise InputError(f"phonemes are taken as they are written, so {rule} cannot be {value}")
        return super()._fitted(AS_WRITTEN)

    def spelling(self, token_id: int) -> str:
        token = self.tokens[token_id]
        if token_id == self.blank or token in self.reserved:
            return ""
        return " " if token == self.delimiter else f" {token}"

    def encode(self, text: str) -> list[int]:
        if outside := list(dict.fromkeys(self.unknown(text))):
            raise InputError(f"phonemes outside the vocabulary: {quote_some(outside, _MOST_NAMED)}")
        return self._encode(text)

    def scored_form(self, text: str) -> str:
        return " ".join(unit for unit in self._units(text) if unit != self.delimiter)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens) if self.spelling(index)}

    @cached_property
    def _by_composed_form(self) -> dict[str, str]:
        return {_composed(token): token for token in reversed(self._ids)}

    def _units(self, text: str) -> list[str]:
        """Splits a text into phonemes, each in the Unicode form that the vocabulary has it in."""
        known = self._by_composed_form
        return [unit if unit in self._ids else known.get(_composed(unit), unit) for unit in text.split()]

    def _encode(self, normalized: str) -> list[int]:
        return [self._ids[unit] for unit in self._units(normalized)]

    def _unknown(self, normalized: str) -> list[str]:
        return [unit for unit in self._units(normalized) if unit not in self._ids]

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"delimiter": self.delimiter, "reserved": self.reserved}


def _composed(phoneme: str) -> str:
    return unicodedata.normalize("NFC", phoneme)
