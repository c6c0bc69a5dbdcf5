"""The languages that Whisper has tokens for, and the ways in which users name them."""

import re

from jaxspeech.core.errors import InputError
from jaxspeech.text.quoting import quote

# These are in the order of their tokens. Only large-v3 and its descendants have the last.
_TABLE = """
en English, zh Chinese, de German, es Spanish, ru Russian, ko Korean, fr French, ja Japanese, pt Portuguese,
tr Turkish, pl Polish, ca Catalan, nl Dutch, ar Arabic, sv Swedish, it Italian, id Indonesian, hi Hindi,
fi Finnish, vi Vietnamese, he Hebrew, uk Ukrainian, el Greek, ms Malay, cs Czech, ro Romanian, da Danish,
hu Hungarian, ta Tamil, no Norwegian, th Thai, ur Urdu, hr Croatian, bg Bulgarian, lt Lithuanian, la Latin,
mi Maori, ml Malayalam, cy Welsh, sk Slovak, te Telugu, fa Persian, lv Latvian, bn Bengali, sr Serbian,
az Azerbaijani, sl Slovenian, kn Kannada, et Estonian, mk Macedonian, br Breton, eu Basque, is Icelandic,
hy Armenian, ne Nepali, mn Mongolian, bs Bosnian, kk Kazakh, sq Albanian, sw Swahili, gl Galician,
mr Marathi, pa Punjabi, si Sinhala, km Khmer, sn Shona, yo Yoruba, so Somali, af Afrikaans, oc Occitan,
ka Georgian, be Belarusian, tg Tajik, sd Sindhi, gu Gujarati, am Amharic, yi Yiddish, lo Lao, uz Uzbek,
fo Faroese, ht Haitian, ps Pashto, tk Turkmen, nn Nynorsk, mt Maltese, sa Sanskrit, lb Luxembourgish,
my Burmese, bo Tibetan, tl Tagalog, mg Malagasy, as Assamese, tt Tatar, haw Hawaiian, ln Lingala, ha Hausa,
ba Bashkir, jw Javanese, su Sundanese, yue Cantonese
"""
_OTHER_NAMES = """
zh Mandarin, zh cmn, es Castilian, ca Valencian, nl Flemish, he iw, ro Moldovan, no nb, fa Farsi, pa Panjabi,
si Sinhalese, my Myanmar, tl Filipino, tl fil, jw jv, yue zh-yue, ht Haitian Creole, nn Norwegian Nynorsk
"""
_ROWS = [row.lower().strip().split(" ", 1) for row in f"{_TABLE},{_OTHER_NAMES}".split(",")]
_CODE_OF = {name: code for code, name in _ROWS} | {code: code for code, _ in _ROWS}
LANGUAGES = tuple(row.split()[0] for row in _TABLE.split(","))
DETECT = "auto"
_REGION = re.compile(r"([-_]([a-z]{2}|[a-z]{4}|\d{3}))+$| \(.*\)$")


def language_name(code: str) -> str:
    """Returns the English name, in lower case, for one of Whisper's codes."""
    return next((name for own, name in _ROWS if own == code), code)


def language_code(name: object) -> str:
    """Returns Whisper's code for a language written like `fr`, `French`, `fr-CA` or `<|fr|>`."""
    written = name.strip("<|> ").lower() if isinstance(name, str) else ""
    if not (code := _CODE_OF.get(_REGION.sub("", written))):
        raise InputError(
            f"language {quote(str(name))} is none of Whisper's; give a code such as fr, or an English name. "
            "For a language that Whisper lacks, set model.language or --language to a related one"
        )
    return code
