"""Reading users' text files, and writing ours so that a crash leaves none half done."""

import codecs
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.remote import is_remote, remote_errors, remote_path

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKED_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def as_path(source: str | os.PathLike[str]) -> Path:
    """A local path or a `gs://` one."""
    text = os.fspath(source)
    return remote_path(text) if text.startswith("gs://") else Path(text)


def user_path(text: str) -> Path:
    """Not every shell expands the `~` in `key=~/path`."""
    return as_path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def read_bytes(path: Path) -> bytes:
    try:
        with remote_errors(path):
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from error


def text_lines(file: Any) -> Iterator[str]:
    """Those of a binary file that can seek, decoded as `read_text` does."""
    encoding = _encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)


def read_text(path: Path) -> str:
    """UTF-8 whatever the locale, unless a byte-order mark says otherwise. Lines end in LF."""
    raw = read_bytes(path)
    encoding = _encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not {encoding.upper()} text; save the file as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds zero bytes); save the file as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of `read_text`, without holding the whole file."""
    with suppress(OSError, UnicodeError), remote_errors(path), path.open("rb") as file:
        buffered = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)
        for line in io.TextIOWrapper(buffered, _encoding(buffered.peek(4))):
            if "\0" in line:
                break
            yield line
        else:
            return
    read_text(path)  # raises, with the cause and its line
    raise InputError(f"{path}: changed or failed while it was being read")


def _encoding(start: bytes) -> str:
    return next((name for marks, name in _MARKED_ENCODINGS if start.startswith(marks)), "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


def write_atomic(path: Path, *content: str | bytes | memoryview) -> None:
    parts = [part.encode() if isinstance(part, str) else part for part in content]
    if is_remote(path):  # an object appears whole or not at all
        with remote_errors(path):
            path.write_bytes(b"".join(parts))
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error
    partial.replace(path)


def exists(path: Path) -> bool:
    with remote_errors(path):
        return path.exists()


def folder_names(path: Path) -> list[str]:
    """None, if there is no such folder."""
    with suppress(FileNotFoundError, NotADirectoryError), remote_errors(path):
        return [entry.name for entry in path.iterdir()]
    return []


def make_folder(path: Path) -> None:
    if not is_remote(path):  # a bucket has no folders, only names
        path.mkdir(parents=True, exist_ok=True)


def remove_folder(path: Path) -> None:
    if not is_remote(path):
        shutil.rmtree(path, ignore_errors=True)
        return
    with suppress(FileNotFoundError), remote_errors(path):
        path.rmtree()  # type: ignore[attr-defined]


def replace_folder(folder: Path, write: Callable[[Path], None]) -> None:
    """Written beside the folder and then moved in, so that a reader never meets a mixture."""
    if is_remote(folder):  # no folder can be moved there, but the weights are one object
        write(folder)
        return
    partial, previous = (folder.with_name(f".{folder.name}.{kind}") for kind in ("partial", "previous"))
    remove_folder(partial)
    try:
        make_folder(partial)
        write(partial)
        if folder.exists():
            remove_folder(previous)
            folder.rename(previous)
        partial.rename(folder)
    finally:
        remove_folder(partial)
    remove_folder(previous)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomic(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def check_version(path: Path, content: dict[str, Any], newest: int) -> None:
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: damaged: unknown format version {version!r}")
    if version > newest:
        raise InputError(f"{path}: format version {version} is newer than {newest}; upgrade jaxspeech")
