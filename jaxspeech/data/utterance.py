"""One row of a data set, whatever its layout, and the location of its audio."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxspeech.io.files import as_path
from jaxspeech.text.quoting import quote

# Codec padding and rounding change a stated duration by less than this.
DURATION_SLACK_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Clip:
    """A reference to audio: a file, a span of it in seconds, and the `channels` to mix (all if empty).

    `command` is a shell command that outputs the audio, as in a Kaldi `wav.scp` pipe; `path` is then the file
    that lists the command. `track` picks one of the file's sound tracks, from 0, and None means the default.
    If the file is in memory, `content` returns its bytes, and `path` only names it.
    """

    path: Path
    start: float = 0.0
    end: float | None = None
    channels: tuple[int, ...] = ()
    command: str | None = None
    track: int | None = None
    content: Callable[[], bytes] | None = None


class Part(NamedTuple):
    """The time span, in seconds, and the channels of a recording that an utterance uses.

    If a shell command outputs the recording, as in a Kaldi `wav.scp` pipe, `command` is that command and
    `script` is the file that lists it. If the recording is in memory, `content` returns its bytes.
    """

    start: float = 0.0
    end: float | None = None
    channels: tuple[int, ...] = ()
    command: str | None = None
    script: Path | None = None
    content: Callable[[], bytes] | None = None


class Utterance(NamedTuple):
    """One row of a data set: a transcript, and where to find its audio.

    `name` is the row's id, if it has one. `source` is the audio's path, absolute or relative to the manifest;
    it is a string because making a million `Path` objects takes seconds. If a shell command outputs the
    audio, as in a Kaldi `wav.scp` pipe, `source` is the recording's id and `part` holds the command. `part`
    also selects a time span and channels. The row is on `line` of the file `manifest`, or `line` is 0 if it
    was not read from a line. `language` is as the row writes it, and only Whisper reads it.
    """

    name: str | None
    source: str
    text: str
    seconds: float
    speaker: str | None
    manifest: Path
    line: int
    part: Part | None = None
    language: str | None = None

    @property
    def audio(self) -> Path:
        if self.part and self.part.script:
            return self.part.script
        if self.source.startswith(("/", "gs://")):
            return as_path(self.source)
        return self.manifest.parent / self.source

    @property
    def clip(self) -> Clip:
        part = self.part or Part()
        return Clip(self.audio, part.start, part.end, part.channels, part.command, content=part.content)

    @property
    def is_in_a_file(self) -> bool:
        """Whether `audio` is the recording's path. It is not for audio from a command, or in memory."""
        return not (self.part and (self.part.command or self.part.content))

    @property
    def file_name(self) -> str:
        if os.name == "posix":  # This is three times as fast, which shows in a million rows.
            return self.source.rpartition("/")[2]
        return os.path.basename(self.source)  # noqa: PTH119

    @property
    def id(self) -> str:
        """The utterance's id. If the row gives none, it is the audio file's stem plus the line number."""
        return f"{self.audio.stem}-{self.line}" if self.name is None else self.name

    @property
    def where(self) -> str:
        return place_of(self.manifest, self.line)

    def duration_warning(self, actual: float) -> str | None:
        if abs(self.seconds - actual) > DURATION_SLACK_SECONDS:
            return (
                f"{self.where}: duration says {self.seconds:.2f} s but audio {quote(self.source)} "
                f"lasts {actual:.2f} s; using the audio's"
            )
        return None


def in_memory(name: str) -> Path:
    """Returns what stands for a manifest's path, in a config too, when Python code holds the rows."""
    return Path(f"<{name}>")


def is_in_memory(manifest: Path) -> bool:
    return (name := str(manifest)).startswith("<") and name.endswith(">")


def place_of(manifest: Path, line: int = 0) -> str:
    """Names a manifest and any line of it, as `a.jsonl:3`, or as `train[2]` for rows in memory."""
    if is_in_memory(manifest):
        return str(manifest)[1:-1] + (f"[{line - 1}]" if line else "")
    return f"{manifest}:{line}" if line else str(manifest)
