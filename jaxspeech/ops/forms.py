"""Selects which implementation of an op is traced: one tuned for CPUs or accelerators, or a portable one."""

from contextlib import AbstractContextManager
from typing import Literal

import jax

# How JAX names the part of a backward pass that repeats the forward one. Hand-written ones use it too.
REPEATED_SCOPE = "rematted_computation"
# How many steps of a scan over time make one turn of the loop on an accelerator.
_UNROLLED_STEPS = 8
# A JAX user context is part of jit's cache key, so a trace is never reused under another value.
_target = jax.make_user_context(default_value=None)


def plain_forms() -> AbstractContextManager[None]:
    """Returns a context in which ops use portable implementations, with no device-specific optimisations.

    Use it to export a model that may run on any device.
    """
    return _target("plain")  # type: ignore[no-any-return]


def forms_for(platform: Literal["gpu", "tpu"]) -> AbstractContextManager[None]:
    """Returns a context in which ops are traced for a device that is not here, with no kernel tried."""
    return _target(platform)  # type: ignore[no-any-return]


def target() -> str:
    """Returns the platform for which ops are being traced, or "plain"."""
    return str(_target.value or jax.default_backend())


def runs_here() -> bool:
    return _target.value is None


def is_plain() -> bool:
    """Tells whether ops are being traced for export, without device-specific optimisations.

    Array sizes may then be symbolic, so Python code must not branch on them.
    """
    return target() == "plain"


def tuned_for_cpu() -> bool:
    return target() == "cpu"


def tuned_for_accelerator() -> bool:
    return target() in ("gpu", "tpu")


def devices_in_use() -> int:
    """Returns how many devices may share the arrays being traced: those of the current mesh, or else all."""
    mesh = jax.sharding.get_abstract_mesh()
    return int(jax.device_count() if mesh.empty else mesh.size)


def unrolled_steps() -> int:
    """Returns `unroll` for a scan over time. On an accelerator, each turn of a loop costs launches."""
    return _UNROLLED_STEPS if tuned_for_accelerator() else 1
