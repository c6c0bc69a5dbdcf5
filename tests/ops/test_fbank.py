import jax
import numpy as np
import pytest

from jaxspeech import Padded
from jaxspeech.data.audio import read_audio
from jaxspeech.ops.fbank import Fbank


@pytest.mark.parametrize(
    "fbank", [Fbank(), Fbank(window="hamming"), Fbank(8000, bins=23, window_ms=20, hop_ms=8)]
)
def test_real_speech_matches_kaldi(speech, fbank):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    samples = read_audio(speech / "an4/audio/fcaw/an406-fcaw-b.flac", fbank.sample_rate)[:-77]
    options = kaldi.FbankOptions()
    frame = options.frame_opts
    frame.dither, frame.samp_freq, frame.window_type = 0, fbank.sample_rate, fbank.window
    frame.frame_length_ms, frame.frame_shift_ms, options.mel_opts.num_bins = (
        fbank.window_ms,
        fbank.hop_ms,
        fbank.bins,
    )
    oracle = kaldi.OnlineFbank(options)
    oracle.accept_waveform(fbank.sample_rate, (samples * 32768).tolist())
    expected = [oracle.get_frame(index) for index in range(oracle.num_frames_ready)]
    features = jax.jit(fbank)(Padded.from_rows([samples], len(samples) + 999))
    np.testing.assert_allclose(features.values[0, : features.lengths[0]], expected, atol=2e-3)


def test_silence_is_finite_and_less_than_a_window_has_no_frames():
    assert np.isfinite(jax.jit(Fbank())(Padded.from_rows([np.zeros(800, np.float32)])).values).all()
    assert jax.jit(Fbank())(Padded.from_rows([np.ones(399, np.float32)])).lengths.tolist() == [0]
