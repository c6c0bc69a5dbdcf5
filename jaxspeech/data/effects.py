"""Degrades a waveform as rooms, noise and telephones do. Every effect keeps its length and its timing."""

import numpy as np

_TELEPHONE_HERTZ = (250, 350, 3300, 3500)
# The band's filter has rung out by then, so the end of a clip does not wrap round to its start.
_RINGING_SECONDS = 0.05


def with_noise(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Adds `noise`, repeated if it is shorter, at a signal-to-noise ratio measured over the whole clip.

    Powers are variances, because a constant offset is not heard. Silent noise adds nothing.
    """
    noise = np.resize(noise, len(samples)).astype(np.float64)
    if not (power := noise.var()):
        return samples
    scale = np.sqrt(samples.var(dtype=np.float64) / power / 10 ** (snr_db / 10))
    return np.asarray(samples + scale * (noise - noise.mean()), np.float32)


def reverberated(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolves with a room's impulse response, aligned at its direct path, and restores the clip's power."""
    size, direct = _fft_size(len(samples) + len(response)), int(np.abs(response).argmax())
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response, size)
    wet = np.fft.irfft(spectrum, size)[direct : direct + len(samples)]
    if not (power := wet.var(dtype=np.float64)):
        return samples
    return np.asarray(wet * np.sqrt(samples.var(dtype=np.float64) / power), np.float32)


def in_telephone_band(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Keeps the frequencies from 300 to 3,400 Hz."""
    size = _fft_size(len(samples) + round(_RINGING_SECONDS * sample_rate))
    gains = np.interp(np.fft.rfftfreq(size, 1 / sample_rate), _TELEPHONE_HERTZ, (0, 1, 1, 0))
    return np.asarray(np.fft.irfft(np.fft.rfft(samples, size) * gains, size)[: len(samples)], np.float32)


def _fft_size(least: int) -> int:
    return 1 << (least - 1).bit_length()
