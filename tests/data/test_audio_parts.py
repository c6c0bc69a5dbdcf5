"""Finding the streams in MP3, Ogg and FLAC files, and reading them without passing through Python."""

import contextlib
import functools
import io
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
import soundfile

from jaxspeech.data.audio import AudioError, read_audio, read_start
from jaxspeech.data.decoders import parts
from jaxspeech.data.decoders.encoded import EncodedAudio, Window
from jaxspeech.data.utterance import Clip
from tests.data.sounds import RATE, by_ffmpeg, encoded, sweep

ID3 = b"ID3\4\0\0\0\0\x10\0" + bytes(2048)
ID3V1 = b"TAG" + bytes(125)


def noise(seconds):
    """Its loudness changes, and so does an encoder's bit rate."""
    length = round(seconds * RATE)
    return np.random.default_rng(0).uniform(-0.5, 0.5, length) * np.sin(np.arange(length) / 3000) ** 8


@functools.cache
def recording(name):
    return encoded(name, noise(12 if name == "flac" else 3))


def mp3_parts(content):
    audio = EncodedAudio(io.BytesIO(content), len(content), Path(), False, contextlib.ExitStack())
    return parts.mp3_parts(audio)


@pytest.mark.parametrize(
    ("codec", "rate", "channels"),
    [("libmp3lame", 8000, 1), ("libmp3lame", 22050, 2), ("libmp3lame", 44100, 1), ("mp2", 48000, 2)],
)
@pytest.mark.parametrize("read_at_once", [1500, 2**17])
def test_the_frames_found_are_ffmpegs_packets(monkeypatch, codec, rate, channels, read_at_once):
    monkeypatch.setattr(parts, "_RUN_BYTES", read_at_once)
    container = "mp2" if codec == "mp2" else "mp3"
    content = by_ffmpeg([(0, sweep(2, channels, rate))], rate, container=container, codec=codec)
    with av.open(io.BytesIO(content)) as file:
        ends = [packet.pos + packet.size for packet in file.demux() if packet.size]
    assert [(part.frames, part.end) for part in mp3_parts(content)] == [(len(ends), ends[-1])]


def test_runs_of_frames_give_the_parts_that_single_frames_do(monkeypatch):
    random, counted = np.random.default_rng(0), recording("mp3")
    uncounted = counted[counted.index(counted[:2], 100) :]
    pieces = [counted, uncounted, encoded("mp3", sweep(1, 2)), encoded("mp3", sweep(1), 24000), ID3, ID3V1]
    files = [first + second for first in pieces for second in pieces]
    for content in files[:24]:
        for start, size in zip(random.integers(len(content), size=4), (1, 3, 400, 10**6), strict=True):
            files.append(content[:start] + random.bytes(size % 1000) + content[start + size :])
    in_runs = list(map(mp3_parts, files))
    monkeypatch.setattr(parts, "_RUNS", ())
    assert in_runs == list(map(mp3_parts, files))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("flac", b"", b""), ("opus", b"", b""), ("mp3", b"", b""), ("mp3", ID3, b""), ("mp3", ID3, ID3V1)],
    ids=["flac", "opus", "mp3", "mp3 with a tag", "mp3 with two tags"],
)
def test_libsndfile_reads_a_local_file_by_itself(tmp_path, monkeypatch, capfd, name, before, after):
    expected = soundfile.SoundFile(io.BytesIO(recording(name))).read(dtype="float32")
    (path := tmp_path / f"a.{name}").write_bytes(before + recording(name) + after)
    monkeypatch.setattr(Window, "__init__", None)
    np.testing.assert_array_equal(read_audio(path, RATE), expected)
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts the bytes that a process reads")
def test_a_flac_file_is_read_once(tmp_path):
    size = (path := tmp_path / "a.flac").write_bytes(recording("flac"))
    before = psutil.Process().io_counters().read_chars
    read_audio(path, RATE)
    assert psutil.Process().io_counters().read_chars - before < 1.25 * size


@pytest.mark.parametrize("second", [0.01, 0.5, 12])
@pytest.mark.parametrize("way", ["file", "tagged file", "command"])
def test_a_second_flac_file_of_any_length_is_found_after_a_long_one(tmp_path, second, way):
    path, first = tmp_path / "a.flac", (ID3 if way == "tagged file" else b"") + recording("flac")
    clip = Clip(path, command=f"cat '{path}'" if way == "command" else None)
    path.write_bytes(first)
    assert len(read_audio(clip, RATE)) == 12 * RATE
    path.write_bytes(first + encoded("flac", noise(second)))
    for into in (None, np.empty(12 * RATE, np.float32)):
        with pytest.raises(AudioError, match="end to end"):
            read_start(clip, RATE, 12 * RATE, into)
    with pytest.raises(AudioError, match="end to end"):
        read_audio(Clip(path, 11.9, command=clip.command), RATE)


@pytest.mark.skipif(not psutil.POSIX, reason="descriptors are given to libsndfile only there")
@pytest.mark.parametrize("name", ["flac", "mp3", "opus"])
def test_no_file_is_left_open_whether_or_not_it_can_be_read(tmp_path, name):
    path, content, before = tmp_path / "a", recording(name), psutil.Process().num_fds()
    for each in (content, content[:30], content[:5000], content[:40] + bytes(20) + content[60:]):
        path.write_bytes(each)
        with contextlib.suppress(AudioError):
            read_audio(path, RATE)
    assert psutil.Process().num_fds() <= before
