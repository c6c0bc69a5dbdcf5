"""Reads named arrays from safetensors and PyTorch files, and writes them as safetensors."""

import json
import math
import mmap
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.files import write_atomic
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.pytorch import read_pytorch

# The first of these that a folder holds is read.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# XLA on a CPU copies any array whose address is not a multiple of this many bytes.
_ALIGNMENT = 64
_STRIP, _STRIP_PADDING, _COPYING_THREADS = 128, 16, 4
_LFS_POINTER = b"version https://git-lfs"
_DTYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U64": np.uint64,
    "U32": np.uint32,
    "U16": np.uint16,
    "U8": np.uint8,
    "BOOL": np.bool_,
}


def read_tensors(path: Path, sections: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Reads a safetensors or PyTorch weight file, chosen by its suffix, keeping the stored dtypes.

    `sections` are the keys under which a PyTorch training checkpoint may keep the weights.
    """
    tensors = _open_tensors(path, sections)
    return make_resident(tensors) if path.suffix == ".safetensors" else tensors


def make_resident(tensors: dict[str, Any]) -> dict[str, Any]:
    """Replaces memory-mapped or unaligned tensors with aligned copies, in place to save memory.

    Afterwards they do not depend on any file, and XLA on a CPU takes them without another copy.
    """
    for name, tensor in tensors.items():
        if not (tensor.flags.writeable and tensor.flags.c_contiguous) or tensor.ctypes.data % _ALIGNMENT:
            tensors[name] = _aligned(tensor.shape, tensor.dtype)
            _copy(tensors[name], tensor)
    return tensors


def stack_resident(layers: Sequence[np.ndarray]) -> np.ndarray:
    """Stacks arrays into aligned memory, which XLA on a CPU can use without a copy."""
    if any(layer.shape != layers[0].shape for layer in layers):
        raise ValueError("the layers of a stack have different shapes")
    stack = _aligned((len(layers), *layers[0].shape), layers[0].dtype)
    with ThreadPoolExecutor(_COPYING_THREADS) as pool:
        list(pool.map(lambda index: _copy(stack[index, ...], layers[index]), range(len(layers))))
    return stack


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    """Copies an array. A transposed matrix goes in strips, which is three times as fast as NumPy's way."""
    if source.ndim != 2 or not source.flags.f_contiguous:
        target[...] = source
        return
    # Rows that lie a power of two apart evict one another from the cache, so the strip's are padded.
    strip = np.empty((_STRIP, len(source) + _STRIP_PADDING), source.dtype)[:, : len(source)].T
    for start in range(0, source.shape[1], _STRIP):
        columns = source[:, start : start + _STRIP]
        strip[:, : columns.shape[1]] = columns
        target[:, start : start + _STRIP] = strip[:, : columns.shape[1]]


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path}: is a Git LFS pointer, not the weights; run git lfs pull")


def _open_tensors(path: Path, sections: Sequence[str] = ()) -> dict[str, np.ndarray]:
    try:
        refuse_lfs_pointer(path)
        return _map_safetensors(path) if path.suffix == ".safetensors" else read_pytorch(path, sections)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from error
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path}: truncated or corrupt: {first_line(error)}") from error


def read_metadata(path: Path) -> dict[str, str]:
    """Returns a safetensors file's metadata. Call `read_tensors` first, which reports a damaged file."""
    with safetensors.safe_open(path, framework="numpy") as index:
        return dict(index.metadata() or {})


def write_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a safetensors file. The same tensors give the same bytes, in whatever order they come."""
    # The library would copy the weights twice while it holds the GIL, which stalls a training run.
    types = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}
    index: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    parts, offset = [], 0
    for name, tensor in sorted(tensors.items(), key=lambda pair: (-pair[1].itemsize, pair[0])):
        span = [offset, offset := offset + tensor.nbytes]
        index[name] = {"dtype": types[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
        parts.append(tensor.ravel().view(np.uint8).data)
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    write_atomic(path, len(header).to_bytes(8, "little"), header, *parts)


def holds_weights(folder: Path) -> bool:
    return any((folder / name).exists() for name in WEIGHT_FILES)


def language_files(language: str) -> tuple[str, ...]:
    """Returns the names under which transformers keeps one language's adapter and head, best first."""
    return f"adapter.{language}.safetensors", f"adapter.{language}.bin"


def read_transformers_tensors(folder: Path) -> dict[str, np.ndarray]:
    """Reads the weights in a folder that transformers saved, in one file or in shards.

    To save a copy, the arrays may be views of a memory map. Pass any that are kept through `make_resident`,
    or overwriting the file would change them, and truncating it would kill the process.
    """
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if path is None:
        raise InputError(f"{folder}: holds no weights (looked for {', '.join(WEIGHT_FILES)})")
    return _read_shards(path) if path.suffix == ".json" else _open_tensors(path)


def _map_safetensors(path: Path) -> dict[str, np.ndarray]:
    # The library checks that the tensors follow one another and fill the file, but gives only copies.
    tensors = {}
    with safetensors.safe_open(path, framework="numpy") as index, path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for name in index.offset_keys():
            entry = index.get_slice(name)
            if (dtype := _DTYPES.get(entry.get_dtype())) is None:
                raise InputError(f"{path}: tensor {name!r} has the unsupported type {entry.get_dtype()}")
            size = math.prod(entry.get_shape()) * np.dtype(dtype).itemsize
            tensors[name] = _mapped_bytes(mapped, start, size).view(dtype).reshape(entry.get_shape())
            start += size
    return tensors


def _mapped_bytes(mapped: mmap.mmap, start: int, size: int) -> np.ndarray:
    """Returns a byte range of a memory map as an array, without copying, and asks the OS to read it ahead.

    The range's pages are released when the array is garbage-collected.
    """
    content, before = np.frombuffer(mapped, np.uint8, size, start), start % mmap.PAGESIZE
    if size and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_WILLNEED, start - before, before + size)
        weakref.finalize(content, mapped.madvise, mmap.MADV_DONTNEED, start - before, before + size)
    return content


def _read_shards(index: Path) -> dict[str, np.ndarray]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not all(map(_is_file_name, shard_of.values())):
        raise InputError(f'{index}: "weight_map" must map each tensor to a file in the same folder')
    tensors: dict[str, np.ndarray] = {}
    for shard in sorted(set(shard_of.values())):
        tensors |= _open_tensors(index.parent / shard)
    if missing := [name for name in shard_of if name not in tensors]:
        raise InputError(f"{index}: tensor {missing[0]!r} is not in {shard_of[missing[0]]}")
    return tensors


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and Path(name).name == name
