"""Checks one row of a manifest or table and turns it into an utterance."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.data.columns import Columns
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS, Part, Utterance
from jaxspeech.text.quoting import quote

_JSON_TYPES = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
_NUMBER = re.compile(r"\+?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_CHANNEL = re.compile(r"(\d{1,9})(\.0+)?", re.ASCII)


def to_utterance(row: Mapping[str, Any], columns: Columns, manifest: Path, line: int) -> Utterance:
    if not (source := string(row[columns.audio], columns.audio)):
        raise InputError(f"{quote(columns.audio)} is empty; give the path of a file")
    text = "" if columns.text is None else string(row[columns.text], columns.text)
    speaker = None if columns.speaker is None else label(row[columns.speaker], columns.speaker)
    name = None if columns.id is None else label(row[columns.id], columns.id)
    length, part = _time(row, columns.duration, columns.own), None
    if columns.start or columns.end or columns.channel:
        length, part = _part(row, columns, length)
    stated = math.nan if length is None else length
    language = None if columns.language is None else language_name(row[columns.language])
    return Utterance(
        name, source, text, stated, speaker and sys.intern(speaker), manifest, line, part, language
    )


def whole_file_utterances(
    cells: Mapping[str, Sequence[Any]], columns: Columns, manifest: Path, lines: Sequence[int]
) -> list[Utterance]:
    """Does what `to_utterance` and `check_unicode` do to each row, but faster, a column of `cells` at a time.

    The rows must have no span or channel, and durations that are numbers. The `InputError` for any that is
    unusable does not say which.
    """

    def column(key: str | None, read: Callable[[Any, str], Any], absent: object = None) -> Sequence[Any]:
        if key is None:
            return [absent] * len(lines)
        are_read = read in (string, label) and set(map(type, cells[key])) == {str}
        return cells[key] if are_read else [read(value, key) for value in cells[key]]

    names, speakers = column(columns.id, label), column(columns.speaker, label)
    sources, texts = column(columns.audio, string), column(columns.text, string, "")
    if not all(sources) or not _is_unicode("".join(filter(None, [*names, *speakers, *texts]))):
        raise InputError("a row names no audio, or holds half of a Unicode surrogate pair")
    lengths = column(columns.duration, seconds, math.nan)
    speakers = [speaker and sys.intern(speaker) for speaker in speakers]
    languages = column(columns.language, lambda value, _: language_name(value))
    fields = zip(names, sources, texts, lengths, speakers, repeat(manifest), lines, repeat(None), languages)
    return list(map(Utterance._make, fields))


def language_name(value: object) -> str | None:
    """Takes any value, because only a model that reads the language should refuse a row for it."""
    return None if value is None else sys.intern(str(value).strip()) or None


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), type(value).__name__)


def string(value: object, key: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{quote(key)} must be a string, not {json_type(value)}")
    return value


def label(value: object, key: str) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is not int:
        raise InputError(f"{quote(key)} must be a string or a whole number, not {json_type(value)}")
    return str(value)


def seconds(value: Any, key: str) -> float:
    if type(value) in (int, float) and 0 <= value <= sys.float_info.max:
        return float(value)
    shown = f", not {quote(value)}" if isinstance(value, str) else ""
    raise InputError(f"{quote(key)} must be a number of seconds, 0 or more{shown}")


def written_seconds(text: str, key: str) -> float:
    """Parses a time written as `1.5`, `1,5` or `0:00:01.5` into seconds. `key` names its column in errors."""
    plain = text.strip().replace(",", ".")
    if clock := _CLOCK.fullmatch(plain):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    return seconds(float(plain) if _NUMBER.fullmatch(plain) else text, key)


def span_seconds(start: float, end: float | None) -> float:
    """Returns the length of a span, or NaN if it runs to the end of the recording."""
    if end is not None and not start < end < math.inf:
        raise InputError(f"the span from {start:g} s to {end:g} s is empty")
    return math.nan if end is None else round(end - start, 9)


def channel_numbers(value: object) -> tuple[int, ...] | None:
    """Parses a channel number or a list of them. Returns None for anything else, such as a name."""
    numbers = []
    for each in value if isinstance(value, list) else [] if value is None else [value]:
        if not (match := _CHANNEL.fullmatch(str(each))):
            return None
        numbers.append(int(match[1]))
    return tuple(numbers)


def check_unicode(row: Utterance) -> None:
    if f"{row.name}{row.speaker}{row.text}".isascii():
        return
    for key, value in (("id", row.name), ("speaker", row.speaker), ("text", row.text)):
        if not _is_unicode(str(value)):
            raise InputError(f'"{key}" holds half of a Unicode surrogate pair')


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _time(row: Mapping[str, Any], key: str | None, numbers_only: bool) -> float | None:
    if key is None or (value := row[key]) is None:
        return None
    return written_seconds(value, key) if isinstance(value, str) and not numbers_only else seconds(value, key)


def _part(row: Mapping[str, Any], columns: Columns, length: float | None) -> tuple[float | None, Part | None]:
    """Returns a row's duration in seconds, and the time span and channels that it selects from its audio.

    `length` is the duration that the row states, if any. The `Part` is None if the row uses the whole file.
    """
    start, end = _time(row, columns.start, columns.own), _time(row, columns.end, columns.own)
    channels = (channel_numbers(row[columns.channel]) or ()) if columns.channel else ()
    if start is None and end is None:
        return length, Part(channels=channels) if channels else None
    start = start or 0.0
    if end is None and length is not None:
        end = start + length
    spanned = span_seconds(start, end)
    if length is not None and abs(spanned - length) > DURATION_SLACK_SECONDS:
        raise InputError(
            f"the span from {start:g} to {end:g} does not last the stated {length:g} s; give all in seconds"
        )
    return spanned, Part(start, end, channels)
