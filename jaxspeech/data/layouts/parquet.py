"""Reads Parquet tables, whose audio is a path or, as Hugging Face writes it, the file's own bytes."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line, located
from jaxspeech.data.cache import DurationCache
from jaxspeech.data.columns import Columns, find_columns, matching, named
from jaxspeech.data.layouts.audio_paths import locate, working_folder
from jaxspeech.data.layouts.hub_rows import add_hub_row, without_stale_span
from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.layouts.unpacking import Packed, is_unpacked as is_unpacked, unpacked
from jaxspeech.data.rows import to_utterance
from jaxspeech.io.remote import remote_errors

_ROWS_PER_BATCH = 32
_BUFFER_BYTES = 1 << 20


def read_parquet(shards: Sequence[Path], listing: Listing) -> str:
    names: set[tuple[str, str]] = set()
    with closing(DurationCache()) as cache:
        for path in shards:
            with _opened(path) as table:
                _read_shard(path, table, names, cache, listing)
    locate(listing, shards[0], [shards[0].parent, *working_folder(shards[0])])
    return "Parquet"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with remote_errors(path), path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {first_line(error)}") from error


def _read_shard(
    path: Path, table: Any, names: set[tuple[str, str]], cache: DurationCache, listing: Listing
) -> None:
    """Adds a Parquet file's rows to `listing`. `names` tracks (split, id) pairs to detect repeated ids."""
    embedded = [field.name for field in table.schema_arrow if _holds_bytes(field.type)]
    with located(path):
        columns = _columns(table.schema_arrow.names, embedded, listing)
    files = unpacked(path, lambda: _clips(table, columns.audio)) if columns.audio in embedded else None
    keys = [*{key for key in columns if isinstance(key, str) and (files is None or key != columns.audio)}]
    rows: Iterator[dict[str, Any]] = _rows(table, keys) if keys else ({} for _ in files or ())
    for line, row in enumerate(rows, start=1):
        with listing.row(path, line):
            if files is not None:
                row[columns.audio] = files[line - 1][1]
            utterance = to_utterance(row, columns, path, line)
            if utterance.part and is_unpacked(utterance.audio):
                utterance = without_stale_span(utterance, partial(cache.probe, utterance.audio))
            add_hub_row(listing, utterance, row, columns, names)


def _holds_bytes(kind: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_bytes(field.type) for field in kind)
    return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))


def _columns(names: list[str], embedded: list[str], listing: Listing) -> Columns:
    listing.keys |= dict.fromkeys(names)
    chosen = listing.options.columns
    if named(embedded, "audio", chosen) and not (chosen.audio and matching(names, chosen.audio)):
        # Path columns beside stored audio refer to the writer's machine.
        chosen = replace(chosen, audio=find_columns(embedded, False, chosen).audio)
    return find_columns(names, listing.labelled, chosen)


def _rows(table: Any, keys: list[str]) -> Iterator[dict[str, Any]]:
    for batch in table.iter_batches(_ROWS_PER_BATCH, columns=keys, use_threads=False):
        yield from batch.to_pylist()


def _clips(table: Any, key: str) -> Packed:
    for row in _rows(table, [key]):
        audio = row[key] if isinstance(row[key], dict) else {"bytes": row[key]}
        yield str(audio.get("path") or ""), audio["bytes"]
