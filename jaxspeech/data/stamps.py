"""Detects cheaply whether audio files have changed, from sizes, modification times and partial checksums."""

import itertools
import os
import posixpath
import random
import stat
import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import as_path
from jaxspeech.io.loading import spaced, thread_count
from jaxspeech.io.remote import remote_errors

# A field is 0 if unknown. A local file has a `sample` of its bytes, and an object its bucket's `checksum`.
STAMP = np.dtype([(name, "<u4") for name in ("size", "modified", "sample", "checksum")])

_MOST_SAMPLED = 5000
_BLOCKS, _BLOCK_BYTES = 8, 16_384
# A local disk gives the sizes and times of millions of files in this time. A slow mount gives a share.
_PATIENCE_SECONDS = 15
# A thread examines this many files between its waits for Python's lock.
_RUN = 1000
_MOST_FOLDERS = 200
_MOST_LISTED = 20_000
_PAGE = 1000
_LISTING_THREADS = 16

_Stamp = tuple[int, int, int, int]
_InFolder = dict[str, list[tuple[int, str]]]


class Stamping:
    """Records for each row its audio file's size, modification time and checksums, to detect changes later.

    The local files of a large data set are examined in threads from the start, while the caller does other
    work. Call `result` once, or else `close`, to stop the threads.
    """

    def __init__(self, rows: Sequence[Utterance]) -> None:
        paths, stride = _paths(rows), len(rows) // _MOST_SAMPLED + 1
        self._count, self._in_folder = len(rows), _take_objects(paths)
        self._sampled = {number: paths[number] for number in range(0, len(rows), stride)}
        self._pool = ThreadPoolExecutor(thread_count("auto"), "jaxspeech-stamps")
        firsts = range(0, len(rows), _RUN) if stride > 1 and any(paths) else ()
        if firsts:
            import_module("pyarrow.fs")  # A thread would take seconds over it, while the caller is busy.
        # In a shuffled order, the runs of files cover the data set evenly wherever time runs out.
        self._runs = {
            self._pool.submit(_file_stamps, paths[first : first + _RUN]): first
            for first in random.Random(0).sample(firsts, len(firsts))
        }

    def result(self) -> np.ndarray:
        """Returns a `STAMP` for each row. To bound the wait, fields that were not measured in time are 0."""
        deadline, stamps = time.monotonic() + _PATIENCE_SECONDS, np.zeros(self._count, STAMP)
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, self._sampled.items())
        sampled = {number: _file_stamp(path, sampled=True) for number, path in in_time}
        finished, _ = wait(self._runs, deadline - time.monotonic())
        self.close()
        for run in finished:
            first = self._runs.pop(run)
            stamps[first : first + _RUN] = run.result()
        stamps[list(sampled)] = np.array(list(sampled.values()), STAMP)
        _stamp_objects(stamps, self._in_folder)
        return stamps

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def replaced(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Returns a mask of the audio files that changed between two records of their size, time and checksums.

    A different size or checksum always counts. A different modification time counts only for a file that was
    not checksummed in full. It is also ignored if most files have new times, as they do after a copy.
    """
    known = {name: (before[name] > 0) & (now[name] > 0) for name in STAMP.names or ()}
    differs = {name: both & (before[name] != now[name]) for name, both in known.items()}
    read_whole = known["checksum"] | (known["sample"] & (now["size"] <= _BLOCKS * _BLOCK_BYTES))
    copied = 2 * differs["modified"].sum() > known["modified"].sum()
    touched = differs["modified"] & ~read_whole & ~copied
    return np.asarray(differs["size"] | differs["sample"] | differs["checksum"] | touched)


def _paths(rows: Sequence[Utterance]) -> list[str]:
    """Returns each row's audio path, or "" if its audio is in memory or comes from a shell command."""
    paths = []
    for manifest, group in itertools.groupby(rows, attrgetter("manifest")):
        beside = f"{manifest.parent}/"
        for row in group:
            path = row.source if row.source.startswith(("/", "gs://")) else beside + row.source
            paths.append(path if row.is_in_a_file else "")
    return paths


def _take_objects(paths: list[str]) -> _InFolder:
    """Empties the `paths` that lie in buckets, and returns the row number and the name of each, by folder."""
    in_folder: _InFolder = defaultdict(list)
    for number in [number for number, path in enumerate(paths) if path.startswith("gs://")]:
        folder, name = posixpath.split(posixpath.normpath(paths[number].removeprefix("gs://")))
        in_folder[folder].append((number, name))
        paths[number] = ""
    return in_folder


def _stamp_objects(stamps: np.ndarray, in_folder: _InFolder) -> None:
    folders = sorted(in_folder)
    folders = [folders[place] for place in spaced(len(folders), _MOST_FOLDERS)]
    with ThreadPoolExecutor(_LISTING_THREADS) as pool:
        listings = pool.map(
            lambda each: _object_stamps(each, max(_MOST_LISTED // len(folders), _PAGE)), folders
        )
        for folder, listed in zip(folders, listings, strict=True):
            for number, name in in_folder[folder]:
                stamps[number] = listed.get(name, 0)


def _file_stamps(paths: list[str]) -> np.ndarray:
    """Returns the sizes and times of files. Arrow examines them all in one call, without Python's lock."""
    from pyarrow import ArrowException, fs

    try:
        found = fs.LocalFileSystem().get_file_info(paths)
        stamps = [(_field(each.size), _field(each.mtime_ns), 0, 0) for each in found]
    except (ArrowException, OSError, ValueError):  # One path that Arrow refuses fails the whole call.
        stamps = [_file_stamp(path, sampled=False) for path in paths]
    return np.array(stamps, STAMP)


def _file_stamp(path: str, sampled: bool) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (Path("") would be the working folder)
        sample = _field(_sample(path, status.st_size)) if sampled and stat.S_ISREG(status.st_mode) else 0
    except (OSError, ValueError):  # The loader names a file that cannot be read.
        return 0, 0, 0, 0
    return _field(status.st_size), _field(status.st_mtime_ns), sample, 0


def _sample(path: str, size: int) -> int:
    """Returns a checksum of evenly spaced blocks of a file, which cover a small file entirely."""
    checksum = 0
    with Path(path).open("rb", buffering=0) as file:
        for start in range(0, size, max(-(-size // _BLOCKS), _BLOCK_BYTES)):
            file.seek(start)
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
    return checksum


def _object_stamps(folder: str, most: int) -> dict[str, _Stamp]:
    """Maps the names of the first `most` objects in a bucket's folder to (size, generation, 0, checksum).

    The values are folded into 32 bits and come from a listing, with no download. If listing fails, the map is
    empty.
    """
    try:
        with remote_errors(as_path(f"gs://{folder}")):
            entries = import_module("fsspec").filesystem("gcs").ls(folder, detail=True, max_results=most)
    except (InputError, OSError):  # an account may be allowed to read objects, but not to list them
        return {}
    return {
        posixpath.basename(entry["name"]): (
            _field(entry["size"]),
            _field(int(entry["generation"])),
            0,
            _field(zlib.crc32(entry["crc32c"].encode())) if "crc32c" in entry else 0,
        )
        for entry in entries
        if entry["type"] == "file"
    }


def _field(value: int | None) -> int:
    """Maps an integer to a non-zero 32-bit value, because 0 is reserved to mean "unknown"."""
    return 0 if value is None else value % (2**32 - 1) + 1
