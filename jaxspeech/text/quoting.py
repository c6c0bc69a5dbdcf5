"""Users' text inside our one-line messages."""

import json


def quote(text: str) -> str:
    """In double quotes, with line breaks and invisible characters spelled out."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in quoted)
