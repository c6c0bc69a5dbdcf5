"""Checks rows against their audio: finds true durations, and whether spans and channels exist."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from jaxspeech.data.audio import SPAN_SLACK_SECONDS, AudioError, AudioInfo, probe
from jaxspeech.data.cache import DurationCache
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS, Part, Utterance, is_in_memory
from jaxspeech.io.files import as_path
from jaxspeech.io.remote import is_remote
from jaxspeech.text.quoting import quote

_log = logging.getLogger(__name__)

_MOST_LOCAL_PROBES = 50_000
_SPOT_CHECKS = 200
_MOST_DOUBTS = 5
_DOWNLOAD_THREADS = 16


def measured(rows: Sequence[Utterance]) -> Iterator[Utterance | str]:
    """Yields each row with its true duration, or a message that says why the row cannot be used."""
    for row, found in zip(rows, _probed(rows), strict=True):
        yield found if isinstance(found, str) else _fitted(row, found)


def mismatch(stated: Utterance, true: Utterance) -> str | None:
    """Compares a row as the manifest `stated` it with its `true`, measured form. Returns a warning or None.

    It warns if the row selects a channel of a mono file, or gives the wrong duration for its file.
    """
    if stated.part and any(stated.part.channels) and not (true.part and true.part.channels):
        return f"{stated.where}: audio {quote(stated.source)} is mono, so the row's channel is ignored"
    return None if stated.part and stated.part.end else stated.duration_warning(true.seconds)


def worth_trusting(stated: Sequence[Utterance]) -> bool:
    """Whether to use a manifest's stated durations without opening every audio file.

    It is true if the manifest is large or remote, and a sample of its rows matches their audio.
    """
    if len(stated) <= _SPOT_CHECKS or not (len(stated) > _MOST_LOCAL_PROBES or _is_remote(stated[0])):
        return False
    sample = stated[:: len(stated) // _SPOT_CHECKS]
    doubts = sum(
        isinstance(found, str) or math.isnan(row.seconds) or bool(mismatch(row, found))
        for row, found in zip(sample, measured(sample), strict=True)
    )
    if doubts > _MOST_DOUBTS:
        _log.info(
            f"{stated[0].manifest}: {doubts} of {len(sample)} sampled rows lack their audio or its true "
            f"duration, so all {len(stated)} files are opened"
        )
    return doubts <= _MOST_DOUBTS


def _fitted(row: Utterance, info: AudioInfo) -> Utterance | str:
    if (part := row.part) is None:
        return row._replace(seconds=info.seconds)
    if 1 < info.channels <= (highest := max(part.channels, default=0)):
        return f"audio {quote(row.source)} has no channel {highest}: it has {info.channels}, counted from 0"
    end = info.seconds if part.end is None else part.end
    if part.start >= info.seconds or end > info.seconds + SPAN_SLACK_SECONDS:
        until = "" if part.end is None else f" to {end:g} s"
        cut = abs(row.seconds - info.seconds) <= DURATION_SLACK_SECONDS
        advice = "; if the clip is cut already, remove the start and the end" if cut else ""
        return (
            f"the span from {part.start:g} s{until} does not fit audio {quote(row.source)}, "
            f"which lasts {info.seconds:.2f} s{advice}"
        )
    if info.channels == 1:
        part = part._replace(channels=())
    if end < info.seconds:
        return row._replace(part=part)
    part = part._replace(end=info.seconds if part.start else None)
    return row._replace(seconds=info.seconds - part.start, part=None if part == Part() else part)


def _is_remote(row: Utterance) -> bool:
    return is_remote(row.manifest) or row.source.startswith("gs://")


def _recording(row: Utterance) -> tuple[Path, str, str | None]:
    return row.manifest, row.source, row.part.command if row.part else None


def _probed(rows: Sequence[Utterance]) -> Iterator[AudioInfo | str]:
    """Yields each row's `AudioInfo`, or why its audio cannot be opened. Each recording is opened once."""
    if not rows:
        return
    if _is_remote(rows[0]):
        distinct = {_recording(row): row for row in rows}
        with ThreadPoolExecutor(_DOWNLOAD_THREADS) as pool:
            found = pool.map(lambda row: _probe(row, probe), distinct.values())
            known = dict(zip(distinct, found, strict=True))
        yield from (known[_recording(row)] for row in rows)
        return
    with closing(DurationCache()) as cache:
        known, probe_file = {}, lru_cache(_MOST_LOCAL_PROBES)(cache.probe)
        for row in rows:
            if row.part is None:
                yield _probe(row, probe_file)
                continue
            if (key := _recording(row)) not in known:
                known[key] = _probe(row, probe_file)
            yield known[key]


def _probe(row: Utterance, probe_file: Callable[[Path], AudioInfo]) -> AudioInfo | str:
    try:
        if not row.is_in_a_file or _is_remote(row):
            return probe(row.clip)
        return probe_file(row.audio)
    except AudioError as error:
        if error.cause is None and row.is_in_a_file and not as_path(row.source).is_absolute():
            place = "in the working folder" if is_in_memory(row.manifest) else "beside the manifest"
            return f"{error.describe(row.source)} (looked {place})"
        return error.describe(row.source)
