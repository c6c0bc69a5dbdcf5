"""Reading users' text files, and writing ours so that a crash leaves none half done."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKED_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def user_path(text: str) -> Path:
    """Not every shell expands the `~` in `key=~/path`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def read_text(path: Path) -> str:
    """UTF-8 whatever the locale, unless a byte-order mark says otherwise. Lines end in LF."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from error
    encoding = next((name for marks, name in _MARKED_ENCODINGS if raw.startswith(marks)), "utf-8")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not {encoding.upper()} text; save the file as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds zero bytes); save the file as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


def write_atomic(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomic(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def check_version(path: Path, content: dict[str, Any], newest: int) -> None:
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: damaged: unknown format version {version!r}")
    if version > newest:
        raise InputError(f"{path}: format version {version} is newer than {newest}; upgrade jaxspeech")
