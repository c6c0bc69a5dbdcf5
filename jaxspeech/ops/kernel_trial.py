"""Tries a fused kernel against its unfused form, once, before a model may use it."""

import functools
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Array

from jaxspeech.core.errors import first_line
from jaxspeech.core.policy import gpu_capability
from jaxspeech.ops.forms import runs_here

_log = logging.getLogger(__name__)

# The largest error allowed, as a share of a result's norm. Rounding to bfloat16 gives about 0.004.
TOLERANCE = 0.02
_TRYING = threading.Lock()


class Trial(Hashable, Protocol):
    """A kernel with the settings that change its code, other than the lengths."""

    @property
    def kernel(self) -> str: ...

    def results(self, fused: bool) -> Sequence[Array]:
        """Returns the outputs and gradients of the kernel or of the unfused form, for fixed inputs."""


def is_too_old() -> bool:
    """Tells whether the device is a GPU from before Ampere, for which XLA compiles no Triton kernel."""
    return jax.default_backend() == "gpu" and gpu_capability() < 8


def is_trusted(trial: Trial) -> bool:
    with _TRYING:  # Each device's thread may ask at once.
        return not runs_here() or (not is_too_old() and _passes(trial))


def kernel_error(trial: Trial) -> float:
    """Returns the largest error among the kernel's results, each relative to its norm."""
    found, expected = ([np.asarray(each, float) for each in trial.results(fused)] for fused in (True, False))
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.linalg.norm(ours - right) / np.linalg.norm(right) for ours, right in pairs]))


@functools.cache
def _passes(trial: Trial) -> bool:
    try:
        # The caller is being traced. JAX's tracing is by thread, so a new one really runs the kernel.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(kernel_error, trial).result()
    except Exception as failure:  # A compiler may raise anything.
        problem = f"fails on this device ({first_line(failure)})"
    else:
        if error <= TOLERANCE:
            return True
        problem = f"is wrong on this device, by {error:.2g} of its result"
    _log.warning(f"the fused {trial.kernel} kernel {problem}, so a slower form is used")
    return False


def both_passes(
    function: Callable[..., Array], inputs: Sequence[np.ndarray], cotangent: np.ndarray
) -> list[Array]:
    """Returns the function's output, followed by the gradient of each input."""

    @jax.jit
    def run(*inputs: Array) -> list[Array]:
        output, backward = jax.vjp(function, *inputs)
        return [output, *backward(cotangent)]

    return list(run(*inputs))
