"""The effects against their definitions, and how they are drawn."""

import numpy as np
import pytest
import soundfile

from jaxspeech import InputError
from jaxspeech.data.augmentation import Augmentation, AugmentConfig
from jaxspeech.data.effects import in_telephone_band, reverberated, with_noise
from jaxspeech.io.settings import parse_settings

RATE = 16000
SPEECH = np.random.default_rng(0).normal(0.02, 0.1, 9000).astype(np.float32)


def decibels(signal, other):
    return 10 * np.log10(signal.var() / other.var())


def tone(hertz, length=RATE, rate=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(length) / rate).astype(np.float32)


def augmentation(**settings):
    return Augmentation(parse_settings(AugmentConfig, settings, "augment."))


@pytest.fixture
def noise(tmp_path):
    (tmp_path / "noise/inner").mkdir(parents=True)
    soundfile.write(tmp_path / "noise/short.flac", tone(500, 800, 8000) / 2, 8000)
    soundfile.write(tmp_path / "noise/inner/long.wav", tone(2000, 44100, 44100) / 2, 44100)
    return str(tmp_path / "noise")


@pytest.mark.parametrize("length", [100, 9000, 20_000])
def test_noise_of_any_length_is_added_at_the_ratio(length):
    added = with_noise(SPEECH, tone(440, length) + 3, 7.5) - SPEECH
    assert decibels(SPEECH, added) == pytest.approx(7.5, abs=1e-3) and abs(added.mean()) < 1e-6
    assert added[-100:].any()


def test_silence_on_either_side_changes_nothing():
    silence = np.zeros(50, np.float32)
    assert (with_noise(SPEECH, silence, 0) == SPEECH).all() and not with_noise(silence, SPEECH, 0).any()
    assert (reverberated(SPEECH, silence) == SPEECH).all() and not reverberated(silence, SPEECH).any()


def test_reverberation_is_a_convolution_that_keeps_the_timing_and_the_power():
    response = np.random.default_rng(1).normal(0, 0.05, 12_000) * np.exp(-np.arange(12_000) / 2000)
    response[300] = -1
    expected = np.convolve(SPEECH, response)[300:9300]
    expected *= SPEECH.std() / expected.std()
    np.testing.assert_allclose(reverberated(SPEECH, response.astype(np.float32)), expected, atol=1e-5)


@pytest.mark.parametrize(("hertz", "kept"), [(100, False), (400, True), (3200, True), (4000, False)])
def test_the_telephone_passes_only_its_band(hertz, kept):
    middle = slice(2000, -2000)
    expected = tone(hertz)[middle] * kept
    np.testing.assert_allclose(in_telephone_band(tone(hertz), RATE)[middle], expected, atol=1e-3)


def test_draws_follow_the_shares_the_range_and_the_recordings_lengths(noise):
    augment = augmentation(noise=noise, noise_share=0.7, snr_db=["20", "5"])
    added = [augment(SPEECH, RATE, (0, 0, number)) - SPEECH for number in range(200)]
    ratios = [decibels(SPEECH, each) for each in added if each.any()]
    assert 120 < len(ratios) < 160 and 5 <= min(ratios) < 6 and 19 < max(ratios) <= 20
    pitches = [abs(np.fft.rfft(each)).argmax() * RATE / len(each) for each in added if each.any()]
    assert 0.8 < np.isclose(pitches, 2000, atol=5).mean() < 0.98


def test_a_draw_depends_on_its_key_alone_and_not_on_other_effects(noise):
    noisy = augmentation(noise=noise, noise_share=1)
    both = augmentation(noise=noise, noise_share=1, gain_db=-20, reverb=noise, reverb_share=0)
    first = noisy(SPEECH, RATE, (0, 1, 2))
    assert all((noisy(SPEECH, RATE, key) != first).any() for key in ((1, 1, 2), (0, 0, 2), (0, 1, 3)))
    assert (noisy(SPEECH, RATE, (0, 1, 2)) == first).all()
    np.testing.assert_allclose(both(SPEECH, RATE, (0, 1, 2)), first / 10, rtol=1e-6)
    assert len(noisy(SPEECH[:1], RATE, (0, 0, 0))) == 1


def test_a_response_is_the_first_microphones(tmp_path):
    responses = np.zeros((400, 2))
    responses[10, 0], responses[200, 1] = 0.5, 0.5
    soundfile.write(tmp_path / "room.wav", responses, RATE)
    heard = augmentation(reverb=str(tmp_path), reverb_share=1)(SPEECH, RATE, (0, 0, 0))
    np.testing.assert_allclose(heard, SPEECH, atol=1e-6)


def test_a_bad_folder_or_range_is_named_and_a_setting_without_its_folder_warns(noise, tmp_path, caplog):
    with pytest.raises(InputError, match=r"augment\.reverb: .*gone"):
        augmentation(reverb=str(tmp_path / "gone"))
    (tmp_path / "noise/junk.wav").write_text("junk")
    with pytest.raises(InputError, match=r"augment\.noise: .*junk\.wav.* mend or remove it"):
        augmentation(noise=noise)
    with pytest.raises(InputError, match=r"augment\.snr_db: it should be a number"):
        augmentation(snr_db=[1, 2, 3])
    augmentation(snr_db=3)
    assert "augment.snr_db has no effect without augment.noise" in caplog.text
