"""Decodes audio with libsndfile, which is quick to import and quick to open a file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from jaxspeech.data.decoders.encoded import EncodedAudio, Window
from jaxspeech.data.decoders.headers import SampleChunk
from jaxspeech.data.decoders.parts import holds_another_flac
from jaxspeech.data.decoders.reader import BLOCK_SIZE, CONVERT, Block, Form, Unreadable, slice_blocks

_UNKNOWN_LENGTH = 2**63 - 1
_UNRECOGNISED_FORMAT = 1
# libFLAC reads up to 8 kB more than it has decoded. This leaves room for a version that reads further.
_FLAC_READ_AHEAD = 2**14
_ID3V1_BYTES = 128
# FLAC's subtype is PCM too. In lossy formats, a seek lands off target or changes the samples that follow.
_SEEKS_EXACTLY = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")


class Declined(Unreadable):
    """Raised when libsndfile cannot open a file, so that FFmpeg is tried instead.

    `damaged` is true if libsndfile recognised the format and still failed.
    """

    def __init__(self, cause: str, damaged: bool = False) -> None:
        super().__init__(cause)
        self.damaged = damaged


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Returns False, so that soundfile skips its seek after each read: slow in FLAC, wrong in MP3."""
        return False


class SndfileReader:
    """Decodes with libsndfile. Raises if the audio ends over `slack` samples before its expected length."""

    def __init__(self, sound: soundfile.SoundFile, length: int | None = None, slack: int = 0) -> None:
        self._sound, self._slack = sound, slack
        self._length = int(sound.frames) if length is None else length
        self.rate, self._channels, self.tracks = int(sound.samplerate), int(sound.channels), 1

    def lengths(self) -> Sequence[tuple[Form, int]]:
        return [(Form(self.rate, self._channels), self._length)]

    @property
    def holds_integers(self) -> bool:
        """Whether the samples are stored as integers, and so lie from -1 to 1."""
        return bool(self._sound.subtype.startswith("PCM_"))

    def blocks(self, start: float, end: float | None, into: np.ndarray | None = None) -> Iterator[Block]:
        """Given a (time, channels) array `into`, a read from the start fills it and yields its parts."""
        first = round(start * self.rate)
        stop = self._length if end is None else min(round(end * self.rate), self._length)
        if first >= stop:
            return
        try:
            if not first:
                yield from self._read(0, stop, into)
            elif self._sound.subtype.startswith(_SEEKS_EXACTLY):
                yield from self._read(self._sound.seek(first), stop)
            else:
                yield from slice_blocks(self._read(0, stop), start, None)
        except soundfile.LibsndfileError as error:
            raise Unreadable(_describe_damage(error)) from error

    def _read(self, position: int, stop: int, into: np.ndarray | None = None) -> Iterator[Block]:
        while position < stop:
            count = min(stop - position, BLOCK_SIZE // self._channels)
            block = np.empty((count, self._channels), np.float32) if into is None else into[position:][:count]
            if not (count := self._sound.buffer_read_into(block, "float32")):
                break
            position += count
            yield Block(block[:count], self.rate)
        if position < min(stop, self._length - self._slack):
            raise Unreadable(f"corrupt or truncated: {position} of {self._length} samples are there")


class FlacReader(SndfileReader):
    """Decodes FLAC. Refuses concatenated files, because libsndfile would read only the first."""

    def __init__(self, encoded: EncodedAudio, sound: soundfile.SoundFile) -> None:
        super().__init__(sound)
        self._encoded = encoded

    def blocks(self, start: float, end: float | None, into: np.ndarray | None = None) -> Iterator[Block]:
        # A span with an end is not checked, as that would read a whole recording for each of its spans.
        if start and end is None:  # The seek may land in a second file, so all the bytes are searched.
            self._refuse_another_file(0)
        left = self._length
        for block in super().blocks(start, end, into):
            if not (left := left - len(block.samples)) and end is None:
                self._refuse_another_file(self._decoded_bytes())
            yield block

    def _refuse_another_file(self, first_byte: int) -> None:
        if holds_another_flac(self._encoded, first_byte):
            raise Unreadable(f"it is several FLAC files end to end; {CONVERT}")

    def _decoded_bytes(self) -> int:
        """Returns a lower bound on the bytes decoded so far, which need no search for a second file."""
        if isinstance(source := self._sound.name, int):
            return os.lseek(source, 0, os.SEEK_CUR) - _FLAC_READ_AHEAD
        return source.tell() - _FLAC_READ_AHEAD if isinstance(source, Window) else 0


def open_stream(encoded: EncodedAudio, start: int, end: int) -> soundfile.SoundFile:
    """Opens the FLAC, MP3 or Ogg stream that lies between two byte offsets.

    Where it can, libsndfile reads the file itself. Through a `Window` it calls Python twice for each MP3
    frame, and threads that decode then wait for one another.
    """
    if not (encoded.local and os.name == "posix" and _needs_no_window(encoded, start, end)):
        return open_sound(encoded, Window(encoded, start, end))
    descriptor = os.open(encoded.path, os.O_RDONLY)  # libsndfile closes it, even if it declines the file.
    if start:
        os.lseek(descriptor, start, os.SEEK_SET)
    return open_sound(encoded, descriptor)


def open_sound(encoded: EncodedAudio, source: Window | int | None = None) -> soundfile.SoundFile:
    try:
        sound = encoded.closing.enter_context(
            _Sequential(_name_or_window(encoded) if source is None else source)
        )
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED_FORMAT:
            raise Declined(f"unknown format; {CONVERT}") from error
        raise Declined(_describe_damage(error), damaged=True) from error
    if sound.frames == _UNKNOWN_LENGTH:
        raise Declined("it states no length")
    return sound


def open_to_end(encoded: EncodedAudio, chunk: SampleChunk) -> SndfileReader:
    """Opens a WAV or AIFF file whose header understates its size, so that all its samples are read."""
    if chunk.present < 2**31:
        return SndfileReader(open_sound(encoded, _OpenEnded(encoded, chunk.start - 4)))
    stated = open_sound(encoded)
    if encoded.read(0, 4) != b"RIFF" or not stated.subtype.startswith(_SEEKS_EXACTLY):
        raise Unreadable(f"it is longer than its header can state; {CONVERT}")
    samples = Window(encoded, chunk.start)
    sound = _Sequential(samples, "r", stated.samplerate, stated.channels, stated.subtype, "LITTLE", "RAW")
    return SndfileReader(encoded.closing.enter_context(sound))


class _OpenEnded(Window):
    """A view of a WAV or AIFF file with its data size set to 0xFFFFFFFF, so libsndfile reads to the end."""

    def __init__(self, encoded: EncodedAudio, size_at: int) -> None:
        super().__init__(encoded)
        self._size_at = size_at

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer)
        for position in range(max(start, self._size_at), min(start + count, self._size_at + 4)):
            buffer[position - start : position - start + 1] = b"\xff"
        return count


def guessed_seconds(path: Path) -> float:
    """Returns the duration that libsndfile reports, which for MP3 may be a guess, or 0 if it fails."""
    try:
        return float(soundfile.info(os.fsencode(path.absolute())).duration)
    except soundfile.LibsndfileError:
        return 0.0


def _needs_no_window(encoded: EncodedAudio, start: int, end: int) -> bool:
    """Whether libsndfile, given the file from `start` on, would read just the stream that stops at `end`."""
    if encoded.read(start, 4) == b"OggS":  # It cannot open Ogg at an offset.
        return (start, end) == (0, encoded.size)
    return end == encoded.size or (end == encoded.size - _ID3V1_BYTES and encoded.read(end, 3) == b"TAG")


def _name_or_window(encoded: EncodedAudio) -> str | bytes | Window:
    # Given a name that ends in .mp3 or .raw, the libraries go by the suffix and not by the bytes.
    if not encoded.local or encoded.path.suffix.lower() in (".mp3", ".raw"):
        return Window(encoded)
    # libsndfile reads a relative "-" as standard input. Bytes allow names that the locale cannot encode.
    path = encoded.path.absolute()
    return str(path) if os.name == "nt" else os.fsencode(path)


def _describe_damage(error: soundfile.LibsndfileError) -> str:
    return f"corrupt or truncated ({error.error_string.removeprefix('Error : ').strip().rstrip('.')})"
