"""Keeps an inventory of a run's utterances and audio files, so that a resumed run can say which changed."""

import io
import itertools
import logging
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from jaxspeech.data.corpus import span_key
from jaxspeech.data.stamps import Stamping, replaced
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import check_version, exists, read_bytes, write_atomic
from jaxspeech.text.quoting import quote
from jaxspeech.training.speech.dataset import Dataset

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MOST_NAMED = 10


class _Row(NamedTuple):
    """An utterance's audio file name, with checksums of its transcript and of its duration and offsets."""

    name: str
    text: int
    timing: int


class _Inventory(NamedTuple):
    """A record of a run's training and then validation utterances, with an array for each property.

    `training` is true for training utterances, and `names` is all the audio file names, joined and
    compressed. `lines` holds manifest line numbers, `texts` and `timings` checksums of the transcripts and
    the durations, and `stamps` each audio file's size, modification time and checksums.
    """

    training: np.ndarray
    names: np.ndarray
    lines: np.ndarray
    texts: np.ndarray
    timings: np.ndarray
    stamps: np.ndarray

    def rows(self) -> list[_Row]:
        names = zlib.decompress(self.names.tobytes()).decode().split("/")
        return list(map(_Row, names, self.texts.tolist(), self.timings.tolist()))


def update_inventory(path: Path, dataset: Dataset, stamping: Stamping, resuming: bool) -> None:
    """Writes to `path` a record of the utterances and audio files of `dataset`.

    `stamping` is of its training and then its validation rows. If `resuming`, they are first compared with
    the previous record, and audio files that changed get a warning.
    """
    rows = [*dataset.train, *dataset.valid]
    now = _listed(dataset, stamping.result())
    if resuming and (before := _read(path)):
        _warn_of_replaced_audio(before, now, rows, [len(each.split.train) for each in dataset.sets])
    elif resuming:
        _log.info("%s is missing or damaged, so replaced audio can be noticed only from now on", path)
    np.savez(content := io.BytesIO(), format_version=FORMAT_VERSION, **now._asdict())
    write_atomic(path, content.getbuffer())


def first_change(path: Path, dataset: Dataset) -> str | None:
    """Describes the first utterance that differs between `dataset` and the record saved at `path`.

    Returns None if that record is missing or damaged, or shows no difference.
    """
    if not (saved := _read(path)):
        return None
    rows = [*dataset.train, *dataset.valid]
    before, now = saved.rows(), _listed(dataset, np.zeros(0)).rows()
    # A changed row can move others into or out of the held-out part, so the two parts are searched as one.
    if not any(each.split.valid for each in dataset.sets):
        before, now = before[: saved.training.sum()], now[: len(dataset.train)]
    new, gone = list(_surplus(now, before)), list(_surplus(before, now))
    if new:
        what = _difference(now[new[0]], [before[place] for place in gone])
        return f"{_named(rows[new[0]])} {what}{_others(max(len(new), len(gone)))}"
    if gone:
        line = f", once on line {number}," if (number := saved.lines[gone[0]]) else ""
        return f"the row of audio {quote(before[gone[0]].name)}{line} is gone or unusable{_others(len(gone))}"
    moved = (row for row, old, listed in zip(rows, before, now, strict=False) if old != listed)
    return next((f"{_named(row)} has moved in the order, or across the split" for row in moved), None)


def _listed(dataset: Dataset, stamps: np.ndarray) -> _Inventory:
    rows = [*dataset.train, *dataset.valid]
    names = "/".join(row.file_name for row in rows).encode(errors="replace")
    return _Inventory(
        np.arange(len(rows)) < len(dataset.train),
        np.frombuffer(zlib.compress(names, 1), np.uint8),
        np.fromiter((row.line for row in rows), np.uint32),
        _checksums(row.text for row in rows),
        _checksums(f"{row.seconds:.4f}{span_key(row)}" for row in rows),
        stamps,
    )


def _checksums(texts: Iterator[str]) -> np.ndarray:
    return np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in texts), np.uint32)


def _read(path: Path) -> _Inventory | None:
    """Returns the stored inventory, or None if it is missing or damaged."""
    if not exists(path):
        return None
    content = io.BytesIO(read_bytes(path))
    try:
        with np.load(content) as saved:
            check_version(path, {"format_version": saved["format_version"].item()}, FORMAT_VERSION)
            return _Inventory(*(saved[name] for name in _Inventory._fields))
    except (BadZipFile, EOFError, KeyError, NotImplementedError, RuntimeError, ValueError):
        return None


def _warn_of_replaced_audio(
    before: _Inventory, now: _Inventory, rows: list[Utterance], sizes: list[int]
) -> None:
    # Resuming needs the same training rows, but the validation rows may be others.
    same_rows = np.array_equal(before.texts, now.texts) and np.array_equal(before.timings, now.timings)
    edges = list(itertools.accumulate([0, *sizes])) + ([len(rows)] if same_rows else [])
    parts = [slice(*ends) for ends in itertools.pairwise(edges)]
    changed = np.flatnonzero(
        np.concatenate([replaced(before.stamps[part], now.stamps[part]) for part in parts])
    )
    for number in changed[:_MOST_NAMED]:
        _log.warning("%s has been replaced or edited since the run last started", _named(rows[number]))
    if len(changed):
        _log.warning(
            "the run goes on with the new audio of %d row(s), so its results may differ", len(changed)
        )
    known = (before.stamps["size"][: edges[-1]] > 0) & (now.stamps["size"][: edges[-1]] > 0)
    # Audio in memory is named by its checksum, so a change to it has been refused already.
    known |= np.array([bool(row.part and row.part.content) for row in rows[: edges[-1]]], bool)
    if not known.all():
        _log.info(f"the audio of {known.sum():,} of {len(known):,} rows could be checked for replacement")


def _surplus(rows: Sequence[_Row], others: Sequence[_Row]) -> Iterator[int]:
    """Yields the indices of the `rows` that are not in `others`, comparing the two as multisets."""
    left = Counter(others)
    for place, row in enumerate(rows):
        left[row] -= 1
        if left[row] < 0:
            yield place


def _difference(row: _Row, gone: Sequence[_Row]) -> str:
    for old in gone:
        if (old.name, old.timing) == (row.name, row.timing):
            return "has another text"
        if (old.name, old.text) == (row.name, row.text):
            return "has another length or span"
    return "is new"


def _named(row: Utterance) -> str:
    return f"{row.where}: audio {quote(row.source)}"


def _others(count: int) -> str:
    return f", and {count - 1} more row(s) differ" if count > 1 else ""
