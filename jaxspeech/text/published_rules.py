"""The text normalisers with which published Whisper results are scored."""

import unicodedata
from collections.abc import Callable
from typing import Literal

from jaxspeech.core.errors import InputError

Rules = Literal["english", "basic"]

# These are the scripts of India and South-East Asia, whose vowels are combining marks.
_BLOCKS = (range(0x0900, 0x10A0), range(0x1780, 0x1800))
_PRIVATE_USE = 0xF0000


def published_normalizer(rules: Rules) -> Callable[[str], str]:
    """Returns Whisper's English or basic normaliser, changed only to keep vowel signs.

    The originals drop or space out every combining mark, which cuts a Hindi word into bare consonants. Such
    marks are hidden from them as private-use characters.
    """
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    original = EnglishTextNormalizer() if rules == "english" else BasicTextNormalizer()
    signs = [code for block in _BLOCKS for code in block if unicodedata.category(chr(code)).startswith("M")]
    hide, show = {code: code + _PRIVATE_USE for code in signs}, {code + _PRIVATE_USE: code for code in signs}

    def normalized(text: str) -> str:
        hidden = unicodedata.normalize("NFKC", text).translate(hide)
        try:
            return " ".join(original(hidden).translate(show).split())
        except (ValueError, AssertionError) as error:  # Python refuses to convert thousands of digits.
            cause = "a number in it is too long"
            raise InputError(f"the {rules} normaliser cannot read the text: {cause}") from error

    return normalized
