"""Saves and loads the weights of a user's own model. No code is saved, so loading needs a model instance."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Frozen, Parameters, Structure, check_parameters, pretrained_parameters
from jaxspeech.core.policy import Precision
from jaxspeech.io.files import check_version, replace_folder, write_json
from jaxspeech.io.folder_kinds import folder_contents
from jaxspeech.io.hub import is_adapter_file, resolve_model
from jaxspeech.io.memory import HOST, check_room, float32_bytes, host_bytes
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.adapter import (
    ADAPTER_FILE,
    BASE_IN_MODEL,
    Adapter,
    on_base,
    read_adapter,
    refuse_base,
)
from jaxspeech.io.weights.tensors import read_tensors, write_tensors
from jaxspeech.nn.lora import adapted, merged

FORMAT_VERSION = 1
_FOR_SPEECH = "a speech model is for jaxspeech.load, or for init= of jaxspeech train"
_Module = TypeVar("_Module", bound=nnx.Module)


def restore(
    model: _Module,
    source: str | os.PathLike[str],
    precision: str = "auto",
    *,
    base: str | os.PathLike[str] | None = None,
    merge: bool = False,
) -> _Module:
    """Returns a copy of `model` with the weights in `source`: a run, a model folder or a LoRA adapter.

    An adapter is loaded together with the base model that it names, or with `base` if that is given. `merge`
    folds the adapter into the base model's weights.
    """
    name, shapes = os.fspath(source), Structure(model).shapes
    check_room("loading", float32_bytes(shapes), host_bytes(), HOST)
    weights, adapter = read_weights(name, model, None if base is None else os.fspath(base))
    if adapter and merge:
        weights, adapter = merged(weights, adapter.lora), None
    structure = Structure(adapted(model, adapter.lora) if adapter else model, Precision.parse(precision))
    check_parameters(name, weights, structure.shapes)
    return structure.bind(jax.device_put(weights))


def read_weights(
    name: str, model: nnx.Module, base: str | None = None
) -> tuple[dict[str, Any], Adapter | None]:
    """Returns the weights of the saved model `name`, and its LoRA adapter or None.

    An adapter's weights are returned together with those of its base model, whose location `base` can
    override. If that base was not saved, it is what the pretrained parts of `model` hold.
    """
    structure = Structure(model)
    names = structure.shapes

    def read_base(whole: str) -> dict[str, Any]:
        if whole != BASE_IN_MODEL:
            return _read_base(whole, names)
        if structure.names_of(Frozen):
            raise InputError("this model already has an adapter, so give the plain one, as fit got it")
        return dict(jax.tree.map(np.asarray, pretrained_parameters(model)))

    if is_adapter_file(path := resolve_model(name, partial(_description, name))):
        return on_base(read_adapter(path), base, read_base, names)
    refuse_base(name, base)
    return _read_whole(name, path, names), None


def save_weights(folder: Path, model: nnx.Module, parameters: Parameters, adapter: Adapter | None) -> None:
    def write(target: Path) -> None:
        if adapter:
            adapter.write(target / ADAPTER_FILE, parameters, {})
            return
        write_tensors(target / "model.safetensors", jax.device_get(parameters))
        write_json(target / "config.json", {"format_version": FORMAT_VERSION, "class": type(model).__name__})

    replace_folder(folder, write)


def _read_base(name: str, names: Collection[str]) -> dict[str, Any]:
    if is_adapter_file(path := resolve_model(name, partial(_description, name))):
        raise InputError(f"{path} is an adapter too")
    return _read_whole(name, path, names)


def _read_whole(name: str, folder: Path, names: Collection[str]) -> dict[str, Any]:
    family = _description(name, folder).get("family")
    tensors = read_tensors(folder / "model.safetensors")
    if family and not tensors.keys() <= {*names}:
        raise InputError(f"{name}: holds jaxspeech's {family} model, not this one; {_FOR_SPEECH}")
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def _description(name: str, folder: Path) -> dict[str, Any]:
    """Returns the contents of config.json in `folder`, the folder of the saved model `name`.

    If jaxspeech did not save that folder, the error says what the folder holds instead.
    """
    path = folder / "config.json"
    description = read_json(path) if path.is_file() else {}
    if description.keys().isdisjoint({"format_version", "class", "family"}):
        found = folder_contents(folder if folder.is_dir() else folder.parent)
        wanted = "fit and restore read only the weights that fit saved"
        raise InputError(f"{name}: holds {found or 'no saved model'}, but {wanted}; {_FOR_SPEECH}")
    check_version(path, description, FORMAT_VERSION)
    return description
