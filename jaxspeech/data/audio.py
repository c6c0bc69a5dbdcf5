"""Files and arrays to float32 mono samples at a model's rate."""

import io
import math
import numbers
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.remote import is_remote, remote_errors
from jaxspeech.data.clip import Clip
from jaxspeech.data.containers import find_sample_chunk, mp3_states_its_length
from jaxspeech.text.quoting import quote

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".mp4"})
_MOST_CHANNELS = 8
# Room for standardised audio, but not for 16-bit values stored as floats.
_LARGEST_PEAK = 100
_LOWEST_RATE = 1000
_UNKNOWN_LENGTH = 2**63 - 1
_UNRECOGNISED_FORMAT = 1
_MP3_SLACK_SECONDS = 0.2
_CONVERT = "convert it to WAV or FLAC, for example with ffmpeg"


class AudioError(InputError):
    """Keeps the cause apart, so that a manifest can name the file as its row spells it."""

    def __init__(self, path: Path, cause: str | None) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return self.describe(str(self.path))

    def describe(self, name: str) -> str:
        fault = "not found" if self.cause is None else f"cannot be read: {self.cause}"
        return f"audio {quote(name)} {fault}"


@dataclass(frozen=True)
class AudioInfo:
    seconds: float
    sample_rate: int
    channels: int


def probe(source: Path | Clip) -> AudioInfo:
    """From the header alone, so damage inside a compressed file shows only in `read_audio`."""
    path = source.path if isinstance(source, Clip) else source
    with _open(path, _download(path)) as sound:
        return AudioInfo(sound.frames / sound.samplerate, sound.samplerate, sound.channels)


def probe_seconds(source: Path | Clip) -> float:
    return probe(source).seconds


def read_audio(source: Path | Clip, sample_rate: int) -> np.ndarray:
    """The mean of the chosen channels at `sample_rate`, as float32."""
    clip = source if isinstance(source, Clip) else Clip(source)
    path = clip.path
    content = _download(path)
    with _open(path, content) as sound:
        samples = sound.read(sound.frames, dtype="float32", always_2d=True)
        if len(samples) < _fewest_frames(sound, path, content):
            raise AudioError(path, f"truncated: {len(samples)} of {sound.frames} samples are there")
        rate = sound.samplerate
    if not np.isfinite(samples).all():
        raise AudioError(path, "it holds NaN or infinite samples")
    samples = samples[round(clip.start * rate) : None if clip.end is None else round(clip.end * rate)]
    if clip.channels and samples.shape[1] > 1:
        samples = samples[:, list(clip.channels)]
    return resample(_mix(samples), rate, sample_rate)


def audio_blocks(source: Path | Clip, sample_rate: int) -> Iterator[np.ndarray]:
    yield read_audio(source, sample_rate)


@contextmanager
def spooled(file: BinaryIO) -> Iterator[Path]:
    """A pipe's bytes as a temporary file, which can be read twice and out of order."""
    with tempfile.TemporaryDirectory(prefix="jaxspeech-") as folder:
        path = Path(folder) / "audio"
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path


def resample(samples: np.ndarray, source_rate: float, target_rate: float) -> np.ndarray:
    for rate in (source_rate, target_rate):
        if not isinstance(rate, numbers.Real) or not 0 < float(rate) < math.inf:
            raise InputError(f"a sample rate must be a positive number, not {rate!r}")
    samples = np.ascontiguousarray(samples, np.float32)
    if source_rate == target_rate:
        return samples
    return np.asarray(soxr.resample(samples, source_rate, target_rate))


def as_waveform(samples: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """A user's float or PCM array, with or without a channel axis, as `read_audio` would return it."""
    samples = np.asarray(samples)
    if samples.size == 0:
        raise InputError("the audio array holds no samples")
    samples = _to_float(_time_first(samples))
    if not np.isfinite(samples).all():
        raise InputError("the audio array holds NaN or infinite samples")
    if (peak := abs(samples).max()) > _LARGEST_PEAK:
        raise InputError(f"the audio array peaks at {peak:.0f}; scale floats to lie from -1 to 1")
    if isinstance(source_rate, numbers.Real) and source_rate < _LOWEST_RATE:
        raise InputError(f"a sample rate of {source_rate} is too low for speech; give it in hertz")
    return resample(_mix(samples), source_rate, target_rate)


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Kaldi's speed perturbation: tempo and pitch change together, to `round(len / factor)` samples."""
    if not 0 < factor < math.inf:
        raise InputError(f"a speed factor must be a positive number, not {factor!r}")
    length = round(len(samples) / factor)
    changed = resample(samples, factor, 1.0)[:length]
    return np.pad(changed, (0, length - len(changed)))


def _download(path: Path) -> bytes | None:
    """A remote file's bytes, in one request. None for a local file."""
    if not is_remote(path):
        return None
    with _explained(path), remote_errors(path):
        return path.read_bytes()


def _raw(path: Path, content: bytes | None) -> BinaryIO:
    return path.open("rb") if content is None else io.BytesIO(content)


@contextmanager
def _open(path: Path, content: bytes | None) -> Iterator[soundfile.SoundFile]:
    with _explained(path), soundfile.SoundFile(_checked_source(path, content)) as sound:
        _check_length(sound, path)
        yield sound


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise AudioError(path, None) from error
    except soundfile.LibsndfileError as error:
        unrecognised = error.code == _UNRECOGNISED_FORMAT
        cause = f"unknown format; {_CONVERT}" if unrecognised else _describe_damage(error)
        raise AudioError(path, cause) from error
    except (OSError, ValueError, TypeError, MemoryError) as error:
        raise AudioError(path, first_line(error)) from error


def _describe_damage(error: soundfile.LibsndfileError) -> str:
    return f"corrupt or truncated ({error.error_string.removeprefix('Error : ').strip().rstrip('.')})"


def _checked_source(path: Path, content: bytes | None) -> str | bytes | io.BytesIO:
    if content is None and not stat.S_ISREG(path.stat().st_mode):
        raise AudioError(path, "it is a directory" if path.is_dir() else "it is not a regular file")
    with _raw(path, content) as file:
        if not file.read(1):
            raise AudioError(path, "the file is empty")
        chunk = find_sample_chunk(file)
    if chunk and chunk.truncated:
        raise AudioError(path, f"truncated: {chunk.present} of {chunk.stated} bytes of samples are there")
    if chunk and chunk.stated == 0 and chunk.present:
        # Zero is a placeholder too, but one that libsndfile takes at its word.
        content = content or path.read_bytes()
        content = content[: chunk.start - 4] + b"\xff" * 4 + content[chunk.start :]
    if content is not None:
        return io.BytesIO(content)
    # Absolute, because libsndfile reads "-" as standard input; bytes, for names the locale cannot spell.
    return str(path.absolute()) if os.name == "nt" else os.fsencode(path.absolute())


def _check_length(sound: soundfile.SoundFile, path: Path) -> None:
    if sound.frames == _UNKNOWN_LENGTH:
        raise AudioError(path, f"it states no length, so it is truncated or was streamed; {_CONVERT}")
    if sound.format == "OGG" and "lacks an end-of-stream" in sound.extra_info:
        raise AudioError(path, "truncated: the last Ogg page is missing")
    if sound.frames == 0:
        raise AudioError(path, "it holds no samples")


def _fewest_frames(sound: soundfile.SoundFile, path: Path, content: bytes | None) -> float:
    if sound.format != "MP3":
        return int(sound.frames)
    with _raw(path, content) as file:
        stated = sound.frames if mp3_states_its_length(file) else 0
    return max(1.0, float(stated - _MP3_SLACK_SECONDS * sound.samplerate))


def _mix(samples: np.ndarray) -> np.ndarray:
    return samples[:, 0] if samples.shape[1] == 1 else np.asarray(samples.mean(axis=1))


def _time_first(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim == 2:
        channels, time = sorted(samples.shape)
        if channels == 1 or channels <= _MOST_CHANNELS < time:
            return samples if samples.shape[0] == time else samples.T
    raise InputError(
        f"cannot tell time from channels in an audio array of shape {samples.shape}; "
        f"pass one recording as (time,), or as (time, channels) with up to {_MOST_CHANNELS} channels"
    )


def _to_float(samples: np.ndarray) -> np.ndarray:
    kind, bits = samples.dtype.kind, 8 * samples.dtype.itemsize
    if kind == "f":
        with np.errstate(over="ignore"):  # the caller reports what became infinite
            return samples.astype(np.float32, copy=False)
    # No recording is int64: that is a list of Python ints, whose full scale nobody can know.
    if kind == "i" and bits < 64:
        return samples.astype(np.float32) / np.float32(2 ** (bits - 1))
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    raise InputError(
        f"an audio array of {samples.dtype} has no known scale; pass floats from -1 to 1, or int16 PCM"
    )
