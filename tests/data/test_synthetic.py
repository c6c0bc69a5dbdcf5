import numpy as np
import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.data import synthetic
from jaxspeech.data.audio import read_audio
from jaxspeech.data.formants import DIGITS, Voice, speak
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.synthetic import synthesize_digits


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return [read_manifest(path) for path in synthesize_digits(tmp_path_factory.mktemp("digits"))]


def spectrogram_sketch(utterance):
    """Log energy in 12 bands and 8 stretches of the part that is not silence."""
    samples = read_audio(utterance.audio, 16000)
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    frames = np.lib.stride_tricks.sliding_window_view(samples[loud[0] : loud[-1]], 400)[::80]
    power = np.abs(np.fft.rfft(frames * np.hanning(400))) ** 2
    bands = np.add.reduceat(power, np.geomspace(5, 160, 12).astype(int), axis=1)
    sketch = np.log([stretch.mean(axis=0) + 0.1 for stretch in np.array_split(bands, 8)])
    return (sketch - sketch.mean()).ravel()


def test_the_corpus_is_short_digit_strings_with_held_out_speakers(corpus):
    assert [len(manifest.utterances) for manifest in corpus] == [600, 60]
    for manifest in corpus:
        assert manifest.problems == manifest.warnings == []
        assert max(utterance.seconds for utterance in manifest.utterances) <= 2
        assert {len(utterance.text.split()) for utterance in manifest.utterances} == {1, 2, 3}
        assert {word for utterance in manifest.utterances for word in utterance.text.split()} == set(DIGITS)
    train, valid = ({utterance.speaker for utterance in manifest.utterances} for manifest in corpus)
    assert not train & valid


def test_a_nearest_neighbour_recognises_held_out_digits(corpus):
    train, valid = ([each for each in manifest.utterances if each.text in DIGITS] for manifest in corpus)
    known = np.stack([spectrogram_sketch(utterance) for utterance in train])
    nearest = [train[np.linalg.norm(known - spectrogram_sketch(each), axis=1).argmin()] for each in valid]
    assert [utterance.text for utterance in nearest] == [utterance.text for utterance in valid]


def test_a_higher_voice_repeats_sooner():
    for pitch in (100, 200):
        vowel = speak(["two"], Voice(pitch, 1, 1), np.random.default_rng(0))[4000:5000]
        lags = np.correlate(vowel, vowel, "full")[len(vowel) - 1 :]
        assert 16000 / (60 + lags[60:200].argmax()) == pytest.approx(pitch, rel=0.15)


def test_a_complete_corpus_is_reused_and_a_damaged_one_rewritten_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "_SPEAKERS", {"train": range(1), "valid": range(1, 2)})
    train, _ = synthesize_digits(tmp_path)
    written = train.stat().st_ino
    synthesize_digits(tmp_path)
    assert train.stat().st_ino == written
    audio = read_manifest(train).utterances[0].audio
    content = audio.read_bytes()
    audio.write_bytes(content[:100])
    synthesize_digits(tmp_path)
    assert audio.read_bytes() == content


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"):
        synthesize_digits(tmp_path / "file")
