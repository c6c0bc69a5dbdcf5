"""Writes metrics.jsonl, which has one line for each training step."""

import json
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.files import exists, write_atomic
from jaxspeech.io.remote import is_remote, remote_errors

_UPLOAD_SECONDS = 60


class MetricsLog:
    """Appends each step's metrics to metrics.jsonl. If `path` is None, nothing is written.

    If `path` is in a cloud bucket, the lines go to a local copy, which is uploaded at intervals.
    """

    def __init__(self, path: Path | None, last_step: int) -> None:
        """Opens the log and drops the lines after `last_step`, whose steps a resumed run will repeat."""
        self._path, self._local = path, path
        self._uploaded = time.monotonic()
        if path and is_remote(path):
            self._scratch = TemporaryDirectory(prefix="jaxspeech-metrics-")
            self._local = Path(self._scratch.name) / path.name
            with remote_errors(path):
                self._local.write_bytes(path.read_bytes() if exists(path) else b"")
        if self._local and self._local.exists():
            with self._local.open("r+b") as file:
                file.truncate(_end_of(file, last_step))

    def write(self, records: Iterable[dict[str, Any]], durably: bool = False) -> None:
        if self._local is None:
            return
        try:
            with self._local.open("ab") as file:
                file.write(b"".join(map(_line, records)))
                if durably:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"{self._local}: cannot be written: {first_line(error)}; earlier checkpoints are whole"
            ) from error
        if durably or time.monotonic() > self._uploaded + _UPLOAD_SECONDS:
            self._upload()

    def amend(self, step: int, additions: dict[str, Any]) -> None:
        """Adds keys to the log's last line, if that line belongs to `step`."""
        if self._local and self._local.exists():
            *earlier, last = self._local.read_bytes().splitlines(keepends=True) or [b""]
            if _step(last) == step:
                write_atomic(self._local, b"".join([*earlier, _line(json.loads(last) | additions)]))
                self._upload()

    def _upload(self) -> None:
        if self._path and self._local and self._path != self._local:
            write_atomic(self._path, self._local.read_bytes())
        self._uploaded = time.monotonic()


def overflowed(record: dict[str, Any]) -> bool:
    return not math.isfinite(record["loss"] + record["grad_norm"])


def _line(record: dict[str, Any]) -> bytes:
    plain = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }
    return (json.dumps(plain, ensure_ascii=False) + "\n").encode()


def _end_of(lines: Iterable[bytes], last_step: int) -> int:
    end = offset = 0
    for line in lines:
        offset += len(line)
        if _step(line) <= last_step:
            end = offset
    return end


def _step(line: bytes) -> float:
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):  # the line that a killed run was writing
        return math.inf
