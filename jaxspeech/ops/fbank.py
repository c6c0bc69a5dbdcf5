"""Kaldi's log mel filterbank, without dither, always computed in float32."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxspeech.core.bounds import Positive, PositiveFloat
from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.core.types import Lengths
from jaxspeech.ops.stft import power_spectrogram
from jaxspeech.ops.windows import window_counts

_PREEMPHASIS = 0.97
_LOWEST_HERTZ = 20.0
_INT16_RANGE = 32768.0


@dataclass(frozen=True)
class Fbank:
    sample_rate: Positive = 16000
    bins: Positive = 80
    window_ms: PositiveFloat = 25.0
    hop_ms: PositiveFloat = 10.0
    window: Literal["povey", "hamming"] = "povey"

    def __post_init__(self) -> None:
        if self.hop < 1 or self.size < 2:
            raise ValueError("the window and the hop are too short for this sample rate")

    @property
    def size(self) -> int:
        return int(self.sample_rate * self.window_ms / 1000)

    @property
    def hop(self) -> int:
        return int(self.sample_rate * self.hop_ms / 1000)

    @property
    def reach(self) -> tuple[int, int]:
        return 0, self.size

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return window_counts(jnp.asarray(lengths), self.size, self.hop)

    def __call__(self, audio: Padded) -> Padded:
        """Returns log mel energies shaped (batch, frame, bin), for samples from -1 to 1."""
        points = 1 << (self.size - 1).bit_length()
        scaled = audio.with_values(audio.filled().astype(jnp.float32) * _INT16_RANGE)
        power = power_spectrogram(scaled, self._taper(), self.hop, points, _centred_and_emphasised)
        with always_float32():
            energies = power.values @ self._filters(points)
        return power.with_values(jnp.log(jnp.maximum(energies, np.finfo(np.float32).eps)))

    def _taper(self) -> np.ndarray:
        taper = np.hanning(self.size) ** 0.85 if self.window == "povey" else np.hamming(self.size)
        return np.asarray(taper, np.float32)

    def _filters(self, points: int) -> np.ndarray:
        """Returns the mel filters, shaped (frequency, bin): evenly spaced triangles of height one."""
        mels = np.log1p(np.fft.rfftfreq(points, 1 / self.sample_rate) / 700)
        edges, spacing = np.linspace(np.log1p(_LOWEST_HERTZ / 700), mels[-1], self.bins + 2, retstep=True)
        return np.asarray(np.maximum(0, 1 - abs(mels[:, None] - edges[1:-1]) / spacing), np.float32)


def _centred_and_emphasised(frames: Array) -> Array:
    frames -= frames.mean(axis=-1, keepdims=True)
    previous = jnp.pad(frames[..., :-1], ((0, 0), (0, 0), (1, 0)))
    return frames - _PREEMPHASIS * jnp.where(jnp.arange(frames.shape[-1]) == 0, frames, previous)
