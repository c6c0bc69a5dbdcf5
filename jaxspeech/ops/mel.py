"""NeMo's and Whisper's log mel spectrograms, always computed in float32."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxspeech.core.bounds import Positive, PositiveFloat, Share
from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.core.types import Lengths
from jaxspeech.ops.stft import power_spectrogram
from jaxspeech.ops.windows import resized

# Slaney's mel scale is linear up to this frequency, where it has reached 15 mels, and logarithmic above it.
_KNEE_HERTZ, _KNEE_MELS = 1000.0, 15.0
_MELS_PER_LOG = 27 / np.log(6.4)
WHISPER_HOP, _WHISPER_FRAME, _WHISPER_RATE = 160, 400, 16000


@dataclass(frozen=True)
class MelSpectrogram:
    """Log mel energies. Frame `i` is centred on sample `i * hop` of the zero-padded audio."""

    sample_rate: Positive = 16000
    bins: Positive = 80
    window_ms: PositiveFloat = 25.0
    hop_ms: PositiveFloat = 10.0
    preemphasis: Share = 0.97
    floor: PositiveFloat = 2.0**-24

    def __post_init__(self) -> None:
        if self.hop < 1 or self.size < 2:
            raise ValueError("the window and the hop are too short for this sample rate")

    @property
    def size(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    @property
    def points(self) -> int:
        """The size of the FFT."""
        return 1 << (self.size - 1).bit_length()

    @property
    def reach(self) -> tuple[int, int]:
        # Pre-emphasis reads one sample before the window, and a frame exists only once its hop is complete.
        return (self.size + 1) // 2 + 1, max(self.size // 2, self.hop)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return jnp.asarray(lengths) // self.hop

    def __call__(self, audio: Padded) -> Padded:
        """Returns log mel energies shaped (batch, frame, bin), for samples from -1 to 1."""
        samples = audio.filled().astype(jnp.float32)
        previous = jnp.pad(samples[:, :-1], ((0, 0), (1, 0)))
        emphasised = audio.with_values(samples - self.preemphasis * previous).filled()
        centred = jnp.pad(emphasised, ((0, 0), ((self.size + 1) // 2, 0)))
        extra = self.size - self.hop
        whole = Padded(resized(centred, samples.shape[1] + max(extra, 0)), audio.lengths + extra)
        power = power_spectrogram(whole, np.hanning(self.size).astype(np.float32), self.hop, self.points)
        with always_float32():
            energies = power.values @ slaney_filters(self.sample_rate, self.points, self.bins)
        return Padded(jnp.log(energies + self.floor), self.output_lengths(audio.lengths))


def whisper_spectrogram(audio: Padded, window: int, bins: int) -> Padded:
    """Returns Whisper's features for audio that is cut, or extended with silence, to `window` samples.

    The frames past a row's length are those of that silence, and the model reads them too.
    """
    reach, taper = _WHISPER_FRAME // 2, np.hanning(_WHISPER_FRAME + 1)[:-1].astype(np.float32)
    samples = jnp.pad(resized(audio.filled(), window), ((0, 0), (reach, reach - 1)), "reflect")
    whole = Padded(samples, jnp.full_like(audio.lengths, samples.shape[1]))
    power = power_spectrogram(whole, taper, WHISPER_HOP, _WHISPER_FRAME).values
    with always_float32():
        levels = jnp.log10(jnp.maximum(power @ slaney_filters(_WHISPER_RATE, _WHISPER_FRAME, bins), 1e-10))
    # Each row keeps the 80 dB under its own peak, scaled to about -1 to 1.
    levels = jnp.maximum(levels, levels.max(axis=(1, 2), keepdims=True) - 8)
    return Padded((levels + 4) / 4, jnp.minimum(audio.lengths, window) // WHISPER_HOP)


def slaney_filters(sample_rate: int, points: int, bins: int) -> np.ndarray:
    """Returns triangular mel filters of equal area for an FFT of `points`, shaped (frequency, bin)."""
    top = sample_rate / 2 / _KNEE_HERTZ
    mels = np.linspace(0, _KNEE_MELS * min(top, 1) + _MELS_PER_LOG * np.log(max(top, 1)), bins + 2)
    edges = _KNEE_HERTZ * np.where(
        mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    )
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(points, 1 / sample_rate)[:, None]
    triangles = np.maximum(0, np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)))
    return np.asarray(triangles * 2 / (high - low), np.float32)
