"""Reads recordings, or spans and channels of them, as float32 mono samples at a model's rate."""

import itertools
import logging
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.data.decoders import open_reader
from jaxspeech.data.decoders.encoded import open_encoded
from jaxspeech.data.decoders.libsndfile import SndfileReader
from jaxspeech.data.decoders.reader import AudioReader, Block, Form, Unreadable, form_of, total_seconds
from jaxspeech.data.mixing import Mixer
from jaxspeech.data.pieces import Tape
from jaxspeech.data.utterance import Clip
from jaxspeech.data.waveform import LARGEST_PEAK, resample_blocks
from jaxspeech.io.limits import HIGHEST_SAMPLE_RATE
from jaxspeech.text.quoting import quote

_SOUND = "aac ac3 aif aifc aiff amr au caf flac m4a m4b mka mp2 mp3 nist oga ogg opus rf64 sph w64 wav wma"
_VIDEO = "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv webm wmv"
# Suffixes serve only to find recordings, as in a folder. A file's bytes decide its format.
AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in f"{_SOUND} {_VIDEO}".split())
# How far a span may end past its recording, as in Kaldi's extract-segments.
SPAN_SLACK_SECONDS = 0.5

_log = logging.getLogger(__name__)


class AudioError(InputError):
    """Raised for a recording that is unreadable or missing. `cause` is None if it is missing."""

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
    """Returns the duration, sample rate and channel count of the whole recording, ignoring any span.

    If the rate or the count changes, it is the highest. The figures mostly come from headers, so damage
    inside the file may show only in `read_audio`.
    """
    with _opened(_as_clip(source), header_only=True) as reader:
        if not (seconds := total_seconds(lengths := reader.lengths())):
            raise Unreadable("it holds no samples")
        rates, channels = zip(*(form for form, _ in lengths), strict=True)
        return AudioInfo(seconds, max(rates), max(channels))


def seconds_up_to(source: Path | Clip, most: float) -> float:
    """Returns a recording's true duration by decoding it, but stops as soon as it is known to pass `most`."""
    with _opened(_as_clip(source)) as reader:
        if isinstance(reader, SndfileReader) and (stated := total_seconds(reader.lengths())) > most:
            return stated
        seconds = 0.0
        for block in reader.blocks(0, None):
            if (seconds := seconds + len(block.samples) / block.rate) > most:
                break
        return seconds


def read_audio(source: Path | Clip, sample_rate: int) -> np.ndarray:
    """Returns the mix of the chosen channels as float32 samples at `sample_rate`."""
    try:
        blocks = list(audio_blocks(source, sample_rate))
        return blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros(0, np.float32), *blocks])
    except MemoryError as error:
        raise AudioError(_as_clip(source).path, "it is too long to hold in memory") from error


def read_start(clip: Clip, sample_rate: int, most: int, into: np.ndarray | None = None) -> np.ndarray:
    """Returns a clip's first `most` samples, without decoding a long file to its end.

    A whole recording that needs no conversion is decoded straight into the float32 array `into`, if it fits.
    The result is then a view of that array.
    """
    with _opened(clip) as reader:
        if into is not None and isinstance(reader, SndfileReader) and _is_whole(clip):
            ((form, length),) = reader.lengths()
            if form == (sample_rate, 1) and length <= min(most, len(into)):
                return _read_into(into, reader, clip.path)
        return Tape(_blocks(reader, clip, sample_rate)).read(0, most)


def audio_blocks(source: Path | Clip, sample_rate: int) -> Iterator[np.ndarray]:
    """Decodes audio block by block as float32 mono, in bounded memory. Damage raises when it is reached."""
    clip = _as_clip(source)
    with _opened(clip) as reader:
        yield from _blocks(reader, clip, sample_rate)


@contextmanager
def spooled(file: IO[bytes]) -> Iterator[Path]:
    """Copies a pipe to a temporary file, which can be read twice and out of order, and yields its path."""
    with tempfile.TemporaryDirectory(prefix="jaxspeech-") as folder:
        path = Path(folder) / "audio"
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path


def _as_clip(source: Path | Clip) -> Clip:
    return source if isinstance(source, Clip) else Clip(source)


@contextmanager
def _opened(clip: Clip, header_only: bool = False) -> Iterator[AudioReader]:
    try:
        with open_encoded(clip, header_only) as encoded:
            yield open_reader(encoded, clip.track)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise AudioError(clip.path, None) from error
    except (Unreadable, OSError, ValueError, MemoryError) as error:
        raise AudioError(clip.path, first_line(error)) from error


def _is_whole(clip: Clip) -> bool:
    return not clip.start and clip.end is None and not clip.channels


def _read_into(into: np.ndarray, reader: SndfileReader, path: Path) -> np.ndarray:
    if not (length := sum(len(block.samples) for block in reader.blocks(0, None, into[:, None]))):
        raise Unreadable("it holds no samples")
    (samples,) = [into[:length]] if reader.holds_integers else _checked([into[:length]], path)
    return samples


def _blocks(reader: AudioReader, clip: Clip, sample_rate: int) -> Iterator[np.ndarray]:
    return _checked(_converted(_span(reader, clip), clip, sample_rate), clip.path)


def _span(reader: AudioReader, clip: Clip) -> Iterator[Block]:
    _check_span(clip, reader.rate)
    read = Counter[Form]()
    for block in reader.blocks(clip.start, clip.end):
        read[form_of(block)] += len(block.samples)
        yield block
    if not read:
        if not (seconds := total_seconds(reader.lengths())):
            raise Unreadable("it holds no samples")
        raise Unreadable(f"the span starts at {clip.start:g} s, but the recording ends at {seconds:g} s")
    if clip.end is None:
        return
    seconds = round(clip.start * reader.rate) / reader.rate + total_seconds(read.items())
    if round((clip.end - seconds) * reader.rate) > SPAN_SLACK_SECONDS * reader.rate:
        raise Unreadable(f"the span ends at {clip.end:g} s, but the recording ends at {seconds:g} s")


def _check_span(clip: Clip, rate: int) -> None:
    if not 0 <= clip.start * HIGHEST_SAMPLE_RATE < math.inf:
        raise Unreadable(f"a span cannot start at {clip.start:g} s")
    if clip.end is None:
        return
    if not math.isfinite(clip.end * HIGHEST_SAMPLE_RATE) or round(clip.end * rate) <= round(
        clip.start * rate
    ):
        raise Unreadable(f"a span that starts at {clip.start:g} s cannot end at {clip.end:g} s")


def _converted(blocks: Iterable[Block], clip: Clip, sample_rate: int) -> Iterator[np.ndarray]:
    """Mixes the clip's chosen channels of each block to mono, and resamples the result to `sample_rate`.

    A recording's sample rate or channel count can change midway, so each run of blocks with the same format
    gets its own mixer and resampler.
    """
    whole, cancelled = None, False
    for form, stretch in itertools.groupby(blocks, form_of):
        # The channel count can change midway, so all are mixed in a stretch that lacks a chosen channel.
        chosen = list(clip.channels)
        if not all(0 <= channel < form.channels for channel in chosen):
            whole, chosen = whole or probe(clip), []
            _check_channels(clip.channels, whole)
        if form.channels == 1:
            yield from resample_blocks((block.samples[:, 0] for block in stretch), form.rate, sample_rate)
            continue
        mixer = Mixer(form.rate, len(chosen) or form.channels)
        mono = mixer.mix_blocks(map(partial(_select, chosen), stretch))
        yield from resample_blocks(mono, form.rate, sample_rate)
        cancelled |= mixer.cancelled
    if cancelled:
        name = quote(str(clip.path))
        _log.warning(
            "audio %s: its channels cancel each other, so those in opposite phase were left out", name
        )


def _check_channels(chosen: tuple[int, ...], whole: AudioInfo) -> None:
    for channel in chosen:
        if not 0 <= channel < whole.channels:
            raise Unreadable(f"it has no channel {channel}, only channels 0 to {whole.channels - 1}")


def _select(channels: list[int], block: Block) -> np.ndarray:
    return block.samples[:, channels] if channels else block.samples


def _checked(blocks: Iterable[np.ndarray], path: Path) -> Iterator[np.ndarray]:
    loudest = 0.0
    for block in filter(len, blocks):
        if not math.isfinite(peak := float(max(block.max(), -block.min()))):
            raise Unreadable("it holds NaN or infinite samples")
        loudest = max(loudest, peak)
        yield block
    if loudest > LARGEST_PEAK:
        _log.warning("audio %s peaks at %.0f; scale floats to lie from -1 to 1", quote(str(path)), loudest)
