"""JSON Lines manifests: `{"audio", "text"}` a row, with optional `id`, `duration` and `speaker`."""

import json
import logging
import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import as_path, read_lines, read_text
from jaxspeech.core.remote import is_remote
from jaxspeech.data.audio import AudioError, probe_seconds, read_audio
from jaxspeech.data.rows import ROW_EXAMPLE, parse_row
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS as DURATION_SLACK_SECONDS
from jaxspeech.data.utterance import Utterance as Utterance
from jaxspeech.text.quoting import quote

_log = logging.getLogger(__name__)

Durations = Literal["audio", "manifest"]

_MOST_LOCAL_PROBES = 50_000
_SPOT_CHECKS = 200
_MOST_DOUBTS = 5
_DOWNLOAD_THREADS = 16


@dataclass(frozen=True)
class Manifest:
    """Each row that is not blank is one utterance or one problem."""

    path: Path
    utterances: list[Utterance]
    problems: list[str]
    warnings: list[str]
    durations: Durations = "audio"
    layout: str = "JSON Lines"


def read_manifest(
    path: Path,
    durations: Literal["auto", Durations] = "audio",
    labelled: bool = True,
    *,
    use: Literal["train", "valid", "test"] | None = None,
    allow_commands: bool = False,
) -> Manifest:
    """Lists every bad row in one pass. Raises only when the file as a whole is no manifest.

    Lengths come from the audio's headers, or with `manifest` from each row that states one. `auto`
    takes the manifest's word where opening every file would be slow and a sample bears it out.
    Unless it is `labelled`, no row needs a text and every text is empty.
    """
    stated, problems = _read_rows(path, labelled)
    if durations == "auto":
        durations = "manifest" if _worth_trusting(stated) else "audio"
    unknown = [row for row in stated if durations == "audio" or math.isnan(row.seconds)]
    probed = dict(zip((row.line for row in unknown), _probe(unknown), strict=True))
    utterances, warnings = [], []
    for row in stated:
        if (found := probed.get(row.line)) is None:
            utterances.append(row)
        elif isinstance(found, str):
            problems[row.line] = found
        else:
            utterances.append(row._replace(seconds=found))
            if warning := row.duration_warning(found):
                warnings.append(warning)
    listed = [f"{path}:{line}: {problem}" for line, problem in sorted(problems.items())]
    return Manifest(path, utterances, listed, warnings, durations)


def decoded(manifest: Manifest) -> Manifest:
    """Also finds the damage that a header does not show, by decoding every clip."""
    checked = Manifest(manifest.path, [], list(manifest.problems), manifest.warnings)
    for utterance in manifest.utterances:
        try:
            read_audio(utterance.audio, 16000)
            checked.utterances.append(utterance)
        except AudioError as error:
            checked.problems.append(f"{utterance.where}: {error}")
    return checked


def _read_rows(path: Path, labelled: bool) -> tuple[list[Utterance], dict[int, str]]:
    """Utterances with the stated length, or NaN for none, and the problems by line."""
    utterances, problems, any_object = [], {}, False
    lines_by_id: dict[str, int] = {}
    for line, raw in enumerate(read_lines(path), start=1):
        # Files joined end to end keep a byte-order mark at the start of each part.
        if not (content := raw.lstrip("\ufeff").strip()):
            continue
        any_object |= content[0] == "{"
        try:
            utterance = _to_utterance(parse_row(content, labelled), path, line)
            if utterance.name is not None and (first := lines_by_id.setdefault(utterance.name, line)) != line:
                raise InputError(f"duplicate id {quote(utterance.name)} (first on line {first})")
            utterances.append(utterance)
        except InputError as error:
            problems[line] = str(error)
    if not utterances and not problems:
        raise InputError(f"{path}: the manifest is empty")
    # A document that spans lines has at least a first and a last that are no rows.
    spans_lines = len(problems) > 1 and not (utterances and utterances[0].line < min(problems))
    if not any_object or (spans_lines and _is_one_document(read_text(path))):
        raise InputError(f"{path}: not a JSON Lines manifest; each line must be an object like {ROW_EXAMPLE}")
    return utterances, problems


def _is_one_document(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _to_utterance(row: dict[str, Any], manifest: Path, line: int) -> Utterance:
    name, speaker, duration = row.get("id"), row.get("speaker"), row.get("duration")
    return Utterance(
        None if name is None else str(name),
        row["audio"],
        row["text"],
        math.nan if duration is None else float(duration),
        None if speaker is None else sys.intern(str(speaker)),
        manifest,
        line,
    )


def _locate(manifest: Path, source: str) -> Path:
    path = as_path(source)
    return path if path.is_absolute() else manifest.parent / source


def _worth_trusting(stated: Sequence[Utterance]) -> bool:
    if len(stated) <= _SPOT_CHECKS or not (len(stated) > _MOST_LOCAL_PROBES or _are_remote(stated)):
        return False
    sample = stated[:: len(stated) // _SPOT_CHECKS]
    doubts = sum(
        isinstance(found, str) or math.isnan(row.seconds) or bool(row.duration_warning(found))
        for row, found in zip(sample, _probe(sample), strict=True)
    )
    if doubts > _MOST_DOUBTS:
        _log.info(
            f"{stated[0].manifest}: {doubts} of {len(sample)} sampled rows lack their audio or its true "
            f"duration, so all {len(stated)} files are opened"
        )
    return doubts <= _MOST_DOUBTS


def _are_remote(rows: Sequence[Utterance]) -> bool:
    return bool(rows) and (is_remote(rows[0].manifest) or rows[0].source.startswith("gs://"))


def _probe(rows: Sequence[Utterance]) -> list[float | str]:
    """Each row's seconds, or why its audio cannot be opened."""

    @lru_cache(_MOST_LOCAL_PROBES)
    def probe(source: str) -> float | str:
        try:
            return probe_seconds(_locate(rows[0].manifest, source))
        except AudioError as error:
            looked_beside = error.cause is None and not as_path(source).is_absolute()
            return error.describe(source) + " (looked beside the manifest)" * looked_beside

    sources = [row.source for row in rows]
    if not _are_remote(rows):
        return list(map(probe, sources))
    with ThreadPoolExecutor(_DOWNLOAD_THREADS) as pool:
        return list(pool.map(probe, sources))
