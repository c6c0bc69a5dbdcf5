"""Reads what `torch.save` wrote, without PyTorch and without running code from the file.

The pickle is only allowed to build dictionaries and descriptions of tensors. Arrays are made
afterwards, from descriptions that have been checked against the bytes that are really there.
Any other class or function that the pickle names is replaced by one that does nothing.
"""

import io
import math
import mmap
import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.limits import DEEPEST_NESTING, EXPANSION_ALLOWANCE, MOST_EXPANSION
from jaxspeech.io.weights.pickles import checked_pickle

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_BLOCK_BYTES = 1 << 22
# These allow a state dict of several hundred thousand entries.
_ENTRY_BYTES, _MOST_NAME_BYTES = 100, 1 << 26
_STORAGE_TYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _Storage(NamedTuple):
    key: str
    type_name: str
    elements: int


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Foreign:
    """A harmless stand-in for a pickled object whose class is not allowed. It discards its contents."""

    def __init__(self, *contents: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes] | mmap.mmap) -> None:
        super().__init__(io.BytesIO(checked_pickle(file)))
        self.storages: dict[str, _Storage] = {}
        self._foreign: list[str] = []

    def tensors(self, sections: Sequence[str]) -> dict[str, _Tensor]:
        """Unpickles the file, and returns a description of each tensor, without its data, by dotted name.

        `sections` are top-level keys, such as "state_dict". Only the first that holds a dictionary is read,
        or the whole file if none does.
        """
        try:
            content = self.load()
        except Exception:
            self._refuse_foreign()
            raise
        parts = [dict.get(content, name) for name in sections] if isinstance(content, dict) else []
        section = next((part for part in parts if isinstance(part, dict)), None)
        entries = dict(_flatten(content if section is None else section))
        tensors = {name: each for name, each in entries.items() if isinstance(each, _Tensor)}
        if section is None or any(isinstance(each, _Foreign) for each in entries.values()):
            self._refuse_foreign()
        return tensors

    def _refuse_foreign(self) -> None:
        if self._foreign:
            raise ValueError(
                f"it needs {self._foreign[0]!r}, and only plain tensors are read; save a state_dict"
            )

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return name
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return self._describe_tensor
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        self._foreign.append(f"{module}.{name}")
        return _Foreign

    def persistent_load(self, saved: Any) -> _Storage:
        _, type_name, key, _, elements, *view = saved
        if any(view):
            raise ValueError("it holds storage views from before PyTorch 0.4")
        if not (isinstance(key, str) and isinstance(type_name, str) and type(elements) is int):
            raise ValueError("it describes a storage wrongly")
        return self.storages.setdefault(key, _Storage(key, type_name, elements))

    def _describe_tensor(
        self, storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any
    ) -> _Tensor:
        # After requires_grad and the hooks come flags, such as a pending negation, that change the values.
        if any(rest[2:]):
            raise ValueError("it holds a lazily negated or conjugated tensor")
        if not isinstance(storage, _Storage) or max(len(shape), len(strides)) > DEEPEST_NESTING:
            raise ValueError("it describes a tensor wrongly")
        if not all(type(number) is int and 0 <= number < 2**63 for number in (offset, *shape, *strides)):
            raise ValueError("a tensor has a negative or malformed shape, stride or offset")
        return _Tensor(storage, offset, tuple(shape), tuple(strides))


def read_pytorch(path: Path, sections: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Reads the tensors of a `torch.save` file. Nested keys are joined by dots; non-tensors are left out.

    If the file has a dictionary under one of `sections`, as a training checkpoint does, only that is read.
    """
    with path.open("rb") as file:
        return read_open_pytorch(file, os.fstat(file.fileno()).st_size, path, sections)


def read_open_pytorch(
    file: IO[bytes], size: int, path: Path, sections: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Like `read_pytorch`, for an open file of `size` bytes. Errors call it `path`."""
    try:
        file.seek(0)
        zipped = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        most = MOST_EXPANSION * size + EXPANSION_ALLOWANCE
        described, storages = _read_zip(file, most, sections) if zipped else _read_legacy(file, sections)
        tensors = {name: _view(name, each, storages[each.storage.key]) for name, each in described.items()}
        _check_claim(sum(tensor.nbytes for tensor in tensors.values()), most)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path}: cannot be read as PyTorch weights: {first_line(error)}") from error
    if not tensors:
        raise InputError(f"{path}: holds no named tensors; save a state_dict")
    return tensors


def _check_claim(size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"it claims {size:,} bytes, over the limit of {MOST_EXPANSION} times its size")


def _read_zip(
    file: IO[bytes], most: int, sections: Sequence[str]
) -> tuple[dict[str, _Tensor], dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        _check_claim(sum(entry.file_size for entry in archive.infolist()), most)
        root = archive.namelist()[0].partition("/")[0]
        if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        tensors = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl"))).tensors(sections)
        storages = {}
        for key, storage in {each.storage.key: each.storage for each in tensors.values()}.items():
            entry = archive.getinfo(f"{root}/data/{key}")
            with archive.open(entry) as member:
                storages[key] = _read_storage(member, storage, entry.file_size)
    return tensors, storages


def _read_legacy(
    file: IO[bytes], sections: Sequence[str]
) -> tuple[dict[str, _Tensor], dict[str, np.ndarray]]:
    """Reads PyTorch's pre-zip format: five pickles (magic, version, system, content, keys), then the data."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pickles:
        if _Unpickler(pickles).load() != _LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        for _ in ("version", "system"):
            _Unpickler(pickles).load()
        unpickler = _Unpickler(pickles)
        tensors, keys, size = unpickler.tensors(sections), _Unpickler(pickles).load(), len(pickles)
        file.seek(pickles.tell())
    storages = {}
    for key in keys:
        storage = unpickler.storages[key]
        if int.from_bytes(file.read(8), "little") != storage.elements:
            raise ValueError("it is truncated or corrupt")
        storages[key] = _read_storage(file, storage, size - file.tell())
    return tensors, storages


def _read_storage(file: IO[bytes], storage: _Storage, available: int) -> np.ndarray:
    dtype: np.dtype[Any] = np.dtype(_STORAGE_TYPES[storage.type_name])
    size = storage.elements * dtype.itemsize
    if not 0 <= size <= available:
        raise ValueError("it is truncated")
    content = np.empty(size, np.uint8)
    # It is read in blocks, so that the largest tensor is never in memory twice.
    for start in range(0, size, _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        block.data[:] = file.read(len(block))
    return content.view(dtype)


def _flatten(content: Any) -> Iterator[tuple[str, _Tensor | _Foreign]]:
    """Yields (dotted name, object) for each tensor or unsupported object in nested dictionaries.

    Raises if the nesting is too deep or there are too many entries.
    """
    pending, named = [("", content, 0)], 0
    while pending:
        name, value, depth = pending.pop()
        if isinstance(value, _Tensor | _Foreign) and depth:
            yield name, value
        for key, inner in reversed(dict.items(value)) if isinstance(value, dict) else ():
            pending.append((f"{name}.{key}" if depth else str(key), inner, depth + 1))
            named += _ENTRY_BYTES + len(pending[-1][0])
            if depth >= DEEPEST_NESTING or named > _MOST_NAME_BYTES:
                raise ValueError(f"it is nested deeper than {DEEPEST_NESTING} levels or has too many entries")


def _view(name: str, tensor: _Tensor, storage: np.ndarray) -> np.ndarray:
    if math.prod(filter(None, tensor.shape)) > len(storage) + EXPANSION_ALLOWANCE:
        raise ValueError(f"tensor {name!r} claims the shape {tensor.shape}, but has {len(storage)} values")
    if 0 in tensor.shape:
        return np.empty(tensor.shape, storage.dtype)
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    if tensor.offset + reach >= len(storage):
        raise ValueError(f"tensor {name!r} reaches outside its storage")
    strides = [stride * storage.itemsize for stride in tensor.strides]
    return np.ndarray(
        tensor.shape, storage.dtype, storage.view(np.uint8), tensor.offset * storage.itemsize, strides
    )
