"""Reads and writes local and `gs://` files. Writes are atomic, so a crash leaves no partial file."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.remote import is_remote, remote_errors, remote_path


def as_path(source: str | os.PathLike[str]) -> Path:
    text = os.fspath(source)
    return remote_path(text) if text.startswith("gs://") else Path(text)


def user_path(text: str) -> Path:
    """Returns a local or `gs://` path with `~` expanded, which not every shell does in `key=~/path`."""
    return as_path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def cache_folder() -> Path:
    """Returns the folder for files cached between runs. Deleting any of them costs only time."""
    if chosen := os.environ.get("JAXSPEECH_CACHE"):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "jaxspeech").absolute()


def read_bytes(path: Path) -> bytes:
    try:
        with remote_errors(path):
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from error


def write_atomic(path: Path, *content: str | bytes | memoryview) -> None:
    parts = [part.encode() if isinstance(part, str) else part for part in content]
    if is_remote(path):  # an object appears whole or not at all
        with remote_errors(path):
            path.write_bytes(b"".join(parts))
        return
    partial = _hidden_sibling(path, "partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error


def _hidden_sibling(path: Path, kind: str) -> Path:
    """Returns a hidden temporary path beside `path`, ending in `.{kind}`.

    It uses only the start and a hash of `path`'s name, which may already be as long as the file system
    allows.
    """
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return path.with_name(f".{path.name[:24]}.{digest}.{kind}")


def exists(path: Path) -> bool:
    with remote_errors(path):
        return path.exists()


def folder_names(path: Path) -> list[str]:
    """Returns the names in a folder; empty if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError), remote_errors(path):
        return [entry.name for entry in path.iterdir()]
    return []


def new_folder(text: str, flag: str = "--output") -> Path:
    path = user_path(text)
    if path.is_file() or not path.name or folder_names(path):
        raise InputError(f"{path}: already exists; give {flag} a new folder")
    return path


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
    """Replaces `folder` with a new one, which `write` fills at the path that it is given.

    A local folder is swapped in by renaming, so readers never see old and new files mixed. In a bucket, the
    files are replaced one by one.
    """
    if is_remote(folder):  # a bucket cannot rename folders, but each file is replaced atomically
        write(folder)
        return
    partial, previous = _hidden_sibling(folder, "partial"), _hidden_sibling(folder, "previous")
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


def write_new_folder(folder: Path, write: Callable[[Path], None]) -> None:
    """Creates a local or remote `folder` from the files that `write` makes, only if `write` succeeds."""
    if not is_remote(folder):
        replace_folder(folder, write)
        return
    with TemporaryDirectory(prefix="jaxspeech-folder-") as scratch:
        write(Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            write_atomic(folder / path.name, path.read_bytes())


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomic(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def check_version(path: Path, content: dict[str, Any], newest: int) -> None:
    if (version := content.get("format_version")) is None:
        raise InputError(f"{path}: has no format_version, so it is damaged or jaxspeech did not write it")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: damaged: unknown format version {version!r}")
    if version > newest:
        raise InputError(f"{path}: format version {version} is newer than {newest}; upgrade jaxspeech")
