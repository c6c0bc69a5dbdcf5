"""Pronunciation lexicons, in the forms of Kaldi, CMUdict and flashlight."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import read_text
from jaxspeech.text.quoting import quote

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_PROBABILITY = re.compile(r"\d+\.\d*(e-\d+)?|1")


class Entry(NamedTuple):
    word: str
    units: tuple[str, ...]


def read_lexicon(path: Path) -> dict[Entry, int]:
    """Each entry once, with its first line. Comments and a column of probabilities are left out."""
    rows = {
        number: fields
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if not line.startswith(";;;") and (fields := _without_comment(line.split()))
    }
    if not rows:
        raise InputError(f"{path}: has no entries; each line is a word and then its units")
    weighted = all(len(fields) > 1 and _PROBABILITY.fullmatch(fields[1]) for fields in rows.values())
    entries: dict[Entry, int] = {}
    for number, (word, *units) in rows.items():
        if not (units := units[weighted:]):
            raise InputError(f"{path}:{number}: {quote(word)} has no units after it; part them with spaces")
        entries.setdefault(Entry(_VARIANT.sub("", word), tuple(units)), number)
    return entries


def format_lexicon(entries: Iterable[Entry]) -> str:
    return "".join(f"{word}\t{' '.join(units)}\n" for word, units in entries)


def _without_comment(fields: list[str]) -> list[str]:
    """CMUdict ends some lines with `# remark`. A line that is `#` and more is a remark as a whole."""
    return fields[: fields.index("#")] if "#" in fields[:-1] else fields
