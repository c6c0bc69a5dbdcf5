"""The base class of the tokenisers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from jaxspeech.core.errors import InputError
from jaxspeech.io.files import make_folder, write_atomic, write_json
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote_some

VOCABULARY_FILE = "vocabulary.json"
FORMAT_VERSION = 1
# wav2vec2's name for the blank, so that output rows can be matched by token string.
BLANK_TOKEN = "<pad>"
_MOST_NAMED = 10


@dataclass(frozen=True)
class WordSpan:
    """A word and the inclusive positions of its first and last token."""

    word: str
    first: int
    last: int


@dataclass(frozen=True)
class Tokenizer(ABC):
    """Converts text to token ids and back. Tokenisers are immutable and compare by value."""

    kind: ClassVar[str]
    # Whether scoring ignores case and punctuation that the references lack. Turning it on for an existing
    # kind would change its models' scores, and those that their runs have stored.
    follows_references: ClassVar[bool] = False

    tokens: tuple[str, ...]
    blank: int
    normalizer: Normalizer

    def __post_init__(self) -> None:
        if not all(isinstance(token, str) for token in self.tokens) or len(set(self.tokens)) < len(self):
            raise InputError("tokens must be distinct strings")
        if re.search("[\ud800-\udfff]", "".join(self.tokens)):
            raise InputError("a token holds half of a Unicode surrogate pair")
        if type(self.blank) is not int or not 0 <= self.blank < len(self):
            raise InputError(f"blank {self.blank!r} is not an id among {len(self)} tokens")
        object.__setattr__(self, "normalizer", self._fitted(self.normalizer))

    def _fitted(self, normalizer: Normalizer) -> Normalizer:
        return normalizer.for_vocabulary(self.written_characters())

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def choices(self) -> int:
        """An upper bound on the number of branches at any point in a transcript's pronunciation graph.

        For a phone tokeniser, it is the largest number of pronunciations of any word, plus one if silence
        between words is optional. It is 0 for the other tokenisers, which encode a text as a single token
        sequence.
        """
        return 0

    def with_normalizer(self, normalizer: Normalizer) -> Self:
        return replace(self, normalizer=normalizer)

    def encode(self, text: str) -> list[int]:
        """Normalises text and returns its ids. A character outside the vocabulary is an InputError."""
        text = self.normalizer(text)
        if outside := list(dict.fromkeys(self._unknown(text))):
            raise InputError(f"characters outside the vocabulary: {quote_some(outside, _MOST_NAMED)}")
        return self._encode(text)

    def unknown(self, text: str) -> list[str]:
        """Lists each occurrence of a character that `encode` would refuse."""
        return self._unknown(self.normalizer(text))

    def words(self, ids: Iterable[int]) -> list[WordSpan]:
        """Groups token ids into words, skipping the blank and other special tokens.

        Repeated ids are not collapsed as in CTC decoding.
        """
        spans: list[WordSpan] = []
        inside_word = False
        for position, spelling in enumerate(self._spellings(map(self._checked, ids))):
            for character in spelling:
                if character.isspace():
                    inside_word = False
                    continue
                begun = spans.pop() if inside_word else WordSpan("", position, position)
                spans.append(WordSpan(begun.word + character, begun.first, position))
                inside_word = True
        return spans

    def _checked(self, token_id: int) -> int:
        if not 0 <= token_id < len(self):
            raise InputError(f"id {token_id} is outside the vocabulary of {len(self)} tokens")
        return int(token_id)

    def _spellings(self, ids: Iterable[int]) -> Iterator[str]:
        """Yields the text that each token adds. Where tokens are bytes, that depends on the tokens before."""
        return map(self.spelling, ids)

    def decode(self, ids: Iterable[int]) -> str:
        return self.join(span.word for span in self.words(ids))

    def join(self, words: Iterable[str]) -> str:
        return " ".join(words)

    def scored_form(self, text: str) -> str:
        """Normalises a text for scoring, removing differences that the tokens cannot express."""
        return self.normalizer(text)

    def written_characters(self) -> set[str]:
        """Returns every character that a decoded text can hold, except the space."""
        return set("".join(map(self.spelling, range(len(self))))) - {" "}

    def save(self, folder: Path) -> None:
        make_folder(folder)
        for name, content in self._files().items():
            write_atomic(folder / name, content)
        write_json(folder / VOCABULARY_FILE, self._description())

    def _files(self) -> dict[str, str | bytes]:
        return {}

    def _description(self) -> dict[str, Any]:
        rules = self.normalizer
        return {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "tokens": self.tokens,
            "blank": self.blank,
            "normalizer": {"form": rules.form, "case": rules.case, "punctuation": rules.punctuation},
            "turkic": rules.turkic,
        }

    def word_gap(self) -> list[int] | None:
        """Returns the ids to put between two words, or None if the vocabulary cannot separate words."""
        return []

    @abstractmethod
    def _encode(self, normalized: str) -> list[int]: ...

    @abstractmethod
    def _unknown(self, normalized: str) -> list[str]: ...

    @abstractmethod
    def spelling(self, token_id: int) -> str:
        """Returns the text that a token stands for, with a space for a word boundary."""
