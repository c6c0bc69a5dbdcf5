"""One token a character, and one for the gap between words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from jaxspeech.core.errors import InputError
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.vocabulary import BLANK_TOKEN, Tokenizer

DELIMITER = "|"


@dataclass(frozen=True)
class CharacterTokenizer(Tokenizer):
    """`reserved` tokens, such as a pretrained model's `<s>`, hold an output row but spell nothing."""

    kind: ClassVar[str] = "characters"

    delimiter: str = DELIMITER
    reserved: tuple[str, ...] = ()

    @classmethod
    def build(cls, texts: Iterable[str], normalizer: Normalizer) -> Self:
        """The blank, the delimiter, then the texts' characters in code point order."""
        alphabet = normalizer.alphabet(texts) - {DELIMITER}
        if not alphabet:
            raise InputError("cannot build a vocabulary: every transcript is empty")
        return cls((BLANK_TOKEN, DELIMITER, *sorted(alphabet)), 0, normalizer)

    def word_gap(self) -> list[int] | None:
        return [self._ids[" "]] if " " in self._ids else None

    def spelling(self, token_id: int) -> str:
        token = self.tokens[token_id]
        if token_id == self.blank or token in self.reserved:
            return ""
        return " " if token == self.delimiter else token

    @cached_property
    def _ids(self) -> dict[str, int]:
        # Keyed by spelling, so a literal "|" or "<s>" in a transcript never finds the token of that name.
        return {spelling: index for index in range(len(self)) if (spelling := self.spelling(index))}

    @cached_property
    def _unit(self) -> re.Pattern[str]:
        # Some pretrained vocabularies hold digraphs such as "ch"; the longest match wins.
        digraphs = sorted((spelling for spelling in self._ids if len(spelling) > 1), key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, digraphs), "."]))

    def _encode(self, normalized: str) -> list[int]:
        return [self._ids[unit] for unit in self._unit.findall(normalized)]

    def _unknown(self, normalized: str) -> list[str]:
        return [unit for unit in self._unit.findall(normalized) if unit not in self._ids]

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"delimiter": self.delimiter, "reserved": self.reserved}
