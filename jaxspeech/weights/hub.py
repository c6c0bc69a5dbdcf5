"""A model's name to a folder on this machine."""

import re
from pathlib import Path

import huggingface_hub
import jax

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.files import read_json, user_path
from jaxspeech.core.remote import fetched, is_remote
from jaxspeech.weights.adapter import ADAPTER_FILE
from jaxspeech.weights.names import PRETRAINED
from jaxspeech.weights.snapshots import note_snapshot, recent_snapshot
from jaxspeech.weights.tensors import WEIGHT_FILES, holds_weights

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SMALL_FILES = ("*.json", "sentencepiece.model", "seg_dict")
# For each kind of weights, best first: the files that show it is there, and the files to fetch.
_WEIGHT_KINDS = (
    (WEIGHT_FILES[:2], ("model.safetensors", "model-*-of-*.safetensors")),
    (WEIGHT_FILES[2:], ("pytorch_model.bin", "pytorch_model-*-of-*.bin")),
    (("model.pt",), ("model.pt", "config.yaml", "tokens.txt", "am.mvn")),
    ((ADAPTER_FILE, "adapter_config.json"), (ADAPTER_FILE, "adapter_model.safetensors", "adapter_model.bin")),
)


def resolve_model(name: str) -> Path:
    """An adapter's file, or else the folder of a model. A run folder stands for its `model`."""
    path = user_path(name)
    if path.suffix == ".safetensors" and is_remote(path):
        return fetched(path.parent) / path.name
    if path.suffix == ".safetensors" and path.name not in WEIGHT_FILES and path.is_file():
        return path
    folder = resolve_folder(name)
    if (folder / "run.json").is_file():
        if not (folder / "model").is_dir():
            raise InputError(f"{folder}: this run has saved no model yet")
        folder = folder / "model"
    return (
        folder / ADAPTER_FILE if (folder / ADAPTER_FILE).is_file() and not holds_weights(folder) else folder
    )


def lasting_name(name: str) -> str:
    """One that means the same model from any working folder."""
    path = user_path(name)
    return str(path.resolve()) if not is_remote(path) and path.exists() else PRETRAINED.get(name, name)


def resolve_folder(name: str) -> Path:
    """An existing folder as it is; otherwise `owner/model` from the Hugging Face Hub or its cache."""
    if not name.strip():
        raise InputError("the model's name is empty; give a folder or a Hub id")
    path = user_path(name)
    if is_remote(path):
        return fetched(path)
    try:
        if path.is_dir():
            return path
        if path.exists():
            raise InputError(f"model {name!r} is a file; give the folder that holds it")
    except OSError as error:
        raise InputError(f"model {name!r} cannot be read: {first_line(error)}") from error
    if not _HUB_ID.fullmatch(name):
        raise InputError(f"model {name!r} not found: no such folder, and not a Hub id like owner/model")
    if path.parent.is_dir():
        raise InputError(
            f"model {name!r} not found in the folder {str(path.parent)!r} (the Hub was not asked)"
        )
    if not (folder := recent_snapshot(name)):
        note_snapshot(name, folder := _fetch(name))
    return folder


def _fetch(name: str) -> Path:
    for markers, patterns in _WEIGHT_KINDS:
        folder = _snapshot(name, [*_SMALL_FILES, *patterns])
        if "model.pt" in markers and (listed := _listed_files(folder / "configuration.json")):
            return _snapshot(name, [*_SMALL_FILES, *patterns, *listed])
        if any((folder / marker).exists() for marker in markers):
            return folder
    raise InputError(
        f"model {name!r} has no model.safetensors, pytorch_model.bin or model.pt on the Hub or in its cache"
    )


def _listed_files(index: Path) -> list[str]:
    """FunASR's index may give its files other names."""
    listed = read_json(index).get("file_path_metas") if index.is_file() else None
    return [name for name in jax.tree.leaves(listed) if isinstance(name, str)]


def _snapshot(name: str, patterns: list[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the client lets its transport's and the file system's errors through
        raise InputError(f"model {name!r} {_explain(error)}") from error


def _explain(error: Exception) -> str:
    from huggingface_hub import errors  # it brings in the HTTP client

    if isinstance(error, errors.GatedRepoError):
        return "is gated; accept its terms on the Hub, then log in with hf auth login"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "not found: no such folder, and no such model on the Hub (a private one needs hf auth login)"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return (
            "is not a folder, is not in the cache, and could not be fetched from the Hub; check the network"
        )
    return f"could not be fetched from the Hub: {first_line(error)}"
