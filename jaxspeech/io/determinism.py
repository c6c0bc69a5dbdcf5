"""The switch that makes a GPU give the same bits each time it runs a program."""

import os

from jax._src import xla_bridge  # JAX has no public way to ask whether it has started.

from jaxspeech.core.errors import InputError

# The first excludes kernels that add with atomics. The second stops XLA from choosing kernels by timing them.
_FLAGS = ("--xla_gpu_deterministic_ops=true", "--xla_gpu_autotune_level=0")


def make_deterministic() -> None:
    """Makes a GPU repeat its results bit for bit, at some cost in speed. A CPU or a TPU does so anyway.

    XLA reads its flags once, so call this before anything is computed.
    """
    if is_deterministic():
        return
    if xla_bridge.backends_are_initialized():
        raise InputError("make_deterministic: JAX has already started; call it before any computation")
    os.environ["XLA_FLAGS"] = " ".join([*os.environ.get("XLA_FLAGS", "").split(), *_FLAGS])


def is_deterministic() -> bool:
    return set(_FLAGS) <= set(os.environ.get("XLA_FLAGS", "").split())
