"""The short-time Fourier transform, on which every filterbank is built."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxspeech.core.padded import Padded
from jaxspeech.ops.own_rows import on_own_rows
from jaxspeech.ops.windows import window_counts, windows


def power_spectrogram(
    audio: Padded, taper: np.ndarray, hop: int, points: int, prepare: Callable[[Array], Array] | None = None
) -> Padded:
    """Returns the power spectrum of each frame of `len(taper)` samples, taken every `hop` samples.

    Each frame goes through `prepare`, if given, is multiplied by the window function `taper`, and gets an FFT
    of size `points`. An incomplete last frame is dropped.
    """
    frames = windows(audio.filled().astype(jnp.float32), len(taper), hop)
    spectrum = on_own_rows(partial(jnp.fft.rfft, n=points), frames)(
        (prepare(frames) if prepare else frames) * taper
    )
    lengths = window_counts(jnp.asarray(audio.lengths), len(taper), hop)
    return Padded(spectrum.real**2 + spectrum.imag**2, lengths)
