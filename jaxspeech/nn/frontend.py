"""The front end, which turns waveforms into normalised and augmented filterbank features."""

from collections.abc import Iterable
from typing import Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Measured
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import statistic
from jaxspeech.core.types import Lengths
from jaxspeech.ops.low_frame_rate import LowFrameRate
from jaxspeech.ops.masking import SpecAugment

# A band that the training audio leaves empty must not be magnified without bound.
_SMALLEST_DEVIATION = 0.1
_STANDARD_EPSILON = 1e-5

Cmvn = Literal["global", "utterance", "standard", "none"]


class Filterbank(Protocol):
    """The interface of a filterbank, such as `Fbank`: it gives `bins` features for every `hop` samples."""

    @property
    def sample_rate(self) -> int: ...

    @property
    def bins(self) -> int: ...

    @property
    def hop(self) -> int: ...

    @property
    def reach(self) -> tuple[int, int]:
        """How many samples before sample `i * hop`, and from it on, frame `i` depends on."""

    def output_lengths(self, lengths: Lengths) -> Lengths: ...

    def __call__(self, audio: Padded) -> Padded: ...


class Frontend(Measured):
    """The feature pipeline: filterbank, frame stacking, mean and variance normalisation, SpecAugment.

    With `cmvn` "global", the mean and deviation are measured on the training audio, and "utterance" first
    subtracts each utterance's own mean. "standard" uses only the utterance's own mean and deviation.
    """

    def __init__(
        self,
        fbank: Filterbank,
        cmvn: Cmvn,
        spec_augment: SpecAugment,
        lfr: LowFrameRate | None = None,
    ) -> None:
        self.fbank = fbank
        self.cmvn = cmvn
        self.spec_augment = spec_augment
        self.lfr = lfr or LowFrameRate()
        self.width = fbank.bins * self.lfr.frames
        self.frame_seconds = self.lfr.stride * fbank.hop / fbank.sample_rate
        self.is_measured = cmvn in ("global", "utterance")
        if self.is_measured:
            self.mean = statistic(self.width, value=0.0)
            self.deviation = statistic(self.width, value=1.0)

    def output_lengths(self, samples: Lengths) -> Lengths:
        return self.lfr.output_lengths(self.fbank.output_lengths(samples))

    def __call__(self, audio: Padded, keys: Keys | None) -> Padded:
        features = self._features(audio)
        return self.spec_augment(features.with_values(self.normalize(features.values)), keys, self.lfr.frames)

    def normalize(self, features: Array) -> Array:
        return (features - self.mean[...]) / self.deviation[...] if self.is_measured else features

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        if not self.is_measured:
            return {}

        @jax.jit
        def sums(batch: Padded) -> tuple[Array, Array]:
            features = self._features(batch)
            values = features.filled()
            return jnp.stack([values, values**2]).sum(axis=(1, 2)), features.lengths.sum()

        totals, frames = np.zeros((2, self.width)), 0
        for total, count in map(sums, audio):
            totals, frames = totals + np.asarray(total), frames + int(count)
        mean, square = totals / max(frames, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, _SMALLEST_DEVIATION**2))
        return {"mean": jnp.asarray(mean, jnp.float32), "deviation": jnp.asarray(deviation, jnp.float32)}

    def _features(self, audio: Padded) -> Padded:
        features = self.fbank(audio)
        if self.cmvn == "utterance":
            features = features.with_values(features.values - features.mean())
        return self.lfr(_standardized(features) if self.cmvn == "standard" else features)


def _standardized(features: Padded) -> Padded:
    """Gives each bin of each utterance a mean of 0 and an unbiased deviation of 1. A lone frame becomes 0."""
    # Otherwise the mean of a constant bin would have a rounding error, which the division would magnify.
    shifted = features.with_values(features.values - features.values[:, :1])
    centred = features.with_values(shifted.values - shifted.mean()).filled()
    variance = jnp.square(centred).sum(axis=1) / jnp.maximum(features.lengths - 1, 1)[:, None]
    deviation = jnp.sqrt(jnp.maximum(variance, np.finfo(np.float32).tiny))
    return features.with_values(centred / (deviation[:, None] + _STANDARD_EPSILON))
