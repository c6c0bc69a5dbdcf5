"""Transcribes a large data set into a manifest, a part at a time, which hosts can share and resume."""

import hashlib
import itertools
import logging
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.data.corpus import span_key
from jaxspeech.data.layouts.unpacking import is_unpacked
from jaxspeech.data.utterance import Utterance
from jaxspeech.data.writing import ManifestWriter, with_unique_ids
from jaxspeech.inference.transcript import Transcript
from jaxspeech.io.files import (
    check_version,
    exists,
    folder_names,
    make_folder,
    read_bytes,
    write_atomic,
    write_json,
)
from jaxspeech.io.text_files import read_json

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# An interruption costs each host one part at most.
_PART_SECONDS = 3600
_PART_NAME = re.compile(r"part-(\d+)\.jsonl")
_ROW_HASH = re.compile(rb'"row_hash": "(\w+)"')


class Part(NamedTuple):
    name: str
    rows: Sequence[Utterance]


class LabelFolder:
    """The folder of a labelling job, whose `settings` are the data, model and options that decide the labels.

    A label holds a hash of its row. So a later start finds the rows that are new, changed or have failed.
    """

    def __init__(self, path: Path, rows: Sequence[Utterance], settings: Mapping[str, Any]) -> None:
        self.path, self.manifest, self.failures = path, path / "manifest.jsonl", path / "failed.txt"
        self.record, self._record_path = (
            {"format_version": FORMAT_VERSION, **settings},
            path / "labelling.json",
        )
        self._rows = {_row_hash(row): row for row in with_unique_ids(rows)}

    def check(self) -> None:
        """Raises unless the folder is new, or holds an earlier start of the same job."""
        if exists(self._record_path):
            check_version(self._record_path, earlier := read_json(self._record_path), FORMAT_VERSION)
            if changed := [name for name, value in earlier.items() if self.record.get(name) != value]:
                raise InputError(
                    f"{self.path}: was begun with other {', '.join(changed)}; "
                    "repeat the first command, or give --output a new folder"
                )
        elif self.path.is_file() or any(not name.startswith(".") for name in folder_names(self.path)):
            raise InputError(f"{self.path}: already exists; give --output a new folder")

    def make(self) -> None:
        make_folder(self.path)
        write_json(self._record_path, self.record)

    def check_visible(self) -> None:
        if not exists(self._record_path):
            raise InputError(f"{self.path}: this host does not see what process 0 wrote; use a shared folder")

    def unfinished(self) -> list[Part]:
        """Divides the rows that have no label yet into new parts."""
        done, first = {key for key, _ in self._labels()}, max(self._written(), default=-1) + 1
        rows = [row for key, row in self._rows.items() if key not in done]
        starts = itertools.accumulate((row.seconds for row in rows), initial=0.0)
        groups = itertools.groupby(zip(starts, rows, strict=False), lambda pair: pair[0] // _PART_SECONDS)
        return [
            Part(f"part-{number:05d}", [row for _, row in group])
            for number, (_, group) in enumerate(groups, first)
        ]

    def write(self, part: Part, results: Iterator[Transcript | InputError]) -> list[str]:
        """Takes one result for each of the part's rows, and returns a message for each row that failed."""
        rows, notes, failures = [], [], []
        for row, result in zip(part.rows, results, strict=False):
            if isinstance(result, InputError):
                failures.append(f"{row.where}: {result}")
                _log.error("%s", failures[-1])
            else:
                rows.append(row._replace(text=result.text, language=result.language or row.language))
                notes.append(_notes(result) | {"row_hash": _row_hash(row)})
        if rows:
            writer = ManifestWriter(self.path, self.path / f"{part.name}-audio", labelled=True)
            writer.write({self.path / f"{part.name}.jsonl": rows}, notes)
        return failures

    def finish(self, unreadable: Sequence[str], failures: Sequence[str]) -> int:
        """Joins the parts in the data's order, lists the rows left out, and returns how many were labelled.

        The `unreadable` rows were never among this job's, and `failures` are those that `write` returned.
        """
        labels = dict(self._labels())
        lines = [labels[key] for key in self._rows if key in labels]
        if (lost := len(self._rows) - len(lines) - len(failures)) > 0:
            raise InputError(f"{self.path}: the labels of {lost} rows have gone; repeat the command")
        if unreadable or failures or exists(self.failures):
            listed = "".join(f"{message}\n" for message in (*unreadable, *failures))
            write_atomic(self.failures, listed.encode(errors="backslashreplace"))
        write_atomic(self.manifest, *lines)
        return len(lines)

    def _written(self) -> dict[int, Path]:
        names = filter(None, map(_PART_NAME.fullmatch, folder_names(self.path)))
        return {int(name[1]): self.path / name[0] for name in names}

    def _labels(self) -> Iterator[tuple[str, bytes]]:
        """Yields each line of the parts written so far, after the hash of its row."""
        for _, path in sorted(self._written().items()):
            for line in read_bytes(path).splitlines():
                if found := _ROW_HASH.search(line):
                    yield found[1].decode(), line + b"\n"


def _row_hash(row: Utterance) -> str:
    source = row.file_name if row.source.startswith("/") and is_unpacked(row.audio) else row.source
    described = f"{row.name}\0{source}\0{row.seconds:.4f}\0{span_key(row)}\0{row.language}"
    return hashlib.sha256(described.encode(errors="backslashreplace")).hexdigest()[:16]


def _notes(transcript: Transcript) -> dict[str, Any]:
    """Returns what helps to choose the labels that are worth training on."""
    confidence = statistics.fmean(word.confidence for word in transcript.words) if transcript.words else 0.0
    doubts = sorted({notice.reason for notice in transcript.notices if notice.kind == "failed"})
    return {"confidence": round(confidence, 4)} | ({"doubts": doubts} if doubts else {})
