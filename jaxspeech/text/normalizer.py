"""Text normalisation, saved with a model and applied alike to training text, references and hypotheses."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

from jaxspeech.core.errors import InputError
from jaxspeech.io.loading import in_groups
from jaxspeech.text.alphabet import Alphabet
from jaxspeech.text.casing import Case, is_turkic
from jaxspeech.text.word_marks import (
    APOSTROPHES,
    ASCII_MARKS_IN_WORDS,
    is_part_of_word,
    is_punctuation,
    with_only_word_marks,
)

Form = Literal["NFC", "NFKC", "none"]
Punctuation = Literal["keep", "remove", "in_words"]

_TEXTS_AT_ONCE = 100


@dataclass(frozen=True)
class Normalizer:
    """Normalises a text's Unicode form, case and punctuation, and collapses white space to single spaces.

    Removed punctuation is replaced by a space, except that an apostrophe inside a word stays, as `'`. With
    `in_words`, hyphens and the other marks of a word's spelling stay too, as do signs that are read aloud.
    `turkic` selects Turkish casing of the letter I, and None means not yet decided. `letters` holds the
    characters of a tokeniser's vocabulary. Normalisation avoids turning a word made of those characters into
    a word that needs others.
    """

    form: Form = "NFKC"
    case: Case = "keep"
    punctuation: Punctuation = "keep"
    turkic: bool | None = field(default=None, compare=False, repr=False)
    letters: Alphabet = field(default_factory=Alphabet, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, choices in (("form", Form), ("case", Case), ("punctuation", Punctuation)):
            if (value := getattr(self, name)) not in get_args(choices):
                raise InputError(f"normaliser {name} {value!r} is not one of {', '.join(get_args(choices))}")

    def __call__(self, text: str) -> str:
        normalized = self._standard(text)
        if not self.letters.characters or self.letters.writes(normalized):
            return normalized
        return " ".join(filter(None, map(self._in_own_letters, text.split())))

    def for_language_of(self, texts: Iterable[str]) -> Self:
        """Returns a copy whose `turkic` flag says whether `texts` look Turkish or Azeri.

        If the flag is already True or False, the normaliser is returned unchanged.
        """
        return replace(self, turkic=is_turkic(texts)) if self.turkic is None else self

    def for_vocabulary(self, characters: Iterable[str]) -> Self:
        letters = Alphabet(characters)
        return replace(self.for_language_of(letters.characters), letters=letters)

    def alphabet(self, texts: Iterable[str]) -> set[str]:
        """Returns the set of characters in the normalised texts, without the space."""
        words, met = set[str](), b""
        # No rule spans words, and ASCII normalises alike in any context, so most texts can be skipped.
        exceptions = set({"keep": b"", "remove": b"'", "in_words": ASCII_MARKS_IN_WORDS}[self.punctuation])
        for group in in_groups(texts, _TEXTS_AT_ONCE):
            if (joined := "".join(group)).isascii() and not joined.encode().translate(None, met):
                continue
            for text in group:
                if not text.isascii():
                    words.update(text.split())
                elif new := text.encode().translate(None, met):
                    words.update(text.split())
                    met += bytes(set(new) - exceptions)
        return set(self(" ".join(words))) - {" "}

    def _standard(self, text: str) -> str:
        # Punctuation goes before the case changes, because a sigma's form depends on where its word ends.
        text = self._unpunctuated(self._compose(text))
        if self.case != "keep":
            change = self.letters.lower if self.case == "lower" else self.letters.upper
            # A change of case can split a letter from its accent again.
            text = self._compose(change(text, bool(self.turkic)))
        return " ".join(text.split())

    def _in_own_letters(self, word: str) -> str:
        """Normalises a word, replacing characters that the vocabulary lacks with equivalents that it has."""
        spelt = self._standard(word)
        if self.form != "none":
            spelt = self.letters.respelt(spelt, self.form)
        if self.punctuation != "keep":
            spelt = spelt.replace("'", next(filter(self.letters.writes, APOSTROPHES), "'"))
        in_case = self.case == "keep" or word == (word.lower() if self.case == "lower" else word.upper())
        fitted = in_case and self.letters.writes(word) and " " not in self._unpunctuated(word)
        return word if fitted and not self.letters.writes(spelt) else spelt

    def _compose(self, text: str) -> str:
        return text if self.form == "none" else self.letters.composed(text, self.form)

    def _unpunctuated(self, text: str) -> str:
        if self.punctuation == "keep":
            return text
        if self.punctuation == "in_words":
            return with_only_word_marks(text)
        return "".join(map(_without_punctuation, " " + text, text, text[1:] + " "))


def _without_punctuation(before: str, character: str, after: str) -> str:
    if character in APOSTROPHES and is_part_of_word(before) and is_part_of_word(after):
        return "'"
    return " " if is_punctuation(character) else character
