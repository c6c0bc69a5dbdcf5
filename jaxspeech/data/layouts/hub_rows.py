"""Allows for two habits of the Hugging Face Hub's data sets: repeated ids, and spans of clips already cut."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from jaxspeech.data.audio import AudioError, AudioInfo
from jaxspeech.data.columns import Columns
from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS, Part, Utterance
from jaxspeech.text.quoting import quote


def add_hub_row(
    listing: Listing, row: Utterance, cells: Mapping[str, Any], columns: Columns, seen: set[tuple[str, str]]
) -> None:
    """Adds a row to `listing`, without its id if that is among the (split, id) pairs already `seen`."""
    if columns.id and row.name is not None:
        if (name := (str(cells.get(columns.split or "")), row.name)) in seen:
            # FLEURS numbers its sentences, each of which several people read.
            listing.warn_once(row, f"{quote(columns.id)} repeats, so such rows get made-up ids")
            row = row._replace(name=None)
        seen.add(name)
    listing.add_row(row, cells, columns)


def without_stale_span(row: Utterance, probe: Callable[[], AudioInfo]) -> Utterance:
    """Drops a row's start and end times if its embedded audio is already cut to them, as in GigaSpeech."""
    if row.part and row.part.end is not None:
        with suppress(AudioError):  # The error is listed when the rows are measured.
            if abs(probe().seconds - row.seconds) <= DURATION_SLACK_SECONDS:
                whole = row.part._replace(start=0.0, end=None)
                return row._replace(part=None if whole == Part() else whole)
    return row
