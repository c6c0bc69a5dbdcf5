"""Converts arrays of samples: their scale, channels, sample rate and speed."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from jaxspeech.core.errors import InputError
from jaxspeech.data.mixing import Mixer
from jaxspeech.io.limits import LOWEST_SAMPLE_RATE

_MOST_CHANNELS = 8
# This allows audio scaled to unit variance, but not 16-bit values stored as floats.
LARGEST_PEAK = 100


def resample(samples: np.ndarray, source_rate: float, target_rate: float) -> np.ndarray:
    _check_rates(source_rate, target_rate)
    samples = np.ascontiguousarray(samples, np.float32)
    if source_rate == target_rate:
        return samples
    return np.asarray(soxr.resample(samples, source_rate, target_rate))


def resample_blocks(blocks: Iterable[np.ndarray], source_rate: int, target_rate: int) -> Iterator[np.ndarray]:
    """Resamples a stream of blocks. The result equals `resample` of the whole, bit for bit."""
    _check_rates(source_rate, target_rate)
    if source_rate == target_rate:
        yield from map(np.ascontiguousarray, blocks)
        return
    remaining = iter(blocks)
    opening = list(itertools.islice(remaining, 2))
    if len(opening) == 1:  # Most clips are one block, for which one call is quicker than a stream.
        yield soxr.resample(np.ascontiguousarray(opening[0]), source_rate, target_rate)
        return
    stream = soxr.ResampleStream(source_rate, target_rate, 1)
    for block in itertools.chain(opening, remaining):
        yield stream.resample_chunk(np.ascontiguousarray(block))
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def as_waveform(samples: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """Converts a user's float or PCM array, of one or more channels, to float32 mono at `target_rate`."""
    samples = checked_samples(samples, source_rate)
    return resample(Mixer(source_rate, samples.shape[1]).mix(samples), source_rate, target_rate)


def checked_samples(samples: np.ndarray, source_rate: int) -> np.ndarray:
    """Returns a user's array as float32 shaped (time, channel), or raises if it cannot be audio."""
    samples = np.asarray(samples)
    if samples.size == 0:
        raise InputError("the audio array holds no samples")
    samples = to_float(_time_first(samples))
    if not np.isfinite(samples).all():
        raise InputError("the audio array holds NaN or infinite samples")
    if (peak := abs(samples).max()) > LARGEST_PEAK:
        raise InputError(f"the audio array peaks at {peak:.0f}; scale floats to lie from -1 to 1")
    if isinstance(source_rate, numbers.Real) and source_rate < LOWEST_SAMPLE_RATE:
        raise InputError(f"a sample rate of {source_rate} is too low for speech; give it in hertz")
    _check_rates(source_rate)
    return samples


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Applies Kaldi's speed perturbation, which changes both tempo and pitch by `factor`."""
    if not 0 < factor < math.inf:
        raise InputError(f"a speed factor must be a positive number, not {factor!r}")
    if factor == 1:
        return np.asarray(samples, np.float32)
    length = round(len(samples) / factor)
    changed = resample(samples, factor, 1.0)[:length]
    return np.pad(changed, (0, length - len(changed))) if len(changed) < length else changed


def _time_first(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim == 2:
        channels, time = sorted(samples.shape)
        if channels == 1 or channels <= _MOST_CHANNELS < time:
            return samples if samples.shape[0] == time else samples.T
    raise InputError(
        f"cannot tell time from channels in an audio array of shape {samples.shape}; "
        f"pass one recording as (time,), or as (time, channels) with up to {_MOST_CHANNELS} channels"
    )


def to_float(samples: np.ndarray) -> np.ndarray:
    kind, bits = samples.dtype.kind, 8 * samples.dtype.itemsize
    if kind == "f":
        with np.errstate(over="ignore"):  # The caller reports infinite samples.
            return samples.astype(np.float32, copy=False)
    # An int64 array comes from a list of Python ints, not from a recording, so its full scale is unknown.
    if kind == "i" and bits < 64:
        return samples.astype(np.float32) / np.float32(2 ** (bits - 1))
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    raise InputError(
        f"an audio array of {samples.dtype} has no known scale; pass floats from -1 to 1, or int16 PCM"
    )


def _check_rates(*rates: float) -> None:
    for rate in rates:
        if not isinstance(rate, int | numbers.Real) or not 0 < float(rate) < math.inf:
            raise InputError(f"a sample rate must be a positive number, not {rate!r}")
