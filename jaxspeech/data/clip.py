"""Where some audio is."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Clip:
    """From `start` to `end` seconds of a recording: the mean of `channels`, counted from 0, or of all.

    With a `command`, the recording is what that writes, and `path` is the file that names the command.
    """

    path: Path
    start: float = 0.0
    end: float | None = None
    channels: tuple[int, ...] = ()
    command: str | None = None
