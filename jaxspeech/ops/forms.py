"""Selects which implementation of an op is traced: one tuned for CPUs or accelerators, or a portable one."""

from contextlib import AbstractContextManager

import jax

# How JAX names the part of a backward pass that repeats the forward one. Hand-written ones use it too.
REPEATED_SCOPE = "rematted_computation"
# A JAX user context is part of jit's cache key, so a trace is never reused under the other value.
_plain = jax.make_user_context(default_value=False)


def plain_forms() -> AbstractContextManager[None]:
    """Returns a context in which ops use portable implementations, with no device-specific optimisations.

    Use it to export a model that may run on any device.
    """
    return _plain(True)  # type: ignore[no-any-return]


def is_plain() -> bool:
    """Tells whether ops are being traced for export, without device-specific optimisations.

    Array sizes may then be symbolic, so Python code must not branch on them.
    """
    return bool(_plain.value)


def tuned_for_cpu() -> bool:
    return not _plain.value and jax.default_backend() == "cpu"
