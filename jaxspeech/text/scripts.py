"""Splits and joins words. In Chinese and Japanese, which have no spaces, each character is a word."""

import re
from collections.abc import Iterable
from functools import cache

from jaxspeech.text.word_marks import is_punctuation

UNSPACED = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_NEEDLESS_SPACE = re.compile(rf"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")


def split_words(text: str) -> list[str]:
    return _WORD.findall(text)


def without_unspaced(text: str) -> str:
    return UNSPACED_CHARACTER.sub("", text)


def without_needless_spaces(text: str) -> str:
    return _NEEDLESS_SPACE.sub("", text)


def join_words(words: Iterable[str]) -> str:
    return without_needless_spaces(" ".join(words))


def folded(text: str) -> str:
    """Folds case, turns punctuation other than apostrophes into spaces, and spaces out Chinese characters."""
    return "".join(map(_folded_character, text))


@cache
def _folded_character(character: str) -> str:
    if character in "'\N{RIGHT SINGLE QUOTATION MARK}":
        return "'"
    if is_punctuation(character):
        return " "
    return f" {character} " if UNSPACED_CHARACTER.match(character) else character.casefold()
