"""What an audio file's header promises. libsndfile reads a cut-off file as if it were whole."""

import os
from dataclasses import dataclass
from typing import BinaryIO, Literal

# By a file's first bytes: its byte order, and the name of the chunk that holds the samples.
_LAYOUTS: dict[bytes, tuple[Literal["little", "big"], bytes]] = {
    b"RIFF": ("little", b"data"),
    b"RF64": ("little", b"data"),
    b"RIFX": ("big", b"data"),
    b"FORM": ("big", b"SSND"),
}
# A program that writes to a pipe cannot go back to fill in the size, and leaves one near these.
_PLACEHOLDERS = (0x7F000000, 0x7FFF0000, 0x80000000, 0xFFFFFFFF)
_PLACEHOLDER_SLACK = 0x2000


@dataclass(frozen=True)
class SampleChunk:
    """Where the samples of a WAV or AIFF file start, and their stated and actual size in bytes."""

    start: int
    stated: int
    present: int

    @property
    def truncated(self) -> bool:
        streamed = any(abs(self.stated - size) <= _PLACEHOLDER_SLACK for size in _PLACEHOLDERS)
        return self.stated > self.present and not streamed


def find_sample_chunk(file: BinaryIO) -> SampleChunk | None:
    """None for other formats."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if (layout := _LAYOUTS.get(file.read(12)[:4])) is None:
        return None
    order, wanted = layout
    long_size = None
    while len(header := file.read(8)) == 8 and any(header):
        start, stated = file.tell(), int.from_bytes(header[4:], order)
        if header[:4] == wanted:
            return SampleChunk(start, long_size or stated, size - start)
        if header[:4] == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], order)
        file.seek(start + stated + stated % 2)
    return None


def mp3_states_its_length(file: BinaryIO) -> bool:
    """Without a Xing or Info frame, an MP3's length is only a guess from its bit rate."""
    file.seek(0)
    header = file.read(10)
    tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:])))
    file.seek(10 + tag_size if header.startswith(b"ID3") else 0)
    first_frame = file.read(64)
    return b"Xing" in first_frame or b"Info" in first_frame
