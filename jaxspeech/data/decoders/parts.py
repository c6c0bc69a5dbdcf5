"""Finds where each stream in an MP3, Ogg or FLAC file starts and ends, which no header says.

The decoders cannot be trusted with this. When files have been concatenated, libsndfile reads only the first,
and FFmpeg fails or adds samples at each join. Both decoders accept a truncated Ogg file as complete, and both
only guess the length of an MP3 file with no Xing header.
"""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass

from jaxspeech.data.decoders.encoded import EncodedAudio
from jaxspeech.data.decoders.reader import Unreadable

_MPEG_1 = 3
_RATES = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
# The bit rates of a frame header, by whether it is MPEG-1 and by layer.
_KILOBITS = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_FRAME_OR_TAG = re.compile(rb"\xff[\xe2-\xfd]|ID3[\2-\4]")
_TAGS = (b"TAG", b"ID3", b"APETAGEX", b"LYRICS")
_FIRST_PAGE, _LAST_PAGE = 2, 4
# A FLAC file starts with these bytes if another block, such as its tags, follows the STREAMINFO block.
_FLAC_OPENING = b"fLaC\0\0\0\x22"
# A pattern cannot count its repeats, so frames are matched in runs of these lengths, the longest first.
_RUNS = (64, 8, 1)
_RUN_BYTES = 2**17


@dataclass(frozen=True)
class Mp3Frame:
    size: int
    samples: int
    rate: int
    mono: bool
    xing_offset: int


@dataclass
class Mp3Part:
    """One MP3 stream's byte range, and its frame count as found and as `stated` in its Xing header."""

    start: int
    end: int
    first: Mp3Frame
    frames: int
    stated: int | None
    damaged: bool = False

    def continues_with(self, frame: Mp3Frame) -> bool:
        return self.has_room_for(1) and (frame.rate, frame.mono) == (self.first.rate, self.first.mono)

    def has_room_for(self, frames: int) -> bool:
        return self.stated is None or self.frames + frames <= self.stated


def starts_as_mp3(encoded: EncodedAudio) -> bool:
    return _starts_frames(encoded, _past_id3(encoded, 0))


def mp3_parts(encoded: EncodedAudio) -> list[Mp3Part]:
    parts: list[Mp3Part] = []
    position = _next_frame(encoded, 0)
    while position < encoded.size:
        data = encoded.read(position, 50)
        if (frame := _parse_frame(data[:4])) is None:
            following = _next_frame(encoded, position)
            if following < encoded.size and not data.startswith(_TAGS):
                parts[-1].damaged = True
            position = following
            continue
        if position + frame.size > encoded.size:
            break
        xing = data[frame.xing_offset : frame.xing_offset + 12]
        if xing[:4] in (b"Xing", b"Info"):
            stated = int.from_bytes(xing[8:]) if int.from_bytes(xing[4:8]) & 1 else 0
            parts.append(Mp3Part(position, position, frame, 0, stated or None))
        elif parts and parts[-1].end == position and parts[-1].continues_with(frame):
            parts[-1].frames += 1
        else:
            parts.append(Mp3Part(position, position, frame, 1, None))
        parts[-1].end = position + frame.size
        _add_like_frames(parts[-1], data[1], encoded.read(parts[-1].end, _RUN_BYTES))
        position = parts[-1].end
    return parts


def ogg_links(encoded: EncodedAudio) -> list[tuple[int, int]]:
    """Returns the byte range of each link (each concatenated file) in a chained Ogg file."""
    links: list[tuple[int, int]] = []
    start = position = 0
    unfinished: set[bytes] = set()
    while len(page := encoded.read(position, 27 + 255)) >= 27 and page.startswith(b"OggS"):
        flags, serial = page[5], page[14:18]
        if links and not unfinished and not flags & _FIRST_PAGE:
            start = links.pop()[0]  # Some encoders mark more than one page as the last.
        unfinished.add(serial)
        position += _page_size(page)
        if flags & _LAST_PAGE and position <= encoded.size:
            unfinished.remove(serial)
        if not unfinished:
            links.append((start, position))
            if encoded.read(position, 3) == b"TAG":
                position += 128
            start = position = _past_id3(encoded, position)
    if unfinished or not links:
        raise Unreadable("corrupt or truncated: the last Ogg page is missing")
    return links


def holds_several_streams(encoded: EncodedAudio, start: int) -> bool:
    """Whether the Ogg data at byte `start` interleaves several streams, such as audio and video.

    Ogg puts the opening pages of all streams first, so it is enough to see if the second page opens a stream.
    """
    second = encoded.read(start + _page_size(encoded.read(start, 27 + 255)), 6)
    return second.startswith(b"OggS") and bool(second[-1] & _FIRST_PAGE)


def holds_another_flac(encoded: EncodedAudio, start: int) -> bool:
    """Whether a FLAC file other than the first one opens at byte `start` or later."""
    step, start = 2**20, max(start, _past_id3(encoded, 0) + 1)
    places = range(start, encoded.size, step)
    return any(_FLAC_OPENING in encoded.read(place, step + len(_FLAC_OPENING) - 1) for place in places)


def _page_size(page: bytes) -> int:
    return 27 + page[26] + sum(page[27 : 27 + page[26]])


@functools.lru_cache(maxsize=1024)
def _parse_frame(header: bytes) -> Mp3Frame | None:
    """Parses the four-byte header of an MPEG layer 2 or 3 frame. Returns None for any other bytes."""
    bits = int.from_bytes(header)
    version, layer, bit_rate, rate = bits >> 19 & 3, 4 - (bits >> 17 & 3), bits >> 12 & 15, bits >> 10 & 3
    synced = bits >> 21 == 0x7FF
    if not synced or version not in _RATES or layer not in (2, 3) or bit_rate in (0, 15) or rate == 3:
        return None
    first_version, mono, hertz = version == _MPEG_1, bits >> 6 & 3 == 3, _RATES[version][rate]
    samples = 1152 if first_version or layer == 2 else 576
    size = samples * 125 * _KILOBITS[first_version, layer][bit_rate - 1] // hertz + (bits >> 9 & 1)
    side_information = (17 if mono else 32) if first_version else (9 if mono else 17)
    return Mp3Frame(size, samples, hertz, mono, 4 + side_information)


def _add_like_frames(part: Mp3Part, coding: int, following: bytes) -> None:
    """Extends `part` over the whole frames of its own kind with which the `following` bytes start.

    A regular expression steps over them, because a loop in Python would take longer than decoding them does.
    """
    size = 0
    for count in _RUNS:
        run = _run_of_frames(count, coding, part.first.rate, part.first.mono)
        while part.has_room_for(count) and (found := run.match(following, size)):
            part.frames, size = part.frames + count, found.end()
    part.end += size


@functools.cache
def _run_of_frames(count: int, coding: int, rate: int, mono: bool) -> re.Pattern[bytes]:
    """Returns a pattern for `count` frames of any bit rates, none of which is a Xing frame.

    `coding` is their headers' second byte, which gives the MPEG version and the layer. The third byte then
    decides a frame's size, and the fourth says whether it is mono.
    """
    mode, thirds = (0xC0 if mono else 0), defaultdict[Mp3Frame, bytes](bytes)
    for third in range(256):
        if (frame := _parse_frame(bytes([0xFF, coding, third, mode]))) and frame.rate == rate:
            thirds[frame] += rb"\x%02x" % third
    fourth = rb"[\xc0-\xff]" if mono else rb"[\x00-\xbf]"
    endings = (
        rb"[%s]%s(?!.{%d}(?:Xing|Info)).{%d}" % (third, fourth, frame.xing_offset - 4, frame.size - 4)
        for frame, third in thirds.items()
    )
    return re.compile(rb"(?:\xff\x%02x(?:%s)){%d}" % (coding, b"|".join(endings), count), re.DOTALL)


def _starts_frames(encoded: EncodedAudio, position: int) -> bool:
    """Whether a run of MP3 frames starts at `position`. A single header could match by chance."""
    for seen in range(3):
        if (frame := _parse_frame(data := encoded.read(position, 4))) is None:
            return seen > 1 and (not data or data.startswith(b"TAG"))  # Two will do at the file's end.
        position += frame.size
    return True


def _past_id3(encoded: EncodedAudio, position: int) -> int:
    while len(tag := encoded.read(position, 10)) == 10 and tag.startswith(b"ID3") and tag[6:].isascii():
        position += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    return position


def _next_frame(encoded: EncodedAudio, position: int) -> int:
    while position < encoded.size:
        if (found := _FRAME_OR_TAG.search(encoded.read(position, 1024 + 3))) is None:
            position += 1024
        elif _starts_frames(encoded, position := position + found.start()):
            return position
        else:
            position = max(position + 1, _past_id3(encoded, position))
    return encoded.size
