"""Reads JSON and JSON Lines manifests, in the formats of jaxspeech, NeMo, FunASR, WeNet and SpeechBrain."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.data.columns import Columns, MissingColumn, is_speechbrain, json_columns, matching
from jaxspeech.data.layouts.audio_paths import locate, starts_with_variable, working_folder
from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.layouts.speechbrain import with_span_in_seconds
from jaxspeech.data.layouts.table import check_one_reading
from jaxspeech.data.rows import check_unicode, json_type, to_utterance, whole_file_utterances, written_seconds
from jaxspeech.io.loading import in_groups
from jaxspeech.io.text_files import check_nesting
from jaxspeech.text.quoting import quote

Record = tuple[int, dict[str, Any]]

_EXAMPLE = '{"audio": "a.wav", "text": "hello"}'
_TOOLKITS = {"audio_filepath": "NeMo", "source": "FunASR", "wav": "WeNet"}
_ARRAY = re.compile(r"\[\s*(\{|\]?$)")
_KEYED = re.compile(r'\{\s*"[^"]*"\s*:\s*\{')
_SPACE = re.compile(r"\s*")
_ROWS_AT_ONCE = 128


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise InputError(f"key {quote(repeated)} appears twice")
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)


class _Rows:
    """Adds JSON rows to a listing, and notes which keys they use.

    `first_lines` gives the first line with each pair of an audio key and a text key. `foreign` is the columns
    of the last row in another toolkit's format, and `unnamed` is the problem of the first that lacks a key.
    """

    def __init__(self, path: Path, listing: Listing) -> None:
        self._path, self._listing = path, listing
        self._columns_of = lru_cache(256)(self._find_columns)
        self.first_lines: dict[tuple[str, str | None], int] = {}
        self.foreign: Columns | None = None
        self.unnamed: str | None = None

    def add(self, line: int, row: dict[str, Any]) -> None:
        if None in row.values():  # A table written as JSON has a null for each empty cell.
            row = {key: value for key, value in row.items() if value is not None or key in ("audio", "text")}
        row = with_span_in_seconds(row) if is_speechbrain(row) else row
        try:
            columns = self._columns_of(tuple(row))
            self.first_lines.setdefault((columns.audio, columns.text), line)
            if not self._listing.options.first_rules:
                _unquote_times(row, columns)
            utterance = to_utterance(row, columns, self._path, line)
            check_unicode(utterance)
            self._listing.add_row(utterance, row, columns)
            self.foreign = self.foreign if columns.own else columns
        except InputError as error:
            self._listing.problem(self._path, line, str(error))
            if isinstance(error, MissingColumn):
                self.unnamed = self.unnamed or f"{self._path}:{line}: {error}"

    def add_together(self, records: Sequence[Record]) -> bool:
        """Adds all the rows at once if they are alike, simple and faultless, and returns whether it did."""
        lines, rows = zip(*records, strict=True)
        keys = tuple(rows[0])
        if is_speechbrain(keys) or not all(map(keys.__eq__, map(tuple, rows))):
            return False
        cells = dict(zip(keys, zip(*map(dict.values, rows), strict=True), strict=True))
        if any(not all(column) and None in column for column in cells.values()):  # `all` is the quicker test.
            return False
        try:
            if not (columns := self._columns_of(keys)).are_simple:
                return False
            self._listing.add_all(whole_file_utterances(cells, columns, self._path, lines))
        except InputError:
            return False
        self.first_lines.setdefault((columns.audio, columns.text), lines[0])
        self.foreign = self.foreign if columns.own else columns
        return True

    def _find_columns(self, keys: tuple[str, ...]) -> Columns:
        self._listing.keys |= dict.fromkeys(keys)
        return json_columns(keys, self._listing.labelled, self._listing.options.columns)


def read_rows(path: Path, records: Iterable[Record], listing: Listing) -> str:
    rows = _Rows(path, listing)
    for group in in_groups(records, _ROWS_AT_ONCE):
        if not rows.add_together(group):
            for line, row in group:
                rows.add(line, row)
    if rows.unnamed and not rows.first_lines:  # One message serves for all the rows.
        raise InputError(rows.unnamed)
    _warn_of_other_keys(path, rows.first_lines, listing)
    foreign = rows.foreign
    variable = any(starts_with_variable(row.source) for row in listing.utterances[:1])
    if foreign or variable or listing.options.audio_root:
        locate(listing, path, [path.parent, *(working_folder(path) if foreign else ())])
    if foreign and foreign.id and is_speechbrain([foreign.id, foreign.audio]):
        return "SpeechBrain"
    return _TOOLKITS.get(foreign.audio if foreign else "", "JSON Lines")


def _warn_of_other_keys(path: Path, first_lines: dict[tuple[str, str | None], int], listing: Listing) -> None:
    """Warns if only some rows have the audio or text key that the user named."""
    for place, name in enumerate((listing.options.columns.audio, listing.options.columns.text)):
        lines = {key: line for keys, line in reversed(first_lines.items()) if (key := keys[place])}
        if name and (found := matching(list(lines), name)):
            for key in sorted(lines.keys() - found):
                message = f"rows that lack {quote(name)}, from this one on, use {quote(key)}"
                listing.warnings.append(f"{path}:{lines[key]}: {message}")


def _unquote_times(row: dict[str, Any], columns: Columns) -> None:
    """Turns the times that a row has in quotes into numbers, and empty ones into None."""
    for key in (columns.duration, columns.start, columns.end):
        if key and isinstance(value := row[key], str):
            if columns.own and key != columns.duration:
                check_one_reading(value, key)
            row[key] = written_seconds(value, key) if value.strip() else None


def records(path: Path, lines: Iterable[str], listing: Listing) -> Iterator[Record]:
    """Yields each JSON object with its line number. Invalid lines are recorded in `listing` as problems."""
    # Files joined end to end keep a byte-order mark at the start of each part.
    filled = ((line, text) for line, raw in enumerate(lines, 1) if (text := raw.lstrip("\ufeff").strip()))
    if not (opening := list(itertools.islice(filled, 3))):
        return iter(())
    rest, (line, first) = itertools.chain(opening, filled), opening[0]
    if _ARRAY.match(first) or _is_keyed([content for _, content in opening]):
        return _items(path, _joined(rest), line, listing)
    if first == "{":
        raise _no_manifest(path)
    return _lines(path, rest, listing)


def _is_keyed(opening: list[str]) -> bool:
    """Whether a JSON file that starts with these lines is one `{id: row}` object, as SpeechBrain writes."""
    if opening[0].endswith(("{", ",")):
        return _KEYED.match("".join(opening)) is not None
    if len(opening) == 1 and _KEYED.match(opening[0]):
        with suppress(InputError, ValueError):
            check_nesting(opening[0])
            return all(isinstance(row, dict) for row in json.loads(opening[0]).values())
    return False


def _joined(lines: Iterable[tuple[int, str]]) -> str:
    """Joins (line number, text) pairs into one text, with a blank line for each number that is skipped."""
    parts, last = [], 0
    for line, content in lines:
        parts.append("\n" * (line - last if last else 0) + content)
        last = line
    return "".join(parts)


def _no_manifest(path: Path) -> InputError:
    return InputError(f"{path}: not a JSON Lines manifest; each line must be an object like {_EXAMPLE}")


def _lines(path: Path, lines: Iterable[tuple[int, str]], listing: Listing) -> Iterator[Record]:
    any_object = False
    for line, content in lines:
        any_object |= content[0] == "{"
        try:
            row = _flat_row(content) or _any_row(content)
        except (InputError, ValueError) as error:
            listing.problem(path, line, _describe(error))
        else:
            yield line, row
    if not any_object:
        raise _no_manifest(path)


def _flat_row(content: str) -> dict[str, Any] | None:
    """Parses a valid object with no list or repeated key, in about half the time. Otherwise returns None.

    Pydantic's parser keeps the last of two equal keys. But a colon follows each key, and never comes before
    a slash except in a string, so no key was lost if the row has as many keys as the line has such colons.
    """
    try:
        row = None if "[" in content else from_json(content, cache_strings="keys")
    except ValueError:
        return None
    if type(row) is dict and ((extra := content.count(":") - len(row)) == 0 or extra == content.count(":/")):
        return row
    return None


def _any_row(content: str) -> dict[str, Any]:
    check_nesting(content)
    if not isinstance(row := _DECODER.decode(content), dict):
        raise InputError(_not_an_object(row))
    return row


def _items(path: Path, text: str, line: int, listing: Listing) -> Iterator[Record]:
    """Yields (line number, row) for each row of `text`, a JSON array or an `{id: row}` object.

    `text` starts on line `line` of `path`. Rows that share a line get consecutive numbers, so each is unique.
    """
    closer = "]" if text[0] == "[" else "}"
    start, number, counted, first = _after_space(text, 1), 0, 0, line
    try:
        check_nesting(text)
        while text[start : start + 1] != closer:
            line, counted = line + text.count("\n", counted, start), start
            number = max(number + 1, line)
            name, start = (None, start) if closer == "]" else _key(text, start)
            item, end = _DECODER.raw_decode(text, start)
            if isinstance(item, dict):
                yield number, item if name is None else _with_id(item, name)
            else:
                listing.problem(path, number, _not_an_object(item))
            start = _after_space(text, end)
            if text[start : start + 1] == ",":
                start = _after_space(text, start + 1)
            elif text[start : start + 1] != closer:
                raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, start)
        if (end := _after_space(text, start + 1)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except (InputError, ValueError) as error:
        line = first + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
        raise InputError(f"{path}:{line}: {_describe(error)}") from error


def _key(text: str, start: int) -> tuple[str, int]:
    """Parses the key of a JSON object at `start`, and returns it with the position of its value."""
    name, end = _DECODER.raw_decode(text, start)
    if not isinstance(name, str) or not text.startswith(":", end := _after_space(text, end)):
        raise json.JSONDecodeError("Expecting a key and ':'", text, start)
    return name, _after_space(text, end + 1)


def _with_id(row: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key.lower() != "id"} | {"ID": name}


def _after_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


def _not_an_object(value: object) -> str:
    return f"expected an object like {_EXAMPLE}, not {json_type(value)}"


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return str(error) if isinstance(error, InputError) else f"not valid JSON: {first_line(error)}"
