"""Tells a letter's script, and roughly how it sounds, from its Unicode name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import cache

CHINESE_OR_JAPANESE = "Chinese or Japanese"

# A script with less than this share of a text's letters is there by accident, or in a few foreign names.
_STRAY_SHARE = 0.05
# Japanese is written in all of these at once.
_HAN_AND_KANA = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC")
_SOUND = re.compile(r" (?:LETTER|SYLLABLE|CHARACTER|VOWEL SIGN) (.+?)(?: WITH .*)?$")
# These Cyrillic letters have names that begin with another sound than their main one.
_CYRILLIC = {"IE": "E", "IO": "O", "YA": "A", "YU": "U", "YI": "I", "YERU": "I", "SIGN": ""}
_CYRILLIC |= {f"E{consonant}": consonant for consonant in "FLMNRS"}


@cache
def script_of(character: str) -> str | None:
    """Returns a letter's script, such as "Latin", or None for a mark, a digit or any other character."""
    if unicodedata.category(character) not in ("Lu", "Ll", "Lt", "Lo"):
        return None
    script = unicodedata.name(unicodedata.normalize("NFKD", character)[0], "").partition(" ")[0]
    return CHINESE_OR_JAPANESE if script in _HAN_AND_KANA else script.title() or None


def letters_by_script(counts: Mapping[str, int]) -> Counter[str]:
    """Sums counts of characters by script, leaving out what is not a letter."""
    scripts = Counter[str]()
    for character, count in counts.items():
        if script := script_of(character):
            scripts[script] += count
    return scripts


def is_stray(character: str, scripts: Counter[str]) -> bool:
    """Whether a character is a letter of a script that a text, with these counts of letters, hardly uses."""
    script = script_of(character)
    return script is not None and scripts[script] < _STRAY_SHARE * scripts.total()


def latin_sound(character: str) -> str:
    """Returns a Latin capital that sounds roughly like a letter, or "" if its name suggests none.

    Most letters are named after their sound, as in GREEK SMALL LETTER DELTA and DEVANAGARI LETTER KA.
    """
    if not (found := _SOUND.search(name := unicodedata.name(character, ""))):
        return ""
    words = found[1].split()
    if name.startswith("THAI"):  # A consonant's name is its sound and then a word that holds it.
        return words[-1][0] if words[0] == "SARA" else "" if words[0].startswith("MAI") else words[0][0]
    return _CYRILLIC.get(words[-1], words[-1][0]) if name.startswith("CYRILLIC") else words[-1][0]
