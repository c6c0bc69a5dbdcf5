"""Opens a recording's bytes as a seekable file, from disk, memory, a bucket or a command's output."""

import io
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from jaxspeech.data.decoders.reader import Unreadable
from jaxspeech.data.utterance import Clip
from jaxspeech.io.remote import is_remote
from jaxspeech.io.remote_file import RemoteFile
from jaxspeech.text.quoting import quote

_LONGEST_ERROR_LINE = 300


@dataclass(frozen=True)
class EncodedAudio:
    """An open audio file's undecoded bytes.

    `path` names the recording in messages, and can be opened directly only if `local`. Decoders are added to
    `closing`, so that they close with the file. `failures` saves errors from reading `file`, which a
    decoder's C code would otherwise swallow.
    """

    file: IO[bytes]
    size: int
    path: Path
    local: bool
    closing: ExitStack
    failures: list[BaseException] = field(default_factory=list)

    def raise_any_failure(self) -> None:
        if self.failures:
            raise self.failures[0]

    def read(self, start: int, count: int) -> bytes:
        self.raise_any_failure()
        if start >= self.size:
            return b""
        self.file.seek(start)
        return self.file.read(min(count, self.size - start))


class Window(io.RawIOBase):
    """A file object over a byte range of an audio file.

    It has no name, so a decoder must detect the format from the bytes and not from a file suffix.
    """

    def __init__(self, encoded: EncodedAudio, start: int = 0, end: int | None = None) -> None:
        self._encoded, self._start, self._position = encoded, start, 0
        self._size = (encoded.size if end is None else end) - start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        # The position is clamped, because an error raised in a decoder's callback is printed and lost.
        origin = {os.SEEK_CUR: self._position, os.SEEK_END: self._size}.get(whence, 0)
        self._position = min(max(0, origin + offset), 2**62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        try:
            data = self._encoded.read(self._start + self._position, count)
        except BaseException as error:  # A decoder would print and lose it, so `open_encoded` raises it.
            self._encoded.failures[:] = [error]
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_encoded(clip: Clip, header_only: bool = False) -> Iterator[EncodedAudio]:
    """Opens the undecoded bytes of a clip's recording, for the duration of a `with` block.

    If reading the bytes fails, that I/O error is raised in place of the decoding error that it causes.
    `header_only` says that little of the file will be read, which saves downloading the rest from a bucket.
    """
    with ExitStack() as closing:
        file: IO[bytes]
        local = clip.command is None and clip.content is None and not is_remote(clip.path)
        if clip.content:
            file = io.BytesIO(clip.content())
        elif clip.command is not None:
            file = closing.enter_context(tempfile.TemporaryFile())
            _run(clip.command, file)
        elif local:
            file = closing.enter_context(_open_regular(clip.path))
        else:
            whole = not (header_only or clip.start) and clip.end is None
            file = closing.enter_context(io.BufferedReader(RemoteFile(clip.path, whole)))
        if not (size := file.seek(0, os.SEEK_END)):
            raise Unreadable("the file is empty" if clip.command is None else "its command wrote nothing")
        encoded = EncodedAudio(file, size, clip.path, local, closing)
        try:
            yield encoded
        except Exception:
            encoded.raise_any_failure()
            raise
        encoded.raise_any_failure()


def _open_regular(path: Path) -> IO[bytes]:
    if not stat.S_ISREG(path.stat().st_mode):
        raise Unreadable("it is a directory" if path.is_dir() else "it is not a regular file")
    return path.open("rb", buffering=io.DEFAULT_BUFFER_SIZE)  # Stating the size saves a system call.


def _run(command: str, output: IO[bytes]) -> None:
    # Without pipefail, a pipeline whose first program dies half-way would look like a shorter recording.
    bash = shutil.which("bash")
    with tempfile.TemporaryFile() as errors:
        status = subprocess.run(
            [bash, "-o", "pipefail", "-c", command] if bash else command,
            shell=not bash,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        ).returncode
        if status:
            ending = f"ended with exit status {status}" if status > 0 else f"was killed by signal {-status}"
            raise Unreadable(f"the command {quote(command)} {ending}{_last_line(errors)}")


def _last_line(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 16 * _LONGEST_ERROR_LINE))
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return f": {quote(lines[-1][:_LONGEST_ERROR_LINE])}" if lines else ""
