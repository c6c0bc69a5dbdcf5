"""Case conversion that handles Turkish I, and Greek final sigma and accents.

With `str.lower` and `str.upper`, a word in these languages can come out differently depending on the case
that it was written in. These functions give it a single spelling.
"""

import itertools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from jaxspeech.io.loading import in_groups

Case = Literal["keep", "lower", "upper"]

DOTLESS_I, DOTTED_I = "\N{LATIN SMALL LETTER DOTLESS I}", "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
SIGMA, FINAL_SIGMA = "\N{GREEK SMALL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"

_TEXTS_AT_ONCE = 1000
_ACCENT = "[\u0300-\u036f]"
_NEEDLESS_DOT = re.compile(f"[i{DOTLESS_I}]\N{COMBINING DOT ABOVE}+")
_BARE_SMALL_I, _BARE_CAPITAL_I = re.compile(f"i(?!{_ACCENT})"), re.compile(f"I(?!{_ACCENT})")
# A sigma before an apostrophe is not final, as the word's last vowel was only left out.
_LAST_SIGMA = re.compile(rf"(?<=[^\W\d_]|{_ACCENT}){SIGMA}(?![^\W\d_]|{_ACCENT}|['\u2019])")
_GREEK = re.compile(rf"(?:(?=\w)[\u0386-\u03ce\u1f00-\u1fff]{_ACCENT}*)+")
_GREEK_ACCENT = re.compile("[\u0300\u0301\u0313\u0314\u0342]")
_ONLY_TURKIC = re.compile(f"[{DOTLESS_I}{DOTTED_I}ğĞ]")
_TURKIC_LETTERS = f"çğöşüə{DOTLESS_I}"
# Turkish writes these too, but so do many other languages.
_NEUTRAL_LETTERS = "abcdefghijklmnoprstuvyzâîû"


def only_case(texts: Iterable[str]) -> Case:
    """Returns `upper` or `lower` if all letters of the texts have that case, and otherwise `keep`."""
    text = "".join(map(_without_repeats, map("".join, in_groups(texts, _TEXTS_AT_ONCE))))
    return "upper" if text.isupper() else "lower" if text.islower() else "keep"


def _without_repeats(text: str) -> str:
    """Shortens ASCII text to its different letters, which are quicker to find than to test one by one."""
    return "".join(filter(text.__contains__, string.ascii_letters)) if text.isascii() else text


def is_turkic(texts: Iterable[str]) -> bool:
    """Tells whether `texts` look Turkish or Azeri, where the lower case of `I` is a dotless i.

    `texts` may also be a vocabulary's characters. A few Turkish names in another language are not enough:
    letters typical of Turkish must outnumber the letters that Turkish lacks.
    """
    texts = list(texts)
    if not any(DOTLESS_I in text or DOTTED_I in text for text in itertools.filterfalse(str.isascii, texts)):
        return False
    counts = Counter("".join(texts).replace(DOTTED_I, DOTLESS_I).lower())
    # German shares "ö" and "ü", so with a few names its vocabulary would pass the count below.
    if counts["ä"] + counts["ß"] >= counts[DOTLESS_I]:
        return False
    telling = sum(count for each, count in counts.items() if each.islower() and each not in _NEUTRAL_LETTERS)
    return 2 * sum(counts[each] for each in _TURKIC_LETTERS) > telling


def small_letters(text: str, turkic: bool) -> str:
    """Lower-cases text, by the Turkish rules for `I` if `turkic`.

    Every Greek sigma gets its non-final form, even at the end of a word.
    """
    if text.isascii() and not turkic:
        return text.lower()
    if turkic:
        text = _BARE_CAPITAL_I.sub(DOTLESS_I, text)
    elif "I" in text:  # Amid another language, a word's own letters can show that it is Turkish.
        words = text.split()
        text = " ".join(small_letters(word, True) if _ONLY_TURKIC.search(word) else word for word in words)
    return _NEEDLESS_DOT.sub("i", text.lower()).replace(FINAL_SIGMA, SIGMA)


def capital_letters(small: str, turkic: bool) -> str:
    return (_BARE_SMALL_I.sub(DOTTED_I, small) if turkic else small).upper()


def with_final_sigma(small: str) -> str:
    return _LAST_SIGMA.sub(FINAL_SIGMA, small) if SIGMA in small else small


def without_greek_accents(text: str) -> str:
    """Removes the accents and breathings that Greek leaves out of words in capitals. A diaeresis stays."""

    def bare(letters: re.Match[str]) -> str:
        decomposed, removed = _GREEK_ACCENT.subn("", unicodedata.normalize("NFD", letters[0]))
        return unicodedata.normalize("NFC", decomposed) if removed else letters[0]

    return _GREEK.sub(bare, text)
