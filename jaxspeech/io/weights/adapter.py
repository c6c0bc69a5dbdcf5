"""Reads and writes a LoRA adapter file, and checks that the base model that it names is unchanged."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.lora import Lora
from jaxspeech.io.files import check_version
from jaxspeech.io.limits import HIGHEST_RANK
from jaxspeech.io.names import lasting_name
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.io.text_files import parse_json
from jaxspeech.io.weights.tensors import read_metadata, read_tensors, write_tensors

ADAPTER_FILE = "adapter.safetensors"
FORMAT_VERSION = 1
# This stands for the base's name if a user's own model holds the base's weights when it is built.
BASE_IN_MODEL = "the model's pretrained part"
_KEY, _FILES = "jaxspeech_adapter", "files/"
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter's metadata.

    `base` names the base model, and `fingerprint` is a hash of the base's weights. `held` names the
    parameters that the adapter file stores itself.
    """

    lora: Lora
    base: str
    fingerprint: str
    held: frozenset[str]

    def write(self, path: Path, parameters: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Saves the adapter's own parameters as safetensors, with the config and tokenizer `files`."""
        tensors = {name: np.asarray(parameters[name], np.float32) for name in self.held}
        tensors |= {_FILES + name: np.frombuffer(content, np.uint8) for name, content in files.items()}
        description = {
            "format_version": FORMAT_VERSION,
            "base": self.base,
            "fingerprint": self.fingerprint,
            "lora": dump_settings(self.lora),
        }
        write_tensors(path, tensors, {_KEY: json.dumps(description)})


class StoredAdapter(NamedTuple):
    path: Path
    adapter: Adapter
    parameters: dict[str, Any]
    files: dict[str, bytes]


def fingerprint(parameters: Mapping[str, Any]) -> str:
    """Returns a SHA-256 of the parameters' names, shapes and float32 values, whatever their file format."""
    digest = hashlib.sha256()
    for name in sorted(parameters):
        values = np.ascontiguousarray(parameters[name], "<f4")
        digest.update(f"{name}\0{values.shape}\0".encode())
        digest.update(values.data)
    return digest.hexdigest()


def read_adapter(path: Path) -> StoredAdapter:
    tensors = read_tensors(path)
    if (text := read_metadata(path).get(_KEY)) is None:
        raise InputError(f"{path}: is not a jaxspeech adapter; for other models, give the whole folder")
    embedded = [name for name in tensors if name.startswith(_FILES)]
    files = {name.removeprefix(_FILES): tensors.pop(name).tobytes() for name in embedded}
    if not isinstance(description := parse_json(text, path), dict):
        raise InputError(f"{path}: damaged: its description is not a JSON object")
    check_version(path, description, FORMAT_VERSION)
    try:
        lora = parse_settings(Lora, description["lora"], "lora.")
        adapter = Adapter(lora, str(description["base"]), str(description["fingerprint"]), frozenset(tensors))
    except (InputError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: damaged: {first_line(error)}") from error
    if not lora.rank or not all(map(_FILE_NAME.fullmatch, files)):
        raise InputError(f"{path}: damaged: it has no rank, or a file with a name that none can have")
    if lora.rank > HIGHEST_RANK:
        raise InputError(f"{path}: claims the rank {lora.rank}, over the limit of {HIGHEST_RANK:,}")
    if empty := [name for name, tensor in tensors.items() if not tensor.size]:
        raise InputError(f"{path}: damaged: tensor {empty[0]!r} is empty")
    parameters = {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}
    return StoredAdapter(path, adapter, parameters, files)


def on_base(
    stored: StoredAdapter, instead: str | None, read: Callable[[str], Mapping[str, Any]], names: Iterable[str]
) -> tuple[dict[str, Any], Adapter]:
    """Loads an adapter's base model, and returns the base's and the adapter's parameters, and the metadata.

    `read` loads a model's parameters by the model's name. `instead`, if given, replaces the base that the
    adapter names. `names` lists all the parameters needed. Raises if those taken from the base differ from
    the ones that the adapter was trained on.
    """
    adapter = stored.adapter
    with needing_base(stored.path):
        weights = read(base := instead or adapter.base)
    used = {name: weights[name] for name in set(names) - adapter.held if name in weights}
    if fingerprint(used) != adapter.fingerprint:
        differs = "has changed since" if base == adapter.base else f"had other weights than {base}"
        raise InputError(f"{stored.path}: was trained on {adapter.base}, which {differs}")
    return used | stored.parameters, replace(adapter, base=lasting_name(base))


@contextmanager
def needing_base(adapter: Path) -> Iterator[None]:
    """Wraps the loading of an adapter's base model, adding the adapter's path and advice to input errors."""
    try:
        yield
    except InputError as error:
        raise type(error)(
            f"{adapter}: needs its base: {error}; if that has moved, give --base, or set base="
        ) from error


def refuse_base(whole: str, instead: str | None) -> None:
    if instead is not None:
        raise InputError(f"{whole}: is a whole model, not an adapter, so it takes no base")
