"""Byte-level BPE, as in GPT-2 and Whisper. It can spell any text."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.scripts import UNSPACED_CHARACTER, join_words
from jaxspeech.text.vocabulary import Tokenizer, WordSpan

if TYPE_CHECKING:
    import tokenizers

MERGES_FILE = "merges.txt"
# A token's name has one character for each byte. Bytes that do not print take those from U+0100 on.
_PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = dict(enumerate(sorted(set(range(0x100)).difference(_PRINTING)), 0x100))
_NO_BYTE = re.compile("[^\x21-\x7e\xa1-\xac\xae-\u0143]")


@dataclass(frozen=True)
class BytePairTokenizer(Tokenizer):
    """`merges` has one pair of tokens on each line, by priority. The blank is the end-of-text token."""

    kind: ClassVar[str] = "byte_pairs"
    follows_references: ClassVar[bool] = True

    merges: str = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if _NO_BYTE.search("".join(self.tokens)) or sum(len(token) == 1 for token in self.tokens) != 0x100:
            raise InputError("the tokens are not those of a byte-level BPE")

    def _fitted(self, normalizer: Normalizer) -> Normalizer:
        return normalizer  # No character needs a substitute.

    def library(self) -> "tokenizers.Tokenizer":
        """Returns a tokeniser of the `tokenizers` library that reads no text as a special token."""
        import tokenizers  # Only encoding needs it, so transcribing starts sooner without.

        ids = {token: number for number, token in enumerate(self.tokens)}
        pairs = [
            (first, second) for first, _, second in (row.partition(" ") for row in self.merges.split("\n"))
        ]
        try:
            built = tokenizers.Tokenizer(tokenizers.models.BPE(ids, list(filter(all, pairs))))
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(f"the tokeniser's merges do not fit its tokens: {first_line(error)}") from error
        built.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        built.decoder = tokenizers.decoders.ByteLevel()
        return built

    def spelling(self, token_id: int) -> str:
        return self._bytes(token_id).decode(errors="replace")

    def written_characters(self) -> set[str]:
        return super().written_characters() - {"\N{REPLACEMENT CHARACTER}"}

    def words(self, ids: Iterable[int]) -> list[WordSpan]:
        """Groups ids into words. In Chinese and Japanese, each run of tokens with whole characters is one."""
        spans: list[WordSpan] = []
        inside_word, first = False, 0
        for position, spelling in enumerate(self._spellings(map(self._checked, ids))):
            if inside_word and spelling and _is_boundary(spans[-1].word[-1], spelling[0]):
                inside_word = False
            for character in spelling:
                if not character.isspace():
                    begun = spans.pop() if inside_word else WordSpan("", first, position)
                    spans.append(WordSpan(begun.word + character, begun.first, position))
                inside_word = not character.isspace()
            if spelling:  # Otherwise the token is only the start of a character.
                first = position + 1
        return spans

    def join(self, words: Iterable[str]) -> str:
        return join_words(words)

    def word_gap(self) -> None:
        return None

    def _encode(self, normalized: str) -> list[int]:
        spaced = normalized and not UNSPACED_CHARACTER.match(normalized)
        return list(self._library.encode(f" {normalized}" if spaced else normalized).ids)

    def _unknown(self, normalized: str) -> list[str]:
        return re.findall("[\ud800-\udfff]", normalized)

    def _spellings(self, ids: Iterable[int]) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return (decoder.decode(self._bytes(token)) for token in ids)

    def _files(self) -> dict[str, str | bytes]:
        return {MERGES_FILE: self.merges}

    def _bytes(self, token_id: int) -> bytes:
        return b"" if token_id == self.blank else self.tokens[token_id].translate(_BYTE_OF).encode("latin-1")

    @cached_property
    def _library(self) -> "tokenizers.Tokenizer":
        return self.library()


def _is_boundary(before: str, after: str) -> bool:
    return bool(UNSPACED_CHARACTER.match(after) or (UNSPACED_CHARACTER.match(before) and after.isalnum()))
