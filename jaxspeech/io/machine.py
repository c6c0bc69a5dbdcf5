"""Tells one kind of machine from another."""

import hashlib
import platform
from contextlib import suppress
from pathlib import Path

from jaxspeech.io.loading import usable_cores

# The lines of /proc/cpuinfo that tell what code suits an x86 or an Arm processor.
_PROCESSOR_LINES = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def machine_key() -> str:
    """Hashes the CPU's type and core count, because XLA's code and its summation order depend on both."""
    lines: set[str] = set()
    with suppress(OSError, ValueError):
        described = Path("/proc/cpuinfo").read_text().splitlines()
        lines = {line for line in described if line.startswith(_PROCESSOR_LINES)}
    machine = platform.machine(), usable_cores(), sorted(lines) or platform.node()
    return hashlib.sha256(repr(machine).encode()).hexdigest()[:16]
