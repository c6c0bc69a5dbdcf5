"""Removes a sentence's punctuation, and keeps the marks that belong to the spelling of its words."""

import re
import unicodedata

APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}\N{FULLWIDTH APOSTROPHE}"

_HYPHENS = "-\N{HYPHEN}\N{NON-BREAKING HYPHEN}"
# Catalan's middle dot, Hebrew's hyphen and mark of abbreviations, and Armenian's apostrophe and hyphen.
_BETWEEN_LETTERS = "\u00b7\u05be\u05f4\u055a\u058a"
# Hebrew's geresh changes the sound of the letter before it, and Tibetan's tsheg ends a syllable.
_AFTER_A_LETTER = "\u05f3\u0f0b"
# Armenian writes its marks of emphasis, exclamation and question over a vowel, in the middle of the word.
_OVER_A_LETTER = "\u055b\u055c\u055e"
_IN_NUMBERS = ".,:/\N{ARABIC DECIMAL SEPARATOR}\N{ARABIC THOUSANDS SEPARATOR}"
_READ_ALOUD = "%&@#\N{SECTION SIGN}\N{PER MILLE SIGN}\N{ARABIC PERCENT SIGN}"
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
# Whether these are kept depends on their neighbours.
ASCII_MARKS_IN_WORDS = b"'-.,:/"


def with_only_word_marks(text: str) -> str:
    return _NOT_A_LETTER.sub(_replacement, text)


def is_sentence_mark(character: str) -> bool:
    """Whether a character is punctuation that no word holds, as opposed to a hyphen or an apostrophe."""
    return with_only_word_marks(f"a{character}a") in ("a a", "aa") and not character.isspace()


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P"


def is_part_of_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def _replacement(found: re.Match[str]) -> str:
    mark, text, at = found[0], found.string, found.start()
    if not is_punctuation(mark) or mark in _READ_ALOUD:
        return mark
    before, after = text[at - 1] if at else " ", text[at + 1 : at + 2] or " "
    if mark in _OVER_A_LETTER:
        return ""
    if mark in _AFTER_A_LETTER and is_part_of_word(before):
        return mark
    if not (is_part_of_word(before) and is_part_of_word(after)):
        return " "
    if mark in _BETWEEN_LETTERS or (mark in _IN_NUMBERS and before.isdecimal() and after.isdecimal()):
        return mark
    return "'" if mark in APOSTROPHES else "-" if mark in _HYPHENS else " "
