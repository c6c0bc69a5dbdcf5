"""Paths, downloads and error handling for Google Cloud Storage. Its slow libraries load on demand."""

import atexit
import errno
import functools
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from jaxspeech.core.errors import InputError, OutOfReach, Unavailable, first_line

_SCHEME = "gs://"
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]+[a-z0-9]")
# gcsfs and tensorstore raise plain OSErrors and ValueErrors, which only their messages tell apart.
_STATUS_BY_OPENING = {
    "Bad Request": 400,
    "Bucket is requester pays": 400,
    "Forbidden": 403,
    "DEADLINE_EXCEEDED": 408,
    "ABORTED": 503,
    "UNAVAILABLE": 503,
}


class Denied(OutOfReach):
    """Raised when Cloud Storage refuses access, for lack of credentials or of permission."""


def is_remote(path: Path) -> bool:
    return str(path).startswith(_SCHEME)


def remote_path(text: str) -> Path:
    """Returns an `epath.Path` for a `gs://` address, cast to `Path` for the type checker.

    Beware that `Path(...)` and `resolve()` corrupt the address, and `is_dir()` returns False on most errors.
    """
    if not text.startswith(_SCHEME) or not _BUCKET.fullmatch(bucket_and_name(text)[0]):
        raise InputError(f"{text}: names no valid bucket; write gs://BUCKET/PATH")
    _configure_libraries()
    return cast(Path, import_module("etils.epath").Path(text))


def bucket_and_name(path: Path | str) -> tuple[str, str]:
    bucket, _, name = str(path).removeprefix(_SCHEME).partition("/")
    return bucket, name


@contextmanager
def remote_errors(path: Path) -> Iterator[None]:
    """Turns Cloud Storage failures in the block into one-line errors that name `path`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_remote(path) and (translated := _translated(path, error)):
            raise translated from error
        raise


def fetched(folder: Path) -> Path:
    """Downloads a model folder from a bucket, and returns the local copy, which is deleted at exit.

    If `folder` is a run folder, only its `model/` subfolder is downloaded.
    """
    files = _files(folder)
    if "run.json" in files:
        files = _files(folder / "model")
        if not files:
            raise InputError(f"{folder}: this run has saved no model yet")
    if not files:
        raise InputError(f"{folder}: not a model folder or a run folder: it holds no files")
    return _copied(files)


def fetched_file(file: Path) -> Path:
    """Downloads one file from a bucket, and returns the local copy, which is deleted at exit."""
    return _copied({file.name: file}) / file.name


def _copied(files: dict[str, Path]) -> Path:
    copy = Path(tempfile.mkdtemp(prefix="jaxspeech-model-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for name, file in files.items():
        with remote_errors(file):
            _filesystem().get_file(str(file), str(copy / name))
    return copy


def size_and_generation(path: Path) -> tuple[int, str]:
    """Returns an object's size in bytes, and its generation, which changes whenever it is replaced."""
    with remote_errors(path):
        found = _filesystem().info(str(path))
    if found["type"] != "file":
        raise IsADirectoryError(errno.EISDIR, "it is a directory", str(path))
    return found["size"], found["generation"]


def download_range(path: Path, generation: str, start: int, end: int) -> bytes:
    """Returns bytes `start` to `end` of one generation of an object."""
    try:
        with remote_errors(path):
            data: bytes = _filesystem().cat_file(str(path), start, end, generation=generation)
    except FileNotFoundError as error:
        raise Unavailable(f"{path}: replaced or deleted while it was being read; try again") from error
    if len(data) != end - start:
        raise OutOfReach(
            f"{path}: Cloud Storage sent {len(data)} bytes for {end - start}; "
            "if it is stored with a Content-Encoding, upload it without"
        )
    return data


@functools.cache
def _configure_libraries() -> None:
    # Where TensorFlow is installed, epath would use it, and raise its errors.
    os.environ.setdefault("EPATH_USE_TF", "0")
    # A cached listing would miss what tensorstore and the other hosts write.
    import_module("fsspec.config").conf.setdefault("gcs", {})["use_listings_cache"] = False
    for logger in map(logging.getLogger, ("gcsfs", "fsspec")):
        if logger.level == logging.NOTSET:  # they log a traceback for errors that they also raise
            logger.setLevel(logging.CRITICAL)


def _filesystem() -> Any:
    return import_module("fsspec").filesystem("gcs")


def _files(folder: Path) -> dict[str, Path]:
    try:
        with remote_errors(folder):
            entries = _filesystem().ls(str(folder), detail=True)
    except FileNotFoundError:
        return {}
    paths = (remote_path(_SCHEME + entry["name"]) for entry in entries if entry["type"] == "file")
    return {path.name: path for path in paths if path != folder}  # a file is listed as its own content


def _translated(path: Path, error: Exception) -> Exception | None:
    status, reason = _status(error), _reason(error)
    if status is None:
        return None
    if status == 404:
        return _not_found(path, error)
    if status == 401:
        return Denied(
            f"{path}: no valid Google Cloud credentials; "
            "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
        )
    if status == 403:
        return Denied(f"{path}: access denied ({reason}); check the account's roles on the bucket")
    if status in (408, 429) or status >= 500:
        return Unavailable(f"{path}: Cloud Storage is unavailable ({reason}); try again later")
    return InputError(f"{path}: Cloud Storage refused the request ({reason})")


def _status(error: Exception) -> int | None:
    """Returns the HTTP status of a storage failure (503 for no answer), or None for any other error."""
    auth, api = import_module("google.auth.exceptions"), import_module("google.api_core.exceptions")
    no_answer = (
        ConnectionError,
        TimeoutError,
        import_module("aiohttp").ClientError,
        import_module("requests").RequestException,
        auth.TransportError,
        api.RetryError,
    )
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, no_answer):
        return 503
    if isinstance(error, auth.GoogleAuthError) or isinstance(error.__cause__, auth.RefreshError):
        return 401
    if isinstance(error, (import_module("gcsfs.retry").HttpError, api.GoogleAPICallError)):
        return int(error.code or 500)
    return _status_in(str(error)) if isinstance(error, OSError | ValueError) else None


def _status_in(message: str) -> int | None:
    if stated := re.search(r"\[http_response_code='(\d+)'", message):
        return int(stated[1])
    if "[curl_code=" in message:
        return 503
    return next((status for words, status in _STATUS_BY_OPENING.items() if message.startswith(words)), None)


def _reason(error: Exception) -> str:
    """Returns the first sentence of Cloud Storage's error reply, or else of the exception's message."""
    message, reason = str(error).strip(), first_line(error).partition(" [")[0]
    if quoted := re.search(r'"message\\?": ?\\?"([^"\\]+)', message):  # tensorstore quotes the whole reply
        reason = quoted[1]
    elif message.startswith(("Forbidden", "Bad Request")):  # gcsfs puts the address on a line before it
        reason = message.splitlines()[-1]
    return reason.partition(". ")[0].removesuffix(".")[:200]


def _not_found(path: Path, error: Exception) -> Exception | None:
    bucket, _ = bucket_and_name(path)
    try:
        _find_bucket(bucket)
    except FileNotFoundError:
        return InputError(f"{path}: there is no bucket named {bucket}")
    if isinstance(error, FileNotFoundError) and error.filename is None:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return None


@functools.cache
def _find_bucket(bucket: str) -> None:
    """Raises FileNotFoundError if `bucket` does not exist.

    It tries listing the bucket, because an account that may read objects may be denied the bucket's metadata.
    """
    try:
        _filesystem().ls(bucket, max_results=1)
    except FileNotFoundError:
        raise
    except Exception:  # the bucket may exist, so the caller keeps its original error
        return
