"""Builds HTML, escaping every string that is not already `Markup`."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence


class Markup(str):
    """An HTML string that is safe to insert unescaped. Plain strings, such as user text, get escaped."""


def joined(parts: Iterable[object]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else html.escape(str(part)) for part in parts))


def tag(name: str, *content: object, attributes: Mapping[str, object] | None = None) -> Markup:
    stated = "".join(f' {key}="{html.escape(str(value))}"' for key, value in (attributes or {}).items())
    return Markup(f"<{name}{stated}>" + ("" if name == "img" else f"{joined(content)}</{name}>"))


def styled(name: str, style: str, *content: object) -> Markup:
    return tag(name, *content, attributes={"class": style})


def table(columns: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("tr", *(tag("th", column) for column in columns))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return styled("div", "scrolls", tag("table", head, *body))


def embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image(kind: str, content: bytes, description: str) -> Markup:
    return tag("img", attributes={"src": embedded(kind, content), "alt": description})
