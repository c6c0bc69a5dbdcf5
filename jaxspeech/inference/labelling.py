"""Transcribes a large data set into a manifest, a part at a time, which hosts can share and resume."""

import itertools
import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.data.corpus import fingerprint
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


class Part(NamedTuple):
    name: str
    rows: Sequence[Utterance]


class LabelFolder:
    """The folder of a labelling job. The parts depend only on the data, so any number of hosts can resume it.

    `settings` are the model and options that decide the labels.
    """

    def __init__(self, path: Path, rows: Sequence[Utterance], settings: Mapping[str, Any]) -> None:
        self.path, self.manifest, self.failures = path, path / "manifest.jsonl", path / "failed.txt"
        # The rows have no text, but their languages decide Whisper's labels.
        data = fingerprint([row._replace(text=row.language) if row.language else row for row in rows])
        self.record = {"format_version": FORMAT_VERSION, "data": data, **settings}
        self._record_path = path / "labelling.json"
        self._parts = list(_parts(with_unique_ids(rows)))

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
        names = set(folder_names(self.path))
        return [part for part in self._parts if f"{part.name}.jsonl" not in names]

    def write(self, part: Part, results: Iterator[Transcript | InputError]) -> None:
        """Takes one result for each of the part's rows. The manifest, written last, marks it done."""
        rows, notes, failures = [], [], []
        for row, result in zip(part.rows, results, strict=False):
            if isinstance(result, InputError):
                failures.append(f"{row.where}: {result}")
                _log.error("%s", failures[-1])
            else:
                rows.append(row._replace(text=result.text, language=result.language or row.language))
                notes.append(_notes(result))
        listed = self.path / f"{part.name}.failed.txt"
        if failures or exists(listed):
            write_atomic(listed, _as_lines(failures))
        writer = ManifestWriter(self.path, self.path / f"{part.name}-audio", labelled=True)
        writer.write({self.path / f"{part.name}.jsonl": rows}, notes)

    def finish(self, unreadable: Sequence[str]) -> tuple[int, int]:
        """Joins the parts and their failures, and returns how many rows were labelled and how many failed."""
        names = set(folder_names(self.path))
        labelled, failed = (
            [read_bytes(self.path / name) for part in self._parts if (name := part.name + suffix) in names]
            for suffix in (".jsonl", ".failed.txt")
        )
        failures = b"".join([_as_lines(unreadable), *failed])
        if failures or self.failures.name in names:
            write_atomic(self.failures, failures)
        write_atomic(self.manifest, *labelled)
        return sum(part.count(b"\n") for part in labelled), failures.count(b"\n")


def _parts(rows: Sequence[Utterance]) -> Iterator[Part]:
    starts = itertools.accumulate((row.seconds for row in rows), initial=0.0)
    groups = itertools.groupby(zip(starts, rows, strict=False), lambda pair: pair[0] // _PART_SECONDS)
    for number, (_, group) in enumerate(groups):
        yield Part(f"part-{number:05d}", [row for _, row in group])


def _notes(transcript: Transcript) -> dict[str, Any]:
    """Returns what helps to choose the labels that are worth training on."""
    confidence = statistics.fmean(word.confidence for word in transcript.words) if transcript.words else 0.0
    doubts = sorted({notice.reason for notice in transcript.notices if notice.kind == "failed"})
    return {"confidence": round(confidence, 4)} | ({"doubts": doubts} if doubts else {})


def _as_lines(messages: Sequence[str]) -> bytes:
    return "".join(f"{message}\n" for message in messages).encode(errors="backslashreplace")
