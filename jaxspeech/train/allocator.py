"""Keeps a CPU step's working memory from one step to the next."""

import ctypes
import platform
from importlib.metadata import entry_points
from importlib.util import find_spec

# The numbers of glibc's mallopt parameters.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call before JAX starts its threads. It affects the whole process, so only commands do.

    XLA allocates a step's workspace as one block. glibc would hand so large a block back to the
    kernel after every step, and faulting it in again takes a sixth of a wav2vec2 step.
    """
    has_accelerator = entry_points(group="jax_plugins") or find_spec("libtpu")
    if platform.libc_ver()[0] == "glibc" and not has_accelerator:
        library = ctypes.CDLL(None)
        # Only the main arena can hold a block of this size, so every thread must use it.
        for parameter, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
            library.mallopt(parameter, value)
