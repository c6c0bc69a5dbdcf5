"""Reads a data set in any layout, as utterances with their durations and a list of problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import AudioError, audio_blocks
from jaxspeech.data.columns import ColumnNames, matching, shown
from jaxspeech.data.examples import without_wordy
from jaxspeech.data.layouts.listing import Listing, ReadOptions
from jaxspeech.data.layouts.python_rows import read_python_rows
from jaxspeech.data.layouts.recognise import read_layout
from jaxspeech.data.layouts.splits import Use
from jaxspeech.data.lengths import measured, mismatch, worth_trusting
from jaxspeech.data.utterance import Utterance, is_in_memory
from jaxspeech.io.remote import is_remote
from jaxspeech.text.quoting import quote

Durations = Literal["audio", "manifest"]


@dataclass(frozen=True)
class Manifest:
    """A loaded data set: its usable utterances, a message for each bad row, and any warnings."""

    path: Path
    utterances: list[Utterance]
    problems: list[str]
    warnings: list[str]
    durations: Durations = "audio"
    layout: str = "JSON Lines"
    column_names: tuple[str, ...] = ()


def read_manifest(
    path: Path,
    durations: Literal["auto", Durations] = "audio",
    labelled: bool = True,
    *,
    use: Use | None = None,
    allow_commands: bool = False,
    options: ReadOptions | None = None,
    rows: Any = None,
) -> Manifest:
    """Reads a data set and lists every bad row in one pass. Raises only if `path` is unusable as a whole.

    `durations="audio"` measures every file, and `"manifest"` trusts the durations that rows state. `"auto"`
    trusts them if opening every file would be slow and a sample agrees. If not `labelled`, no row needs a
    text and every text is empty. `use` chooses among the splits of a corpus. If Python code holds the
    `rows`, then `path` is their `in_memory` name.
    """
    listing = Listing(labelled, use, allow_commands, options or ReadOptions())
    if (root := listing.options.audio_root) and not is_remote(root) and not root.is_dir():
        raise InputError(f"{root}: is given as the audio root, but is not a folder")
    if rows is None and is_in_memory(path):
        raise InputError(f"{path}: these rows were given to jaxspeech.train in Python, and only it has them")
    layout = read_layout(path, listing) if rows is None else read_python_rows(path, rows, listing)
    stated = listing.finish(path)
    if durations == "auto":
        durations = "manifest" if worth_trusting(stated) else "audio"
    utterances = _with_lengths(stated, durations, listing)
    return Manifest(
        path, utterances, listing.problems(), listing.warnings, durations, layout, (*listing.keys,)
    )


def check_columns_exist(chosen: ColumnNames, manifests: Sequence[Manifest]) -> None:
    """Raises if the user named a column that none of the data sets has."""
    keys = list(dict.fromkeys(key for manifest in manifests for key in manifest.column_names))
    for role, name in chosen.given().items():
        if manifests and not matching(keys, name):
            found = f"the columns are {shown(keys)}" if keys else "only tables and JSON rows have columns"
            paths = ", ".join(dict.fromkeys(str(manifest.path) for manifest in manifests))
            raise InputError(f"{paths}: no column is named {quote(name)}, given for the {role}; {found}")


def decoded(manifest: Manifest) -> Manifest:
    """Test-decodes every clip, and returns the manifest with the bad rows moved to its `problems`.

    A row is bad if its audio is damaged, or if its text is more than anyone could say in that time.
    """
    sayable, wordy = without_wordy(manifest.utterances)
    checked = replace(manifest, utterances=[], problems=[*manifest.problems, *wordy])
    for utterance in sayable:
        try:
            for _ in audio_blocks(utterance.clip, 16000):
                pass
            checked.utterances.append(utterance)
        except AudioError as error:
            checked.problems.append(f"{utterance.where}: {error}")
    return checked


def _with_lengths(stated: list[Utterance], durations: Durations, listing: Listing) -> list[Utterance]:
    places = [place for place, row in enumerate(stated) if durations == "audio" or math.isnan(row.seconds)]
    bad = set()
    for place, found in zip(places, measured([stated[place] for place in places]), strict=True):
        row = stated[place]
        if isinstance(found, str):
            listing.problem(row.manifest, row.line, found)
            bad.add(place)
            continue
        stated[place] = found
        if warning := mismatch(row, found):
            listing.warnings.append(warning)
    return [row for place, row in enumerate(stated) if place not in bad] if bad else stated
