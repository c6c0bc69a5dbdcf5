"""Users' text inside our one-line messages."""

import json
from collections.abc import Sequence


def visible(text: str) -> str:
    """Invisible characters are spelled out, or two words that differ would look alike."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def quote(text: str) -> str:
    """In double quotes, with line breaks and invisible characters spelled out."""
    return visible(json.dumps(text, ensure_ascii=False))


def quote_some(texts: Sequence[str], most: int, counting: bool = False) -> str:
    """The first few, and then dots or the number of the rest."""
    more = len(texts) - most
    return ", ".join(map(quote, texts[:most])) + (f" and {more} more" if counting else ", ...") * (more > 0)
