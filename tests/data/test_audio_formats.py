import functools
import io
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr

from jaxspeech.data.audio import AudioError, AudioInfo, audio_blocks, probe, read_audio, read_start
from jaxspeech.data.decoders import ffmpeg, libsndfile
from jaxspeech.data.utterance import Clip
from jaxspeech.training.speech.config import DataConfig
from jaxspeech.training.speech.dataset import read_dataset
from tests.data.sounds import (
    FORMATS,
    LOSSY,
    RATE,
    SNDFILE,
    by_ffmpeg,
    by_sndfile,
    encoded,
    sphere_header,
    sweep,
    with_tracks,
)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="sound"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@functools.cache
def stereo(name):
    return encoded(name, sweep(2, 2))


def assert_close(samples, original):
    assert samples.shape == original.shape
    assert np.std(samples - original) < 0.12 * np.std(original)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_original_samples_quietly(saved, capfd, caplog, name):
    path = saved(stereo(name))
    rate = 48000 if name == "webm" else RATE
    assert probe(path) == AudioInfo(2, rate, 2)
    for channel, original in enumerate(sweep(2, 2).T):
        samples = read_audio(Clip(path, channels=(channel,)), RATE)
        assert samples.dtype == np.float32
        (assert_close if name in LOSSY else np.testing.assert_array_equal)(samples, original)
    assert capfd.readouterr().err == caplog.text == ""


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_each_format_cut_off_is_refused_quietly(saved, capfd, name, share):
    if name == "mp3":  # the last fifth of its bytes lasts under 0.2 s, which only gets a warning
        share = min(share, 0.6)
    with pytest.raises(AudioError, match="truncated"):
        read_audio(saved(stereo(name)[: int(share * len(stereo(name)))]), RATE)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", FORMATS)
def test_any_span_is_a_slice_of_the_whole(saved, monkeypatch, name):
    path, random = saved(stereo(name)), np.random.default_rng(0)
    rate = probe(path).sample_rate
    whole = read_audio(path, rate)
    for _ in range(6):
        for decoder in (libsndfile, ffmpeg):
            monkeypatch.setattr(decoder, "BLOCK_SIZE", int(random.integers(500, 20000)))
        start, stop = sorted(random.choice(len(whole) + 1, 2, replace=False))
        clip = Clip(path, start / rate, stop / rate)
        np.testing.assert_array_equal(read_audio(clip, rate), whole[start:stop])
        blocks = list(audio_blocks(clip, 11025))
        np.testing.assert_array_equal(np.concatenate(blocks), soxr.resample(whole[start:stop], rate, 11025))


@pytest.mark.parametrize("name", SNDFILE)
def test_blocks_equal_one_read_by_libsndfile(saved, monkeypatch, name):
    monkeypatch.setattr(libsndfile, "BLOCK_SIZE", 3000)
    with soundfile.SoundFile(io.BytesIO(stereo(name))) as sound:
        expected = sound.read(dtype="float32").mean(axis=1)
    blocks = list(audio_blocks(saved(stereo(name)), RATE))
    assert len(blocks) > 20
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


@pytest.mark.parametrize("name", SNDFILE)
def test_a_mono_file_is_decoded_in_place_only_if_it_is_wanted_as_it_is(saved, monkeypatch, name):
    monkeypatch.setattr(libsndfile, "BLOCK_SIZE", 3000)
    path, row = saved(content := encoded(name, sweep(1))), np.full(RATE + 1, 7, np.float32)
    assert np.shares_memory(read_start(Clip(path), RATE, RATE, row), row)
    expected = soundfile.SoundFile(io.BytesIO(content)).read(RATE, dtype="float32")
    np.testing.assert_array_equal(row, [*expected, 7])
    for wanted in [(Clip(path, 0.5), RATE, RATE), (Clip(path), 8000, RATE), (Clip(path), RATE, 99)]:
        np.testing.assert_array_equal(read_start(*wanted, row), read_start(*wanted))
    with pytest.raises(AudioError, match="truncated"):
        read_start(Clip(saved(content[: len(content) // 3])), RATE, RATE, row)


def test_floats_that_are_decoded_in_place_are_checked(saved, caplog):
    def read(value):
        path = saved(by_sndfile(np.float32([0, value]), RATE, "WAV", "FLOAT"))
        return read_start(Clip(path), RATE, 9, np.empty(9, np.float32))

    assert read(-500).tolist() == [0, -500] and "peaks at 500" in caplog.text
    for value in (np.nan, np.inf, -np.inf):
        with pytest.raises(AudioError, match="NaN or infinite"):
            read(value)


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le"])
@pytest.mark.parametrize("container", ["wav", "matroska"])
def test_one_sound_in_any_sample_type_gives_the_same_samples(saved, codec, container):
    original = np.round(sweep(0.2, 6) * 128) / 128
    path = saved(by_ffmpeg([(0, original)], container=container, codec=codec))
    np.testing.assert_array_equal(read_audio(path, RATE), original.mean(axis=1))


@pytest.mark.parametrize("subtype", ["ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610"])
def test_a_span_of_telephone_wav_is_exact(saved, subtype):
    path = saved(by_sndfile(sweep(1), RATE, "WAV", subtype))
    expected = soundfile.read(path, RATE, dtype="float32")[0][4000:12000]
    np.testing.assert_array_equal(read_audio(Clip(path, 0.25, 0.75), RATE), expected)


@pytest.mark.parametrize(("name", "suffix"), [("m4a", "mp3"), ("wav", "raw"), ("mp3", "wav")])
def test_bytes_decide_the_format_and_not_the_suffix(saved, capfd, name, suffix):
    assert probe(saved(stereo(name), f"a.{suffix}")).seconds == 2
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["mp3", "ogg", "opus"])
@pytest.mark.parametrize("tag", [b"", b"TAG" + bytes(125), b"ID3\4\0\0\0\0\0\x08" + b"\xff\xfb\x90\0" * 2])
def test_files_put_end_to_end_are_all_read(saved, caplog, name, tag):
    pieces = [encoded(name, sweep(seconds)) for seconds in (1, 0.5)]
    expected = np.concatenate(
        [soundfile.SoundFile(io.BytesIO(each)).read(dtype="float32") for each in pieces]
    )
    path = saved(tag.join(pieces))
    assert probe(path).seconds == 1.5
    np.testing.assert_array_equal(read_audio(path, RATE), expected)
    assert not caplog.text


@pytest.mark.parametrize("name", ["wav", "flac"])
def test_joined_files_that_cannot_be_read_as_one_are_refused(saved, name):
    with pytest.raises(AudioError, match="end to end"):
        read_audio(saved(2 * encoded(name, sweep(0.5))), RATE)


def test_an_mp3_with_no_count_of_frames_is_read_to_its_end(saved):
    """Loud noise first, so that the first frame's bit rate makes the file seem short."""
    noise = np.random.default_rng(0).uniform(-0.9, 0.9, (RATE // 4, 1))
    content = by_sndfile(np.concatenate([noise, np.zeros((RATE, 1)), sweep(2)]), RATE, *SNDFILE["mp3"])
    path = saved(content[content.index(content[:2], 100) :])
    assert soundfile.info(path).duration < 3
    samples = read_audio(path, RATE)
    assert len(samples) == probe(path).seconds * RATE
    delay = 1105  # LAME's and the decoder's, which only the lost frame would tell of
    assert_close(samples[delay + 20000 :][: 2 * RATE], sweep(2)[:, 0])


def test_damage_inside_an_mp3_is_reported(saved, caplog):
    plain = by_ffmpeg([(0, sweep(2))], container="mp3", codec="libmp3lame", options={"write_xing": "0"})
    read_audio(saved(plain[:2000] + bytes(1000) + plain[3000:]), RATE)
    assert "is damaged at byte 2" in caplog.text
    with pytest.raises(AudioError, match="MP3 frames are there"):
        read_audio(saved(stereo("mp3")[:2000] + bytes(1000) + stereo("mp3")[3000:]), RATE)


def test_an_mp3_that_lacks_a_fifth_of_a_second_is_read_with_a_warning(saved, caplog):
    content = constant_rate_mp3({})  # a frame has 144 bytes and lasts 36 ms
    samples, whole = read_audio(saved(content[: -5 * 144]), RATE), read_audio(saved(content), RATE)
    assert 0.1 * RATE < len(whole) - len(samples) <= 0.2 * RATE
    np.testing.assert_array_equal(samples, whole[: len(samples)])
    assert len(caplog.messages) == 1 and "ends early" in caplog.text
    with pytest.raises(AudioError, match="truncated"):
        read_audio(saved(content[: -9 * 144]), RATE)


def test_an_old_run_keeps_the_guessed_lengths_of_its_mp3_files(saved, tmp_path):
    guessed = soundfile.info(path := saved(constant_rate_mp3({"write_xing": "0"}), "a.mp3")).duration
    data = DataConfig(str(saved(b'{"audio": "a.mp3", "text": "a"}', "train.jsonl")))
    old, new = (read_dataset(data, tmp_path, record=record).train[0].seconds for record in ({}, None))
    assert old == guessed > new == len(read_audio(path, RATE)) / RATE


def constant_rate_mp3(options):
    with av.open(content := io.BytesIO(), "w", "mp3", options) as container:
        stream = container.add_stream("libmp3lame", RATE, layout="mono", bit_rate=32000)
        frame = av.AudioFrame.from_ndarray(sweep(2).T.astype(np.float32), "fltp", "mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


def test_an_mp3_behind_padding_is_read(saved):
    np.testing.assert_array_equal(
        read_audio(saved(bytes(700) + stereo("mp3")), RATE), read_audio(saved(stereo("mp3"), "plain"), RATE)
    )


def test_an_ogg_file_with_a_damaged_page_is_refused(saved):
    content = bytearray(encoded("ogg", np.random.default_rng(0).uniform(-0.5, 0.5, 5 * RATE)))
    content[len(content) // 2] ^= 0xFF
    with pytest.raises(AudioError, match="corrupt"):
        read_audio(saved(content), RATE)


def flac_that_claims(length):
    content = bytearray(encoded("flac", sweep(1)))
    content[21:26] = ((content[21] >> 4 << 36) + length).to_bytes(5)
    return content


def test_a_flac_of_unknown_length_is_read(saved):
    path = saved(flac_that_claims(0))
    assert probe(path).seconds == 1
    np.testing.assert_array_equal(read_audio(path, RATE), sweep(1)[:, 0])


def test_a_claimed_length_is_not_allocated(saved):
    path = saved(flac_that_claims(2**36 - 1))
    tracemalloc.start()
    with pytest.raises(AudioError, match="truncated"):
        read_audio(path, RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize("rate", [1, 999, 768_001, 2**31 - 1])
def test_a_rate_past_the_limits_is_refused(saved, rate):
    content = bytearray(stereo("wav"))
    content[24:28] = rate.to_bytes(4, "little")
    with pytest.raises(AudioError, match=f"{rate} Hz is outside the limits"):
        read_audio(saved(content), RATE)


def test_a_wav_whose_recorder_died_is_read_past_its_stated_size(saved):
    content = bytearray(encoded("wav", sweep(2)))
    content[4:8], content[40:44] = (4036).to_bytes(4, "little"), (4000).to_bytes(4, "little")
    np.testing.assert_array_equal(read_audio(saved(content), RATE), sweep(2)[:, 0])


def test_a_large_tag_after_the_samples_is_not_sound(saved):
    assert probe(saved(stereo("wav") + b"id3 " + (10**5).to_bytes(4, "little") + b"\1" * 10**5)).seconds == 2


def test_a_wav_past_four_gigabytes_is_read_to_its_end(saved):
    content = encoded("wav", sweep(1))
    path = saved(content[:44])
    with path.open("r+b") as file:  # the hole takes no room on disk
        file.seek(44 + 2**32)
        file.write(content[44:])
    assert probe(path).seconds == pytest.approx(2**31 / RATE + 1, abs=1e-6)
    np.testing.assert_array_equal(read_audio(Clip(path, 2**31 / RATE), RATE), sweep(1)[:, 0])


def test_gaps_in_a_sound_track_become_silence(saved):
    piece = sweep(0.5)
    content = by_ffmpeg([(1, piece), (3, piece)], container="matroska", codec="pcm_s16le", video=True)
    expected = np.concatenate([np.zeros(RATE), piece[:, 0], np.zeros(3 * RATE // 2), piece[:, 0]])
    assert probe(saved(content)).seconds == 3.5
    np.testing.assert_array_equal(read_audio(saved(content), RATE), expected)


def test_a_gap_of_days_is_refused(saved):
    content = by_ffmpeg([(0, sweep(0.1)), (10**6, sweep(0.1))], container="matroska", codec="pcm_s16le")
    with pytest.raises(AudioError, match="times jump ahead"):
        read_audio(saved(content), RATE)


def test_a_video_with_no_sound_says_so(saved):
    with pytest.raises(AudioError, match="this video has no sound track"):
        probe(saved(by_ffmpeg([], container="mp4", codec=None, video=True, tracks=0)))


def test_a_second_sound_track_is_mentioned(saved, caplog):
    read_audio(saved(by_ffmpeg([(0, sweep(0.2))], container="matroska", codec="flac", tracks=2)), RATE)
    assert "2 sound tracks" in caplog.text


@pytest.mark.parametrize(
    ("container", "codec", "default", "note"),
    [
        ("mpegts", "mp2", None, 'track 0 in "eng", the first'),
        ("ogg", "flac", None, 'track 0 in "eng", the first'),
        ("matroska", "aac", None, 'track 0 in "eng", the first'),
        ("matroska", "aac", 1, 'track 1 in "spa", the default'),
        ("mp4", "aac", 1, 'track 1 in "spa", the default'),
    ],
)
def test_the_default_track_is_read_or_else_the_first_unless_one_is_chosen(
    saved, caplog, container, codec, default, note
):
    levels = [0.25, 0.5, 1]
    sounds = [level * sweep(1) for level in levels]
    path = saved(with_tracks(sounds, container=container, codec=codec, default=default))

    def level(track):
        return pytest.approx(read_audio(Clip(path, 0.2, 0.8, track=track), RATE).std() / sweep(1).std(), 0.1)

    assert [level(track) for track in range(3)] == levels and not caplog.text
    assert level(None) == levels[default or 0]
    assert f"has 3 sound tracks; reading {note}" in caplog.text
    with pytest.raises(AudioError, match="no sound track 3, only tracks 0 to 2"):
        level(3)


def test_a_track_that_is_listed_but_never_sent_is_passed_over(saved, caplog):
    path = saved(with_tracks([sweep(1)[:0], sweep(1)], container="mpegts", codec="mp2"))
    assert len(read_audio(path, RATE)) >= RATE
    assert 'track 1 in "spa", the first with sound' in caplog.text


def test_ogg_streams_that_libsndfile_would_take_for_one_are_tracks(saved):
    path = saved(with_tracks([sweep(0.5), sweep(1)], container="ogg", codec="libopus"))
    assert [probe(Clip(path, track=track)).seconds for track in (0, 1)] == [0.5, 1]


@pytest.mark.parametrize("name", ["wav", "mp3", "ogg", "m4a"])
def test_a_file_with_one_track_has_only_track_0(saved, name):
    assert probe(Clip(saved(stereo(name)), track=0)).seconds == 2
    for track in (1, -1):
        with pytest.raises(AudioError, match=f"no sound track {track}, only track 0"):
            probe(Clip(saved(stereo(name)), track=track))


@pytest.mark.parametrize("length", [100, 2 * 4096, 2 * 4096 + 2944])
def test_alac_in_caf_keeps_the_end_of_its_last_frame(saved, length):
    original = sweep(1)[:length]
    path = saved(by_ffmpeg([(0, original)], container="caf", codec="alac"))
    np.testing.assert_array_equal(read_audio(path, RATE), original[:, 0])
    with pytest.raises(AudioError, match="no sound track 1"):
        probe(Clip(path, track=1))


def test_a_sphere_coding_that_no_decoder_has_names_the_converter(saved):
    with pytest.raises(AudioError, match="sph2pipe -f wav"):
        probe(saved(sphere_header(100, 2, 8000, "ulaw,embedded-shorten-v2.00") + b"ajkg"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile a.wav\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.wav\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_not_followed(saved, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    saved(stereo("wav"), "a.wav")
    with pytest.raises(AudioError, match="unknown format"):
        read_audio(saved(text.encode(), name), RATE)


@pytest.mark.long
@pytest.mark.parametrize("container", ["wav", "matroska"])
def test_hours_are_read_in_bounded_memory(saved, container):
    minute = sweep(60)
    path = saved(by_ffmpeg([(60 * each, minute) for each in range(120)], container=container, codec="pcm_u8"))
    script = (
        "import pathlib, sys, av, psutil\n"
        "from jaxspeech.data.audio import audio_blocks\n"
        "used = lambda: psutil.Process().memory_info().rss\n"
        "before = used()\n"
        "seen = [(len(block), used()) for block in audio_blocks(pathlib.Path(sys.argv[1]), 22050)]\n"
        "print(sum(length for length, _ in seen), max(size for _, size in seen) - before)"
    )
    length, growth = map(int, subprocess.check_output([sys.executable, "-c", script, path]).split())
    assert length == 7200 * 22050
    assert growth < 60e6
