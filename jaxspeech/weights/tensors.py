"""Named arrays to and from files."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.files import read_json, write_atomic
from jaxspeech.weights.pytorch import read_pytorch

# In order of preference.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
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


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """From a `.safetensors` file, or under any other suffix a PyTorch file. Dtypes stay as stored."""
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InputError(f"{path}: is a Git LFS pointer, not the weights; run git lfs pull")
        return _read_safetensors(path) if path.suffix == ".safetensors" else read_pytorch(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}") from error
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path}: truncated or corrupt: {first_line(error)}") from error


def read_metadata(path: Path) -> dict[str, str]:
    """Of a safetensors file that `read_tensors` has read."""
    with safetensors.safe_open(path, framework="numpy") as index:
        return dict(index.metadata() or {})


def write_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None
) -> None:
    """As safetensors. The same tensors give the same bytes, in whatever order they come."""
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


def read_transformers_tensors(folder: Path) -> dict[str, np.ndarray]:
    """The weights in a folder that transformers saved, in one file or in shards."""
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if path is None:
        raise InputError(f"{folder}: holds no weights (looked for {', '.join(WEIGHT_FILES)})")
    return _read_shards(path) if path.suffix == ".json" else read_tensors(path)


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    # The library checks that the tensors follow one another and fill the file. Reading through its
    # memory map would hold the weights twice, so the bytes are read here.
    tensors = {}
    with safetensors.safe_open(path, framework="numpy") as index, path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        for name in index.offset_keys():
            entry = index.get_slice(name)
            if (dtype := _DTYPES.get(entry.get_dtype())) is None:
                raise InputError(f"{path}: tensor {name!r} has the unsupported type {entry.get_dtype()}")
            size = math.prod(entry.get_shape()) * np.dtype(dtype).itemsize
            tensors[name] = np.fromfile(file, np.uint8, size).view(dtype).reshape(entry.get_shape())
    return tensors


def _read_shards(index: Path) -> dict[str, np.ndarray]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not all(map(_is_file_name, shard_of.values())):
        raise InputError(f'{index}: "weight_map" must map each tensor to a file in the same folder')
    tensors: dict[str, np.ndarray] = {}
    for shard in sorted(set(shard_of.values())):
        tensors |= read_tensors(index.parent / shard)
    if missing := [name for name in shard_of if name not in tensors]:
        raise InputError(f"{index}: tensor {missing[0]!r} is not in {shard_of[missing[0]]}")
    return tensors


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and Path(name).name == name
