"""The forms in which Python code gives audio: a path, bytes, a file object, an array or `datasets`' value."""

import dataclasses
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import soundfile
from jaxtyping import Array

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.data.columns import named, shown
from jaxspeech.data.utterance import Clip
from jaxspeech.data.waveform import checked_samples
from jaxspeech.io.files import as_path
from jaxspeech.io.limits import HIGHEST_SAMPLE_RATE

AudioInput: TypeAlias = (
    str | os.PathLike[str] | np.ndarray | Array | bytes | IO[bytes] | Mapping[str, Any] | Clip
)

_RATE_KEYS = ("sample_rate", "sampling_rate", "sr")


class Samples(NamedTuple):
    """An array that a user gave as audio, not yet checked."""

    values: np.ndarray
    rate: int

    def encoded(self) -> bytes:
        """Returns the samples as a file without loss, so that they are then read exactly as files are."""
        samples = checked_samples(self.values, self.rate)
        if self.rate % 1 or self.rate > HIGHEST_SAMPLE_RATE:
            raise InputError(f"a sample rate of {self.rate} is no whole number up to {HIGHEST_SAMPLE_RATE:,}")
        # A WAV file of floats would record the time at which it was written.
        soundfile.write(file := io.BytesIO(), samples, int(self.rate), "FLOAT", format="AU")
        return file.getvalue()


def unwrapped(value: Any, name: str, rate: int | None = None) -> Clip | Samples:
    """Returns the file or the array that `value` is or holds. Messages call it `name`.

    `rate` is the sample rate of an array that states none. A file object is read whole, from its start.
    """
    if isinstance(value, Clip | Samples):
        return value
    if isinstance(value, str | os.PathLike):
        return Clip(as_path(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return Clip(Path(name), content=lambda: bytes(value))
    if isinstance(value, Mapping):
        return unwrapped(_held_by(value, name), name, rate_in(value) or rate)
    if hasattr(value, "read"):
        return unwrapped(_whole_file(value, name), name)
    if hasattr(value, "get_all_samples"):  # Since version 4, `datasets` gives TorchCodec's decoder.
        decoded = value.get_all_samples()
        return Samples(np.asarray(decoded.data), decoded.sample_rate)
    try:
        samples = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is neither a path nor an array of samples: {first_line(error)}") from error
    if not samples.ndim:
        raise InputError(f"{name} is neither a path nor an array of samples, but {type(value).__name__}")
    if rate is None:
        raise InputError(f"{name} is an array, so its rate is needed: add sample_rate=16000")
    return Samples(samples, rate)


def is_one_recording(value: object) -> bool:
    """Whether `value`, given where a list of recordings is wanted, is a single one."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OU"  # An array of paths, or of arrays, is a list.
    forms = (str, os.PathLike, bytes, bytearray, memoryview, Mapping, Array)
    return isinstance(value, forms) or hasattr(value, "read") or hasattr(value, "get_all_samples")


def rate_in(row: Mapping[str, Any]) -> Any:
    return next((row[key] for key in _RATE_KEYS if row.get(key) is not None), None)


def undecoded(data: Any) -> Any:
    """Returns a Hugging Face data set that gives its audio as stored, and any other object unchanged.

    Decoding there would need PyTorch. A data set with a transform is left alone, as that expects samples.
    A pandas frame becomes a list of its rows.
    """
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return data.to_dict("records")
    if hasattr(data, "column_name") and hasattr(getattr(data, "source", None), "cast_column"):
        return (row[data.column_name] for row in undecoded(data.source))
    if not hasattr(data, "cast_column") or getattr(data, "format", {}).get("type") == "custom":
        return data
    for name, feature in (getattr(data, "features", None) or {}).items():
        if getattr(feature, "decode", False) is True:
            data = data.cast_column(name, dataclasses.replace(feature, decode=False))
    return data.with_format(None)


def rows_of(data: Any) -> Iterator[Any]:
    """Iterates over a data set, and explains it if `datasets` cannot decode what `undecoded` left it."""
    try:
        yield from data
    except ImportError as error:
        if "torchcodec" not in str(error):
            raise
        raise InputError(
            "this data set decodes its own audio, which needs torchcodec; install that, or call "
            '.cast_column("audio", datasets.Audio(decode=False)) before .map or .filter'
        ) from error


def _held_by(value: Mapping[str, Any], name: str) -> Any:
    """Returns the audio of a row, or of a `datasets` value, whose path may be on another machine."""
    keys = [key for key, cell in value.items() if isinstance(key, str) and cell is not None]
    if part := named(keys, "start") + named(keys, "end") + named(keys, "channel"):
        raise InputError(f'{name} has "{part[0]}", which only train and evaluate follow; give just the audio')
    for key in ("audio", "array", "bytes", "path"):
        if value.get(key) is not None:
            return value[key]
    raise InputError(f'{name} holds no "array", "bytes" or "path" (it has {shown(list(map(str, value)))})')


def _whole_file(file: Any, name: str) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InputError(f'{name} is a file opened as text; open it with "rb"')
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be read: {first_line(error)}") from error
    if not isinstance(content, bytes):
        raise InputError(f"{name} gives {type(content).__name__} when it is read, not a file's bytes")
    return content
