"""Pronunciation lexicons, in the forms of Kaldi, CMUdict and flashlight."""

import csv
import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import read_text
from jaxspeech.text.ngram import UNKNOWN
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote

_log = logging.getLogger(__name__)

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DISAMBIGUATION = re.compile(r"#\d+")
_PROBABILITY = re.compile(r"(\d*\.|[01],)\d+([eE]-\d+)?|\d+[eE]-\d+")
# A first cell and what parts it from the next. Tabs need a table's rules only where cells are quoted.
_FIRST_CELL = re.compile(r'(?:"[^"]+"|[^\s,;]+) *([,;]|\t(?="[^"]+"$))')
_WORD_HEADING = re.compile(r"(head)?words?|graphemes?|orthography|entry", re.I)
_UNITS_HEADING = re.compile(r"pron(unciations?)?|phone(me)?s?|units|tokens|spelling|transcription|ipa", re.I)
_HEADER_WITHIN = 5


class Entry(NamedTuple):
    word: str
    units: tuple[str, ...]


def read_lexicon(path: Path) -> dict[Entry, int]:
    """Each entry once, with its first line. Comments, probabilities and Kaldi's `#1` marks are left out."""
    rows = _below_header(_rows(path), path)
    if not rows:
        raise InputError(f"{path}: has no entries; each line is a word and then its units")
    # A 1 may be a unit, unless a fraction follows it or its column holds nothing but those two.
    firsts = {"".join(fields[1:2]) for fields in rows.values()}
    weighted = firsts != {"1"} and all(map(_PROBABILITY.fullmatch, firsts - {"1"}))
    entries: dict[Entry, int] = {}
    for number, (word, *units) in rows.items():
        if len(word.split()) != 1:
            cause = (
                "is several words; give each its own line" if word else "is no word; fill the first column"
            )
            raise InputError(f"{path}:{number}: {quote(word)} {cause}")
        fractions = [at + 1 for at, unit in enumerate(units[:4]) if _PROBABILITY.fullmatch(unit)]
        units = [unit for unit in units[max([weighted, *fractions]) :] if not _DISAMBIGUATION.fullmatch(unit)]
        if not units:
            raise InputError(f"{path}:{number}: {quote(word)} has no units after it; part them with spaces")
        entries.setdefault(Entry(_VARIANT.sub("", word), tuple(units)), number)
    _warn_of_title(entries, path)
    return entries


def table_separator(lines: Collection[str]) -> str | None:
    """What a spreadsheet put after the word on most of these lines, if anything."""
    found = [cell[1] for line in lines if (cell := _FIRST_CELL.match(line))]
    return next((each for each in ";,\t" if found.count(each) > len(lines) / 2), None)


def written_form(word: str, normalizer: Normalizer) -> str:
    """As transcripts have it. A `[noise]`, or a word that the rules would erase or split, stays whole."""
    if word.lower() == UNKNOWN:
        return UNKNOWN
    normalized = normalizer(word)
    whole = len(normalized.split()) == 1 and word[0] not in "[<{!"
    return normalized if whole else replace(normalizer, punctuation="keep")(word)


def format_lexicon(entries: Iterable[Entry]) -> str:
    return "".join(f"{word}\t{' '.join(units)}\n" for word, units in entries)


def _rows(path: Path) -> dict[int, list[str]]:
    """Each line's word, and the fields after it."""
    numbered = enumerate((line.lstrip("\ufeff").strip() for line in read_text(path).split("\n")), 1)
    lines = {number: line for number, line in numbered if line.strip(",;") and not line.startswith(";;;")}
    separator, rows = table_separator(lines.values()), {}
    for number, line in lines.items():
        try:
            cells = next(csv.reader([line], delimiter=separator)) if separator else line.split("\t")
        except csv.Error as error:
            raise InputError(f"{path}:{number}: cannot be read as a table's row: {error}") from error
        if fields := _without_comment(" ".join(cells).split()):
            # As one field, several words are refused later, unless they are a title.
            whole = len(cells) > 1 and len(cells[0].split()) != 1
            rows[number] = [cells[0].strip(), *fields[1:]] if whole else fields
    return rows


def _below_header(rows: dict[int, list[str]], path: Path) -> dict[int, list[str]]:
    for place, (number, (word, *rest)) in enumerate(list(rows.items())[:_HEADER_WITHIN]):
        if _WORD_HEADING.fullmatch(word) and any(map(_UNITS_HEADING.fullmatch, rest)):
            if place:
                _log.warning("%s:%d: is a header, so the lines above it are left out", path, number)
            return {later: fields for later, fields in rows.items() if later > number}
        if _UNITS_HEADING.fullmatch(word) and any(map(_WORD_HEADING.fullmatch, rest)):
            raise InputError(f"{path}:{number}: has the units before the word; put the word's column first")
    return rows


def _warn_of_title(entries: dict[Entry, int], path: Path) -> None:
    """With no header under it, a title shows only by units that are longer than any other line's."""
    first, *others = entries
    longest = max((len(unit) for entry in others for unit in entry.units), default=0)
    if others and first.word[0] not in "[<{!" and max(map(len, first.units)) > max(longest, 3):
        _log.warning(
            '%s:%d: is read as the word %s and its units; if it is a title, put "# " before it',
            path,
            entries[first],
            quote(first.word),
        )


def _without_comment(fields: list[str]) -> list[str]:
    """CMUdict ends some lines with `# remark`. In a spelling that ends with `|`, a `#` is a unit."""
    return fields[: fields.index("#")] if "#" in fields[:-1] and fields[-1] != "|" else fields
