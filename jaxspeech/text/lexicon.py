"""Pronunciation lexicons, in the forms of Kaldi, CMUdict and flashlight."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import read_text
from jaxspeech.text.ngram import UNKNOWN
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DISAMBIGUATION = re.compile(r"#\d+")
_PROBABILITY = re.compile(r"\d*\.\d+(e-\d+)?|\d+e-\d+")


class Entry(NamedTuple):
    word: str
    units: tuple[str, ...]


def read_lexicon(path: Path) -> dict[Entry, int]:
    """Each entry once, with its first line. Comments, probabilities and Kaldi's `#1` marks are left out."""
    rows = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.startswith(";;;") and (fields := _without_comment(line.split())):
            word, tab, _ = line.strip().partition("\t")
            if tab and len(word.split()) > 1:
                raise InputError(f"{path}:{number}: {quote(word)} is several words; give each its own line")
            rows[number] = fields
    if not rows:
        raise InputError(f"{path}: has no entries; each line is a word and then its units")
    # A 1 may be a unit, unless a fraction follows it or its column holds nothing but those two.
    firsts = {"".join(fields[1:2]) for fields in rows.values()}
    weighted = firsts != {"1"} and all(map(_PROBABILITY.fullmatch, firsts - {"1"}))
    entries: dict[Entry, int] = {}
    for number, (word, *units) in rows.items():
        fractions = [at + 1 for at, unit in enumerate(units[:4]) if _PROBABILITY.fullmatch(unit)]
        units = [unit for unit in units[max([weighted, *fractions]) :] if not _DISAMBIGUATION.fullmatch(unit)]
        if not units:
            raise InputError(f"{path}:{number}: {quote(word)} has no units after it; part them with spaces")
        entries.setdefault(Entry(_VARIANT.sub("", word), tuple(units)), number)
    return entries


def written_form(word: str, normalizer: Normalizer) -> str:
    """As transcripts have it. A `[noise]`, or a word that the rules would erase or split, stays whole."""
    if word.lower() == UNKNOWN:
        return UNKNOWN
    normalized = normalizer(word)
    whole = len(normalized.split()) == 1 and word[0] not in "[<{!"
    return normalized if whole else replace(normalizer, punctuation="keep")(word)


def format_lexicon(entries: Iterable[Entry]) -> str:
    return "".join(f"{word}\t{' '.join(units)}\n" for word, units in entries)


def _without_comment(fields: list[str]) -> list[str]:
    """CMUdict ends some lines with `# remark`. In a spelling that ends with `|`, a `#` is a unit."""
    return fields[: fields.index("#")] if "#" in fields[:-1] and fields[-1] != "|" else fields
