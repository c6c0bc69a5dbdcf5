"""Quotes users' text inside one-line messages."""

import json
import re
import unicodedata
from collections.abc import Sequence

# Python counts these as printable, though they leave no mark.
_IGNORABLE = re.compile("VARIATION SELECTOR|FILLER$|GRAPHEME JOINER|PATTERN BLANK")


def visible(text: str) -> str:
    """Escapes unprintable characters, so that two strings that differ do not look alike."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shown(token: str) -> str:
    """Returns a token as it can stand in a list: a leading combining mark gets a dotted circle to sit on."""
    if any(_IGNORABLE.search(unicodedata.name(each, "")) for each in token):
        return ascii(token)[1:-1]
    text = visible(token).replace(" ", r"\x20")
    return f"\N{DOTTED CIRCLE}{text}" if text and unicodedata.category(text[0])[0] == "M" else text


def shown_some(tokens: Sequence[str], most: int) -> str:
    """Returns the first `most` tokens with spaces between them, and then "..." if there are more."""
    return " ".join([*map(shown, tokens[:most]), *(["..."] if tokens[most:] else [])])


def quote(text: str) -> str:
    return visible(json.dumps(text, ensure_ascii=False))


def quote_some(texts: Sequence[str], most: int, counting: bool = False) -> str:
    """Returns the first `most` texts, quoted and separated by commas.

    If there are more, the result ends in "...", or in "and N more" with `counting`.
    """
    quoted = ", ".join(map(quote, texts[:most]))
    if len(texts) <= most:
        return quoted
    return f"{quoted} and {len(texts) - most} more" if counting else f"{quoted}, ..."
