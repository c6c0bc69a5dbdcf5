"""Which form an op takes while it is traced: the CPU's, an accelerator's, or the plain one."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

# JAX's own kind of setting, so that a trace made under one value is not reused under the other.
_plain = jax.make_user_context(default_value=False)


@contextmanager
def plain_forms() -> Iterator[None]:
    """Switches every trick off, for a program that will run on a runtime or device that is not known yet."""
    with _plain(True):
        yield


def is_plain() -> bool:
    """Sizes may then be symbols, on which Python cannot branch."""
    return bool(_plain.value)


def tuned_for_cpu() -> bool:
    return not _plain.value and jax.default_backend() == "cpu"
