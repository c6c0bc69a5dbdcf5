"""Switches on JAX's persistent compilation cache for a command, in jaxspeech's cache folder."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from jaxspeech.io.files import cache_folder
from jaxspeech.io.machine import machine_key

_DEFAULT_MAX_BYTES = 2**30
_CACHE_WARNING = "Error (reading|writing) persistent compilation cache entry for '(.*?)'"


@contextmanager
def cached_compilations() -> Iterator[None]:
    """Turns on JAX's on-disk compilation cache in the block, unless the user configured or disabled it."""
    before = jax.config.values.copy()
    max_bytes, enabled = before["jax_compilation_cache_max_size"], before["jax_enable_compilation_cache"]
    if before["jax_compilation_cache_dir"] is not None or not enabled or max_bytes == 0:
        yield
        return
    root = cache_folder() / "compiled-v2"
    folder = root / machine_key()
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _trim(root, _DEFAULT_MAX_BYTES if max_bytes < 0 else max_bytes)
    settings: dict[str, object] = {
        "jax_compilation_cache_dir": str(folder),
        # With a limit of its own, JAX would lock the folder and read every entry's age on each write.
        "jax_compilation_cache_max_size": -1,
        # XLA would write its GPU autotuning results here too, and that must not fail a compilation.
        "jax_persistent_cache_enable_xla_caches": "none",
    }
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        settings["jax_persistent_cache_min_compile_time_secs"] = 0
    for name, value in settings.items():
        jax.config.update(name, value)
    try:
        with _replacing_damaged_entries(folder):
            yield
    finally:
        for name in settings:
            jax.config.update(name, before[name])
        compilation_cache.reset_cache()


def _trim(root: Path, max_bytes: int) -> None:
    """Deletes the least recently used files in the subfolders of `root` until the rest fit in `max_bytes`."""
    entries = {path: path.stat() for path in root.glob("*/*")}
    total = 0
    for path in sorted(entries, key=lambda path: entries[path].st_atime, reverse=True):
        total += entries[path].st_size
        if total > max_bytes:
            path.unlink(missing_ok=True)


@contextmanager
def _replacing_damaged_entries(folder: Path) -> Iterator[None]:
    """Within the `with` block, hides JAX's compilation cache warnings and deletes unreadable cache entries.

    JAX never overwrites a damaged entry, but it stores a fresh compilation once the entry is gone.
    """
    show_other = warnings.showwarning

    def show(message: Warning | str, *details: Any) -> None:
        if not (failure := re.match(_CACHE_WARNING, str(message))):
            show_other(message, *details)
        elif failure[1] == "reading":
            with suppress(OSError):
                for path in folder.glob(f"{failure[2]}-*"):
                    path.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _CACHE_WARNING)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
