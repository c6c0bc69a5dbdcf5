"""Reads Lhotse manifests: supervisions with their recordings, or cuts."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.data.columns import ColumnNames, named
from jaxspeech.data.layouts.audio_paths import locate_from_recipe
from jaxspeech.data.layouts.jsonl import Record, records
from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.rows import (
    channel_numbers,
    check_unicode,
    label,
    language_name,
    seconds,
    span_seconds,
    string,
)
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS, Part, Utterance
from jaxspeech.io.files import exists
from jaxspeech.io.text_files import read_lines
from jaxspeech.text.quoting import quote

Object = dict[str, Any]

_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
_PERTURBATIONS = ("Speed", "Tempo", "Volume")
_SAME_START_SECONDS = 0.01  # Lhotse rounds a perturbed time to a whole sample.
_SUFFIXES = (".jsonl.gz", ".jsonl", ".json.gz", ".json")


def lhotse_kind(row: Object, chosen: ColumnNames) -> str | None:
    if named(row, "audio", chosen):
        return None
    if str(row.get("type")).endswith("Cut"):
        return "cuts"
    return "supervisions" if "recording_id" in row else "recordings" if "sources" in row else None


def read_lhotse(path: Path, kind: str, rows: Iterable[Record], listing: Listing) -> str:
    if kind == "supervisions":
        other = _partner(path, kind, "recordings")
        _add_supervisions(path, rows, other, records(other, read_lines(other), listing), listing)
    elif kind == "recordings" and listing.labelled:
        other = _partner(path, kind, "supervisions")
        _add_supervisions(other, records(other, read_lines(other), listing), path, rows, listing)
    else:
        add = _add_cut if kind == "cuts" else _add_recording
        for line, row in rows:
            with listing.row(path, line):
                add(row, path, line, listing)
    _add_originals(path, listing)
    locate_from_recipe(listing, path)
    return "Lhotse cuts" if kind == "cuts" else "Lhotse"


def _partner(path: Path, kind: str, wanted: str) -> Path:
    before, found, after = path.name.rpartition(kind)
    name = before + wanted + after
    stem = name.removesuffix(".gz").removesuffix(".jsonl").removesuffix(".json")
    candidates = (path.parent / each for each in (name, *(stem + suffix for suffix in _SUFFIXES)))
    if found and (partner := next(filter(exists, candidates), None)):
        return partner
    raise InputError(
        f'{path}: Lhotse {kind} need their {wanted} beside them, in a file named alike but for "{wanted}" '
        f'in place of "{kind}"'
    )


def _add_supervisions(
    path: Path, rows: Iterable[Record], script: Path, recording_rows: Iterable[Record], listing: Listing
) -> None:
    recordings: dict[str | None, Object] = {}
    for line, recording in recording_rows:
        with listing.row(script, line):
            name = _id(recording, "id")
            if recordings.setdefault(name, recording) is not recording:
                raise InputError(f"duplicate id {quote(name)}")
    unused = set(recordings)
    for line, supervision in rows:
        with listing.row(path, line):
            if (name := _id(supervision, "recording_id")) not in recordings:
                raise InputError(f"recording {quote(name)} is not in {script.name}")
            unused.discard(name)
            start = seconds(supervision.get("start"), "start")
            _add(supervision, recordings[name], start, script, path, line, listing)
    if unused:
        listing.warnings.append(f"{script}: {len(unused)} of its recordings have no supervision")


def _add_cut(cut: Object, path: Path, line: int, listing: Listing) -> None:
    if cut.get("type") not in _PLAIN_CUTS:
        raise InputError(f"a {quote(str(cut.get('type')))} is not supported; save its audio with save_audios")
    if not isinstance(recording := cut.get("recording"), dict):
        raise InputError("the cut has no recording, and stored features cannot be used")
    start, length = seconds(cut.get("start"), "start"), seconds(cut.get("duration"), "duration")
    if not listing.labelled:
        _add(cut, recording, start, path, path, line, listing)
        return
    if not (supervisions := _objects(cut, "supervisions")):
        raise InputError("the cut has no supervision, so no transcript")
    for supervision in supervisions:
        with listing.row(path, line):
            offset = _offset_in_cut(supervision, length)
            inherited = {"channel": cut.get("channel", 0)} | supervision
            _add(inherited, recording, max(0.0, start + offset), path, path, line, listing)


def _offset_in_cut(supervision: Object, length: float) -> float:
    """Returns a supervision's start within its cut, which is negative if it began before the cut."""
    start: Any = supervision.get("start")
    negative = type(start) in (int, float) and start < 0
    offset = -seconds(-start, "start") if negative else seconds(start, "start")
    end = offset + seconds(supervision.get("duration"), "duration")
    if max(-offset, end - length) > DURATION_SLACK_SECONDS:
        raise InputError(f"supervision {quote(_id(supervision, 'id'))} reaches outside its cut")
    return offset


def _add_recording(recording: Object, path: Path, line: int, listing: Listing) -> None:
    sources = _objects(recording, "sources")
    channels = [channel for source in sources for channel in _channels(source, "channels")]
    _add(recording | {"channel": channels}, recording, 0.0, path, path, line, listing)


def _add(
    segment: Object, recording: Object, start: float, script: Path, path: Path, line: int, listing: Listing
) -> None:
    speed = _speed(recording, listing)
    start, end = (
        time * (speed or 1) for time in (start, start + seconds(segment.get("duration"), "duration"))
    )
    source, part = _source(recording, _channels(segment, "channel"), script)
    text = string(segment.get("text"), "text") if listing.labelled else ""
    speaker = label(segment.get("speaker"), "speaker")
    name, length, part = _id(segment, "id"), span_seconds(start, end), part._replace(start=start, end=end)
    row = Utterance(name, source, text, length, speaker and sys.intern(speaker), path, line, part)
    row = row._replace(language=language_name(segment.get("language")))
    check_unicode(row)
    if speed is None:
        listing.add(row)
    else:
        listing.perturbed.append(row)


def _speed(recording: Object, listing: Listing) -> float | None:
    """Returns the speed factor of a Lhotse recording's speed, tempo and volume perturbations combined.

    Volume alone gives 1.0, and a recording with no perturbation gives None.
    """
    speed = None
    for transform in _objects(recording, "transforms"):
        if (kind := str(transform.get("name"))) == "Resample":  # All audio is resampled anyway.
            continue
        where = f"recording {quote(_id(recording, 'id'))} has the transform {quote(kind)}"
        if kind not in _PERTURBATIONS or listing.options.first_rules:
            raise InputError(f"{where}, which is not supported")
        settings = transform.get("kwargs")
        factor: Any = 1 if kind == "Volume" else isinstance(settings, dict) and settings.get("factor")
        if type(factor) not in (int, float) or not 0.01 <= factor <= 100:
            raise InputError(f'{where}, whose "factor" must be a number from 0.01 to 100')
        speed = (speed or 1.0) * factor
    return speed


def _add_originals(path: Path, listing: Listing) -> None:
    """Adds to `listing` the unperturbed original of each speed-, tempo- or volume-perturbed Lhotse row.

    Each original is listed only once. The perturbed copies are left out, because training would perturb them
    a second time.
    """
    if not (perturbed := listing.perturbed):
        return
    seen, before = {_identity(row) for row in listing.utterances}, len(listing.utterances)
    for row in perturbed:
        if seen.isdisjoint(_identity(row, shift) for shift in (-1, 0, 1)):
            seen.add(_identity(row))
            with listing.row(row.manifest, row.line):
                listing.add(row)
    listing.warnings.append(
        f"{path}: {len(perturbed)} utterances are copies at another speed, tempo or volume, so each original "
        f"is read once, as recorded ({len(listing.utterances) - before} only from a copy); to perturb speed "
        "in training, set data.speeds=[0.9,1.0,1.1]"
    )


def _identity(row: Utterance, shift: int = 0) -> tuple[object, ...]:
    """Returns a key for finding duplicate rows: the text, audio source, channels and rough start time.

    The start time is rounded down to a time bin. Two nearly equal times can fall in adjacent bins, so a
    `shift` of -1 or 1 gives the key for the bin before or after.
    """
    part = row.part or Part()
    return row.text, part.command or row.source, part.channels, part.start // _SAME_START_SECONDS + shift


def _source(recording: Object, channels: tuple[int, ...], script: Path) -> tuple[str, Part]:
    """Finds the source of a Lhotse recording that holds `channels`, and returns (audio path, `Part`).

    The `Part` has the channels' indices within that source. If the source is a shell command, the `Part` also
    has the command and the manifest `script` that lists it, and the recording's id replaces the path.
    """
    name = _id(recording, "id")
    for source in _objects(recording, "sources"):
        if set(channels) <= set(held := _channels(source, "channels")):
            part = Part(channels=tuple(map(held.index, channels)))
            if not (value := string(source.get("source"), "source")):
                raise InputError(f'recording {quote(name)} has an empty "source"')
            if (kind := str(source.get("type"))) == "command":
                return name, part._replace(command=value, script=script)
            if kind == "file" or (kind == "url" and value.startswith("gs://")):
                return value, part
            raise InputError(f"recording {quote(name)} has a {quote(kind)} source, which is not supported")
    raise InputError(f"no one source of recording {quote(name)} holds the channels {list(channels)}")


def _id(row: Object, key: str) -> str:
    if (name := label(row.get(key), key)) is None:
        raise InputError(f'"{key}" is missing')
    return name


def _channels(row: Object, key: str) -> tuple[int, ...]:
    if not (channels := channel_numbers(row.get(key, 0))):
        raise InputError(f'"{key}" must be a number from 0, or a list of them')
    return channels


def _objects(row: Object, key: str) -> list[Object]:
    values = row.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f'"{key}" must be a list of objects')
    return values
