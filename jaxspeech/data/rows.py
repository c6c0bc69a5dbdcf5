"""One line of a JSON Lines manifest, parsed and checked."""

import json
import sys
from collections import Counter
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.text.quoting import quote

ROW_EXAMPLE = '{"audio": "a.wav", "text": "hello"}'
_SPAN_KEYS = {"offset", "start", "end", "start_time", "end_time"}
_NAME_TYPES = (str, int, type(None))
_JSON_TYPES = {str: "a string", bool: "true or false", list: "a list", dict: "an object", type(None): "null"}


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise InputError(f"key {quote(repeated)} appears twice")
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)


def parse_row(content: str, labelled: bool = True) -> dict[str, Any]:
    try:
        row = _DECODER.decode(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {first_line(error)}") from error
    if not isinstance(row, dict):
        raise InputError(f"expected an object like {ROW_EXAMPLE}, not {_json_type(row)}")
    row |= {} if labelled else {"text": ""}
    _check_required(row)
    _check_optional(row)
    if "\\u" in content:
        _check_escapes(row)
    return row


def _json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a number")


def _check_required(row: dict[str, Any]) -> None:
    for key in ("audio", "text"):
        if key not in row:
            raise InputError(f'"{key}" is missing (the row has {", ".join(map(quote, row)) or "no keys"})')
        if not isinstance(row[key], str):
            raise InputError(f'"{key}" must be a string, not {_json_type(row[key])}')
    if not row["audio"]:
        raise InputError('"audio" is empty; give the path of a file')


def _check_optional(row: dict[str, Any]) -> None:
    for key in row:
        if key in _SPAN_KEYS and row[key] is not None:
            raise InputError(
                f'"{key}" selects part of a file, which is not supported; cut the audio into files'
            )
    for key in ("id", "speaker"):
        if type(row.get(key)) not in _NAME_TYPES:
            raise InputError(f'"{key}" must be a string or a whole number, not {_json_type(row[key])}')
    duration = row.get("duration")
    if duration is not None and not (type(duration) in (int, float) and 0 <= duration <= sys.float_info.max):
        raise InputError('"duration" must be a number of seconds, 0 or more')


def _check_escapes(row: dict[str, Any]) -> None:
    for key in ("id", "speaker", "text"):
        try:
            str(row.get(key)).encode()
        except UnicodeEncodeError as error:
            raise InputError(f'"{key}" holds half of a Unicode surrogate pair') from error
