"""Hands freed memory back to the system."""

import ctypes
import platform


def trim_heap() -> None:
    """glibc keeps what the compiler has freed: half a gigabyte after one wav2vec2 step is compiled."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
