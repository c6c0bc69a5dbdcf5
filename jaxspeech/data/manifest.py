"""JSON Lines manifests: `{"audio", "text"}` a row, with optional `id`, `duration` and `speaker`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.files import read_text
from jaxspeech.data.audio import AudioError, probe_seconds, read_audio
from jaxspeech.text.quoting import quote

_SPAN_KEYS = ("offset", "start", "end", "start_time", "end_time")
_ROW_EXAMPLE = '{"audio": "a.wav", "text": "hello"}'
_JSON_TYPES = {str: "a string", bool: "true or false", list: "a list", dict: "an object", type(None): "null"}
# Codecs pad, and people round, by less than this.
_DURATION_SLACK_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Utterance:
    """One good row. `seconds` comes from the audio's header, never from the manifest."""

    id: str
    audio: Path
    text: str
    seconds: float
    speaker: str | None
    manifest: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.manifest}:{self.line}"


@dataclass(frozen=True)
class Manifest:
    """Each row that is not blank is one utterance or one problem."""

    path: Path
    utterances: list[Utterance]
    problems: list[str]
    warnings: list[str]


def read_manifest(path: Path) -> Manifest:
    """Lists every bad row in one pass. Raises only when the file as a whole is no manifest."""
    manifest = Manifest(path, [], [], [])
    lines_by_id: dict[str, int] = {}
    for line, content in _read_lines(path):
        try:
            row = _parse_row(content)
            _claim_id(row, line, lines_by_id)
            utterance = _to_utterance(row, path, line)
        except InputError as error:
            manifest.problems.append(f"{path}:{line}: {error}")
            continue
        manifest.utterances.append(utterance)
        stated = row.get("duration")
        if stated is not None and abs(stated - utterance.seconds) > _DURATION_SLACK_SECONDS:
            manifest.warnings.append(
                f"{utterance.where}: duration says {stated:.2f} s but audio {quote(row['audio'])} "
                f"lasts {utterance.seconds:.2f} s; using the audio's"
            )
    return manifest


def decoded(manifest: Manifest) -> Manifest:
    """Also finds the damage that a header does not show, by decoding every clip."""
    checked = Manifest(manifest.path, [], list(manifest.problems), manifest.warnings)
    for utterance in manifest.utterances:
        try:
            read_audio(utterance.audio, 16000)
            checked.utterances.append(utterance)
        except InputError as error:
            checked.problems.append(f"{utterance.where}: {error}")
    return checked


def _read_lines(path: Path) -> list[tuple[int, str]]:
    text = read_text(path)
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    # Files joined end to end keep a byte-order mark at the start of each part.
    stripped = (content.lstrip("\ufeff").strip() for content in text.split("\n"))
    lines = [(line, content) for line, content in enumerate(stripped, start=1) if content]
    if not lines:
        raise InputError(f"{path}: the manifest is empty")
    if not any(content.startswith("{") for _, content in lines) or (
        len(lines) > 1 and _is_one_document(text)
    ):
        raise InputError(
            f"{path}: not a JSON Lines manifest; each line must be an object like {_ROW_EXAMPLE}"
        )
    return lines


def _is_one_document(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parse_row(content: str) -> dict[str, Any]:
    try:
        row = json.loads(content, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {first_line(error)}") from error
    if not isinstance(row, dict):
        raise InputError(f"expected an object like {_ROW_EXAMPLE}, not {_json_type(row)}")
    _check_required(row)
    _check_optional(row)
    return row


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        if key in row:
            raise InputError(f"key {quote(key)} appears twice")
        row[key] = value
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
    for key in _SPAN_KEYS:
        if row.get(key) is not None:
            raise InputError(
                f'"{key}" selects part of a file, which is not supported; cut the audio into files'
            )
    for key in ("id", "speaker"):
        if row.get(key) is not None and type(row[key]) not in (str, int):
            raise InputError(f'"{key}" must be a string or a whole number, not {_json_type(row[key])}')
    for key in ("id", "speaker", "text"):
        try:
            str(row.get(key)).encode()
        except UnicodeEncodeError as error:
            raise InputError(f'"{key}" holds half of a Unicode surrogate pair') from error
    duration = row.get("duration")
    if duration is not None and not (type(duration) in (int, float) and 0 <= duration <= sys.float_info.max):
        raise InputError('"duration" must be a number of seconds, 0 or more')


def _claim_id(row: dict[str, Any], line: int, lines_by_id: dict[str, int]) -> None:
    if row.get("id") is not None and (first := lines_by_id.setdefault(str(row["id"]), line)) != line:
        raise InputError(f"duplicate id {quote(str(row['id']))} (first on line {first})")


def _to_utterance(row: dict[str, Any], manifest: Path, line: int) -> Utterance:
    audio = manifest.parent / row["audio"]
    try:
        seconds = probe_seconds(audio)
    except AudioError as error:
        looked_beside = error.cause is None and not Path(row["audio"]).is_absolute()
        hint = " (looked beside the manifest)" if looked_beside else ""
        raise InputError(error.describe(row["audio"]) + hint) from error
    # The line keeps made-up ids apart when rows share a file, or files share a name.
    name = f"{audio.stem}-{line}" if row.get("id") is None else str(row["id"])
    speaker = None if row.get("speaker") is None else str(row["speaker"])
    return Utterance(name, audio, row["text"], seconds, speaker, manifest, line)
