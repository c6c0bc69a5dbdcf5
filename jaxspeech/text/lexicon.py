"""Pronunciation lexicons, in the forms of Kaldi, CMUdict and flashlight."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import read_text
from jaxspeech.text.quoting import quote

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_PROBABILITY = re.compile(r"\d*\.\d+(e-\d+)?|\d+e-\d+")


class Entry(NamedTuple):
    word: str
    units: tuple[str, ...]


def read_lexicon(path: Path) -> dict[Entry, int]:
    """Each entry once, with its first line. Comments and columns of probabilities are left out."""
    rows = {
        number: fields
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if not line.startswith(";;;") and (fields := _without_comment(line.split()))
    }
    if not rows:
        raise InputError(f"{path}: has no entries; each line is a word and then its units")
    # A 1 may be a unit, unless it stands in a column that is otherwise all fractions.
    firsts = {"".join(fields[1:2]) for fields in rows.values()}
    weighted = firsts != {"1"} and all(map(_PROBABILITY.fullmatch, firsts - {"1"}))
    entries: dict[Entry, int] = {}
    for number, (word, *units) in rows.items():
        if not (units := list(itertools.dropwhile(_PROBABILITY.fullmatch, units[weighted:]))):
            raise InputError(f"{path}:{number}: {quote(word)} has no units after it; part them with spaces")
        entries.setdefault(Entry(_VARIANT.sub("", word), tuple(units)), number)
    return entries


def format_lexicon(entries: Iterable[Entry]) -> str:
    return "".join(f"{word}\t{' '.join(units)}\n" for word, units in entries)


def _without_comment(fields: list[str]) -> list[str]:
    """CMUdict ends some lines with `# remark`. A line that is `#` and more is a remark as a whole."""
    return fields[: fields.index("#")] if "#" in fields[:-1] else fields
