"""Reads the members of a `.nemo` file, which is a tar archive, in place and without unpacking any by name."""

import gzip
import io
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.limits import EXPANSION_ALLOWANCE, LARGEST_NEMO_MEMBER, MOST_EXPANSION, MOST_NEMO_MEMBERS
from jaxspeech.io.text_files import text_lines
from jaxspeech.io.weights.pytorch import read_open_pytorch
from jaxspeech.io.weights.tensors import refuse_lfs_pointer
from jaxspeech.io.yaml_text import load_yaml

NEMO_SUFFIX, CONFIG_MEMBER = ".nemo", "model_config.yaml"
_WEIGHTS_MEMBER = "model_weights.ckpt"
_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_HEADER, _BLOCK_BYTES = 1 << 16, 1 << 22


def only_nemo_file(source: object, names: Iterable[str]) -> str | None:
    """Returns the one `.nemo` file among the `names` in a folder or repository, or None if there is none."""
    found = sorted(name for name in names if name.endswith(NEMO_SUFFIX) and not name.startswith("."))
    if len(found) > 1:
        raise InputError(f"{source}: holds several models ({', '.join(found[:5])}); give the path of one")
    return found[0] if found else None


class _HeaderReader(io.BufferedReader):
    """Bounds what tarfile reads at once, as it trusts the size that a long name or a pax header claims."""

    listed = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.listed and not 0 <= (size or 0) <= _LONGEST_HEADER:
            raise ValueError(f"a header claims {size:,} bytes")
        return super().read(size)


class NemoArchive:
    """An open `.nemo` file. A gzipped one is first inflated into a temporary file that has no name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors(), ExitStack() as opened:
            refuse_lfs_pointer(path)
            raw: Any = opened.enter_context(path.open("rb", buffering=0))
            if raw.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC:
                raw = opened.enter_context(tempfile.TemporaryFile(buffering=0, prefix="jaxspeech-"))
                _inflate(path, raw)
            raw.seek(0)
            file = _HeaderReader(raw)
            self._tar = opened.enter_context(tarfile.open(fileobj=file, mode="r:"))
            members = list(islice(self._tar, MOST_NEMO_MEMBERS + 1))
            if len(members) > MOST_NEMO_MEMBERS:
                raise ValueError(f"it has over {MOST_NEMO_MEMBERS:,} members")
            file.listed = True
            plain = (member for member in members if member.isreg() and not member.issparse())
            self._members = {str(PurePosixPath(member.name)): member for member in plain}
            self.close = weakref.finalize(self, opened.pop_all().close)

    def config(self) -> dict[str, Any]:
        source = self.path / CONFIG_MEMBER
        config = load_yaml("".join(text_lines(self.small_member(CONFIG_MEMBER), source)), str(source))
        if not isinstance(config, dict):
            raise InputError(f"{source}: expected `key: value` lines")
        return config

    def small_member(self, name: str) -> bytes:
        with self._errors():
            file, size = self._open(name)
            if size > LARGEST_NEMO_MEMBER:
                raise ValueError(f"{name} is over the limit of {LARGEST_NEMO_MEMBER:,} bytes")
            return file.read(size)

    def tensors(self) -> dict[str, np.ndarray]:
        with self._errors():
            file, size = self._open(_WEIGHTS_MEMBER)
            if not zipfile.is_zipfile(file):
                raise ValueError(f"{_WEIGHTS_MEMBER} is damaged, or is from before PyTorch 1.6")
            return read_open_pytorch(file, size, self.path / _WEIGHTS_MEMBER)

    def _open(self, name: str) -> tuple[IO[bytes], int]:
        if name not in self._members or not (file := self._tar.extractfile(self._members[name])):
            raise ValueError(f"it has no file {name!r}")
        return file, self._members[name].size

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # a damaged archive can raise nearly anything
            raise InputError(
                f"{self.path}: cannot be read as a .nemo archive: {first_line(error)}"
            ) from error


def _inflate(path: Path, target: IO[bytes]) -> None:
    most = MOST_EXPANSION * path.stat().st_size + EXPANSION_ALLOWANCE
    with gzip.open(path) as source:
        while block := source.read(_BLOCK_BYTES):
            if target.tell() + len(block) > most:
                raise ValueError(f"it inflates to over {MOST_EXPANSION} times its size")
            if target.write(block) != len(block):
                raise ValueError(f"{tempfile.gettempdir()} has no room to inflate it")
