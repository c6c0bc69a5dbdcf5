"""Reads rows that Python code holds: a list of dicts, a pandas frame or a Hugging Face data set.

Audio that is in memory stays there, and is not written to disk.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import probe
from jaxspeech.data.audio_values import Samples, rate_in, rows_of, undecoded, unwrapped
from jaxspeech.data.columns import Columns, find_columns, named
from jaxspeech.data.layouts.audio_paths import locate
from jaxspeech.data.layouts.hub_rows import add_hub_row, without_stale_span
from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.layouts.splits import choose_split, listed, use_of
from jaxspeech.data.rows import check_unicode, to_utterance
from jaxspeech.data.utterance import Clip, Part, Utterance, place_of

_Row = Mapping[str, Any]
_Held = tuple[str, Callable[[], bytes]]
_FORMS = "a path, a list of rows such as {'audio': 'a.wav', 'text': 'go left'}, or a datasets object"


def read_python_rows(name: Path, data: Any, listing: Listing) -> str:
    """Adds the rows of `data` to `listing`. `name` stands for them in messages, as a manifest's path does."""
    data = _as_rows(name, data, listing)
    columns_of, seen = cache(partial(_columns, listing)), set[tuple[str, str]]()
    # A `datasets` table may be far larger than memory, so its rows are fetched again when they are needed.
    is_table = hasattr(data, "features") and hasattr(data, "__len__")
    recordings: dict[object, tuple[Any, _Held]] = {}
    for index, row in enumerate(rows_of(data)):
        with listing.row(name, index + 1):
            if not isinstance(row, Mapping):
                raise InputError(f"it is a {type(row).__name__}, not a dict with the audio and the text")
            columns = columns_of(tuple(key for key in row if isinstance(key, str)))
            cells = {key: _plain(row[key]) for key in columns if isinstance(key, str)}
            audio = _audio(row, columns.audio)
            if isinstance(audio, Clip) and not audio.content:
                utterance = to_utterance(cells | {columns.audio: str(audio.path)}, columns, name, index + 1)
            else:
                again = partial(_fetched, data, index, columns.audio) if is_table else None
                is_cut = not again and bool(columns.start or columns.end)
                source, content = (
                    _shared(row[columns.audio], audio, recordings) if is_cut else _held(audio, again)
                )
                utterance = to_utterance(cells | {columns.audio: source}, columns, name, index + 1)
                utterance = _with_content(utterance, content)
            check_unicode(utterance)
            add_hub_row(listing, utterance, cells, columns, seen)
    locate(listing, name, [Path()])
    return "rows in memory"


def _as_rows(name: Path, data: Any, listing: Listing) -> Any:
    if isinstance(data, Mapping) and data:
        if named(map(str, data), "audio", listing.options.columns) or not any(map(use_of, map(str, data))):
            return _transposed(name, data)
        data = data[choose_split(name, list(data), listing.use)]
    if isinstance(data, bytes | str) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"{place_of(name)} is a {type(data).__name__}; give {_FORMS}")
    return undecoded(data)


def _transposed(name: Path, columns: Mapping[str, Any]) -> Iterator[_Row]:
    """Returns the rows of a dict of columns, which is what a slice of a Hugging Face data set is."""
    if any(hasattr(each, "cast_column") for each in columns.values()):
        raise InputError(
            f"{place_of(name)} has the splits {listed(list(map(str, columns)))}; give one of them"
        )
    if not all(isinstance(column, list | tuple | np.ndarray) for column in columns.values()):
        raise InputError(
            f"{place_of(name)} is a single row, or has a column that is no list; give a list of rows"
        )
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError(f"{place_of(name)}: its columns differ in length")
    return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def _columns(listing: Listing, keys: tuple[str, ...]) -> Columns:
    listing.keys |= dict.fromkeys(keys)
    chosen = listing.options.columns
    if "audio" in keys and chosen.audio not in keys:  # A "path" beside it is where the audio once was.
        chosen = replace(chosen, audio="audio")
    return find_columns(keys, listing.labelled, chosen, "row")


def _plain(cell: Any) -> Any:
    """Returns NumPy's scalars as Python's, and None for the NaN by which pandas marks an empty cell."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _audio(row: _Row, key: str) -> Clip | Samples:
    if isinstance(row[key], str) and not row[key]:
        raise InputError(f'"{key}" is empty')
    return unwrapped(row[key], f'"{key}"', _plain(rate_in(row)))


def _encoded(audio: Clip | Samples) -> bytes:
    if isinstance(audio, Samples):
        return audio.encoded()
    assert audio.content
    return audio.content()


def _fetched(table: Any, index: int, key: str) -> bytes:
    return _encoded(_audio(table[index], key))


def _held(audio: Clip | Samples, again: Callable[[], bytes] | None) -> _Held:
    """Returns a name for audio in memory, and a function that gives its bytes.

    The name is a checksum, so that a run notices other audio when it resumes.
    """
    return f"#{hashlib.sha256(_encoded(audio)).hexdigest()[:16]}", again or partial(_encoded, audio)


def _shared(value: Any, audio: Clip | Samples, recordings: dict[object, tuple[Any, _Held]]) -> _Held:
    """Like `_held`, for a recording of which rows take spans. It is encoded once, and not for each span."""
    if (key := (id(value), repr(getattr(audio, "rate", None)))) not in recordings:
        content = _encoded(audio)
        # The value is kept too, so that no other object can take its id.
        recordings[key] = value, _held(Clip(Path(), content=lambda: content), None)
    return recordings[key][1]


def _with_content(row: Utterance, content: Callable[[], bytes]) -> Utterance:
    row = row._replace(part=(row.part or Part())._replace(content=content))
    return without_stale_span(row, lambda: probe(row.clip))
