"""Picks a decoder by a file's bytes: libsndfile for the files that it reads correctly, otherwise FFmpeg."""

import logging

from jaxspeech.data.decoders import headers, parts
from jaxspeech.data.decoders.encoded import EncodedAudio, Window
from jaxspeech.data.decoders.libsndfile import (
    Declined,
    FlacReader,
    SndfileReader,
    open_sound,
    open_stream,
    open_to_end,
)
from jaxspeech.data.decoders.reader import (
    CONVERT,
    AudioReader,
    JoinedReader,
    Unreadable,
    check_rate,
    check_track,
)
from jaxspeech.text.quoting import quote

# Encoders disagree on which frames the count in a Xing frame includes.
_MP3_SLACK_FRAMES = 2
# Some editors trim the end of an MP3 file without updating its frame count.
_MP3_TRIM_SECONDS = 0.2
# Each of the files that were put end to end holds a decoder open.
_MOST_PARTS = 1000

_log = logging.getLogger(__name__)


def open_reader(encoded: EncodedAudio, track: int | None = None) -> AudioReader:
    """Opens the sound track with this number, counted from 0, or else the file's default track."""
    reader = _by_format(encoded, track)
    check_rate(reader.rate)
    check_track(track, reader.tracks)
    return reader


def _by_format(encoded: EncodedAudio, track: int | None) -> AudioReader:
    head = encoded.read(0, 32)
    if chunk := headers.checked_sample_chunk(encoded, head):
        return open_to_end(encoded, chunk) if chunk.understated else _sndfile_or_ffmpeg(encoded)
    if head.startswith(b"fLaC"):  # FLAC is common, and needs none of the checks below.
        return _sndfile_or_ffmpeg(encoded, (0, encoded.size))
    headers.check_size(encoded, head)
    if head.startswith(b"NIST_1A"):
        return _sphere(encoded)
    if head.startswith(b"OggS"):
        _check_count(len(links := parts.ogg_links(encoded)))
        return _joined([_ogg_link(encoded, link, track) for link in links])
    if parts.starts_as_mp3(encoded):
        return _mp3(encoded)
    reader = _sndfile_or_ffmpeg(encoded, track=track)
    # FFmpeg finds MP3 frames behind padding and unknown tags too.
    return _mp3(encoded) if getattr(reader, "format", None) == "mp3" else reader


def _sndfile_or_ffmpeg(
    encoded: EncodedAudio, part: tuple[int, int] | None = None, track: int | None = None
) -> AudioReader:
    try:
        sound = open_stream(encoded, *part) if part else open_sound(encoded)
    except Declined as declined:
        # The formats that libsndfile knows have one track, and a wrong number must not be called damage.
        track = None if declined.damaged else track
        try:
            return _ffmpeg(encoded, Window(encoded, *part) if part else Window(encoded), track=track)
        except Unreadable as error:
            raise (declined if declined.damaged else error) from None
    if (kind := sound.format) == "FLAC":
        return FlacReader(encoded, sound)
    if kind == "MP3":  # Only free-format MP3 gets here, and libsndfile guesses its length.
        return SndfileReader(sound, slack=sound.frames)
    if sound.subtype.startswith("MPEG"):  # libsndfile overstates the length of MP3 inside WAV.
        return _ffmpeg(encoded, Window(encoded))
    return SndfileReader(sound)


def _ffmpeg(
    encoded: EncodedAudio, window: Window, length: int | None = None, track: int | None = None
) -> AudioReader:
    from jaxspeech.data.decoders.ffmpeg import FfmpegReader

    return FfmpegReader(encoded, window, length, track)


def _ogg_link(encoded: EncodedAudio, link: tuple[int, int], track: int | None) -> AudioReader:
    if parts.holds_several_streams(encoded, link[0]):  # libsndfile sees only the first.
        return _ffmpeg(encoded, Window(encoded, *link), track=track)
    return _sndfile_or_ffmpeg(encoded, link)


def _sphere(encoded: EncodedAudio) -> AudioReader:
    header = headers.read_sphere_header(encoded)
    if "," not in header.coding:
        return _sndfile_or_ffmpeg(encoded)
    if not header.coding.startswith("pcm,embedded-shorten"):
        coding = quote(header.coding[:50])
        raise Unreadable(f"its SPHERE coding is {coding}; convert it with `sph2pipe -f wav -p FILE out.wav`")
    return _ffmpeg(encoded, Window(encoded), header.length)


def _mp3(encoded: EncodedAudio) -> AudioReader:
    """Opens an MP3 file, which may be several concatenated, with a separate decoder for each stream in it.

    Given the whole file, FFmpeg would not report truncation and would misread the joins.
    """
    found = parts.mp3_parts(encoded)
    _check_count(len(found))
    if not (playable := [part for part in found if part.frames > _MP3_SLACK_FRAMES or part.stated]):
        raise Unreadable("corrupt or truncated: it holds no MP3 frames")
    reader = _joined([_mp3_part(encoded, part) for part in playable])
    if damaged := [part.end for part in found if part.damaged]:
        _log.warning(
            "audio %s is damaged at byte %d; sound may be lost", quote(str(encoded.path)), damaged[0]
        )
    return reader


def _mp3_part(encoded: EncodedAudio, part: parts.Mp3Part) -> AudioReader:
    slack, length = _MP3_SLACK_FRAMES * part.first.samples, part.frames * part.first.samples
    if (missing := (part.stated or 0) * part.first.samples - length) > slack:
        found = f"{part.frames} of {part.stated} MP3 frames are there"
        if missing > slack + _MP3_TRIM_SECONDS * part.first.rate:
            raise Unreadable(f"corrupt or truncated: {found}")
        _log.warning("audio %s ends early: %s", quote(str(encoded.path)), found)
        slack += missing
    sound = open_stream(encoded, part.start, part.end)
    if part.stated:
        return SndfileReader(sound, slack=slack)
    # With no Xing frame, libsndfile guesses the length from the first frame's bit rate, and stops there.
    if sound.frames >= length:
        return SndfileReader(sound, length, slack)
    return _ffmpeg(encoded, Window(encoded, part.start, part.end))


def _joined(readers: list[AudioReader]) -> AudioReader:
    return readers[0] if len(readers) == 1 else JoinedReader(readers)


def _check_count(count: int) -> None:
    if count > _MOST_PARTS:
        raise Unreadable(f"it is {count} streams end to end, and the limit is {_MOST_PARTS}; {CONVERT}")
