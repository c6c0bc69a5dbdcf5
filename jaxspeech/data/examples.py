"""Tokenised training utterances. Token ids are packed as bytes, to save time and memory on big corpora."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.spellings import Mark
from jaxspeech.data.utterance import Utterance
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer

_MOST_CACHED_WORDS = 500_000
_NO_ID = 255
# The fastest talkers say about 50 letters a second. The spare ones allow for tags such as [laughter].
_MOST_LETTERS_A_SECOND = 60
_SPARE_LETTERS = 60
# Given a row and its number of tokens, this returns why the model cannot train on it, or else None.
Objection: TypeAlias = Callable[[Utterance, int], str | None]


@dataclass(frozen=True, slots=True)
class Example:
    utterance: Utterance
    labels: np.ndarray


@dataclass(frozen=True)
class Examples:
    utterances: list[Utterance]
    packed: list[bytes]
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, number: int) -> Example:
        labels = np.frombuffer(self.packed[number], self.dtype).astype(np.int32)
        return Example(self.utterances[number], labels)

    def seconds(self) -> np.ndarray:
        return np.array([utterance.seconds for utterance in self.utterances])

    def label_counts(self) -> np.ndarray:
        return np.fromiter(map(len, self.packed), np.int64) // self.dtype.itemsize


def encode_examples(
    utterances: Sequence[Utterance],
    tokenizer: Tokenizer,
    max_seconds: float,
    objection: Objection | None = None,
) -> tuple[Examples, list[str]]:
    """Tokenises the utterances, and returns the examples and a message for each that was left out."""
    words = _PackedWords(tokenizer)
    examples, problems = Examples([], [], words.dtype), []
    for utterance in utterances:
        if utterance.seconds > max_seconds:
            problems += overlong([utterance], max_seconds)
            continue
        try:
            packed = words.pack(utterance.text)
            if objection and (cause := objection(utterance, len(packed) // words.dtype.itemsize)):
                raise InputError(cause)
            examples.packed.append(packed)
            examples.utterances.append(utterance)
        except InputError as error:
            problems.append(f"{utterance.where}: {error}")
    return examples, problems


def overlong(utterances: Sequence[Utterance], max_seconds: float) -> list[str]:
    """Returns a message for each utterance that is too long to train on."""
    return [
        f"{row.where}: lasts {row.seconds:.1f} s, over data.max_seconds={max_seconds:g}; "
        "cut it up with jaxspeech align AUDIO TEXT --cut DIR"
        for row in utterances
        if row.seconds > max_seconds
    ]


def wordy(row: Utterance) -> str | None:
    """Returns an error message if a transcript is too long for anyone to say in its audio, or else None."""
    most = _MOST_LETTERS_A_SECOND * row.seconds + _SPARE_LETTERS
    if len(row.text) > most and (letters := sum(map(len, row.text.split()))) > most:
        return (
            f"{row.where}: utterance {quote(row.id)} ({row.seconds:.2f} s) is too short for its transcript "
            f"of {letters:,} characters, which nobody could say in that time"
        )
    return None


def without_wordy(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[str]]:
    """Drops utterances with more text than anyone could say. Returns the rest, and a message per drop."""
    problems = list(map(wordy, utterances))
    kept = [row for row, problem in zip(utterances, problems, strict=True) if not problem]
    return kept, list(filter(None, problems))


class _PackedWords(dict[str, bytes]):
    """Tokenises texts into token ids packed as bytes, and is itself the cache from each word to its ids.

    Words can be tokenised one at a time because no token spans two words.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.dtype = np.min_scalar_type(len(tokenizer) * (len(Mark) if tokenizer.choices else 1) - 1)
        self._tokenizer = tokenizer
        self._gap = None if (gap := tokenizer.word_gap()) is None else self._bytes(gap)
        self._letters = _letter_ids(tokenizer)

    def pack(self, text: str) -> bytes:
        if self._letters and text.isascii() and "  " not in text:
            ids = text.strip().encode().translate(self._letters)
            if _NO_ID not in ids:
                return ids
        if self._gap is not None:
            try:
                return b"".join(map(self.__getitem__, text.split())).removesuffix(self._gap)
            except InputError:
                pass  # Encoding the whole text below gives an error that names all its unknown characters.
        return self._bytes(self._tokenizer.encode(text))

    def __missing__(self, word: str) -> bytes:
        ids = self._bytes(self._tokenizer.encode(word))
        packed = ids + self._gap if ids and self._gap else ids
        if len(self) < _MOST_CACHED_WORDS:
            self[word] = packed
        return packed

    def _bytes(self, ids: list[int]) -> bytes:
        return np.array(ids, self.dtype).tobytes()


def _letter_ids(tokenizer: Tokenizer) -> bytes | None:
    """Returns a `bytes.translate` table from ASCII to token ids, for fast character-level tokenising.

    Returns None if the tokens are not single characters, or if their ids do not fit in a byte.
    """
    if not isinstance(tokenizer, CharacterTokenizer) or tokenizer.has_digraphs or len(tokenizer) > _NO_ID:
        return None
    table = bytearray([_NO_ID] * 256)
    for code in range(128):
        with suppress(InputError):
            if ids := tokenizer.word_gap() if chr(code) == " " else tokenizer.encode(chr(code)):
                table[code] = ids[0]
    return bytes(table)
