"""Names and folders to models, and models back to folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import check_version, read_json, remove_folder, write_json
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.core.policy import Precision
from jaxspeech.core.remote import is_remote
from jaxspeech.core.settings import dump_settings, parse_settings
from jaxspeech.models import conformer, hybrid, paraformer, tdnn_lstm, wav2vec2
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.family import Family, Imported
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.text.tokenizer import Tokenizer, load_tokenizer
from jaxspeech.weights.hub import resolve_folder
from jaxspeech.weights.names import PRETRAINED
from jaxspeech.weights.tensors import read_tensors, write_tensors

# Folders are offered in this order, so a stray config.yaml beside a transformers model is never read.
FAMILIES = {
    family.name: family
    for family in (conformer.FAMILY, wav2vec2.FAMILY, hybrid.FAMILY, paraformer.FAMILY, tdnn_lstm.FAMILY)
}
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Bundle:
    """All that a model folder holds."""

    family: Family
    config: Any
    tokenizer: Tokenizer
    parameters: Parameters
    lm: StoredLm | None = None

    def structure(self, precision: Precision | None = None, rematerialize: bool = False) -> Structure[Model]:
        model = self.family.model(self.config, len(self.tokenizer), self.tokenizer.blank)
        if isinstance(model, CtcModel):
            model.choices = self.tokenizer.choices
        elif self.tokenizer.choices:
            raise InputError(f"data.lexicon needs a CTC or LF-MMI model, not a {self.family.name} one")
        return Structure(model, precision, rematerialize)

    def save(self, folder: Path) -> None:
        """Written beside the folder and then moved in, so that a reader never meets a mixture."""
        if is_remote(folder):  # no folder can be moved there, but the weights are one object
            self._write(folder)
            return
        partial, previous = (folder.with_name(f".{folder.name}.{kind}") for kind in ("partial", "previous"))
        remove_folder(partial)
        try:
            self._write(partial)
            if folder.exists():
                remove_folder(previous)
                folder.rename(previous)
            partial.rename(folder)
        finally:
            remove_folder(partial)
        remove_folder(previous)

    def _write(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        if self.lm:
            self.lm.save(folder)
        write_tensors(
            folder / "model.safetensors", {name: np.asarray(value) for name, value in self.parameters.items()}
        )
        description = {
            "format_version": FORMAT_VERSION,
            "family": self.family.name,
            "model": dump_settings(self.config),
        }
        write_json(folder / "config.json", description)


def find_family(name: object) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise InputError(f"unknown model family {name!r}; the families are {', '.join(FAMILIES)}")
    return FAMILIES[name]


def read_model(name: str) -> tuple[Family, Imported]:
    """What a zoo name, Hub id, model folder or run folder holds, which may be an encoder alone."""
    folder = resolve_folder(name if Path(name).is_dir() else PRETRAINED.get(name, name))
    if (folder / "run.json").is_file():
        if not (folder / "model").is_dir():
            raise InputError(f"{folder}: this run has saved no model yet")
        folder = folder / "model"
    path = folder / "config.json"
    description = read_json(path) if path.is_file() else {}
    if "format_version" in description:
        return _read_ours(folder, description)
    for family in FAMILIES.values():
        if imported := family.import_folder(folder):
            return family, imported
    if not (kind := description.get("model_type")) and (named := FunasrFolder(folder).model):
        raise InputError(f"{name}: holds FunASR's {named!r} class; docs/funasr.md lists those that load")
    found = f"holds a {kind!r} model" if kind else "has no config.json or config.yaml of a known model"
    raise InputError(f"{name}: {found}; the families are {', '.join(FAMILIES)}")


def open_model(name: str) -> Bundle:
    """A model that is ready to transcribe."""
    family, imported = read_model(name)
    if imported.tokenizer is None:
        raise InputError(f"{name}: has no CTC head and vocabulary; fine-tune it with init={name}")
    bundle = Bundle(family, imported.config, imported.tokenizer, imported.parameters, imported.lm)
    structure = bundle.structure()
    # With a head, a folder may lack only what training alone uses.
    bundle.parameters.update(structure.initialize(0, imported.absent))
    check_parameters(name, bundle.parameters, structure.shapes)
    for key, value in bundle.parameters.items():  # one by one, so that the weights are not held twice
        bundle.parameters[key] = jax.device_put(value).block_until_ready()
    return bundle


def check_parameters(source: str, parameters: Parameters, shapes: dict[str, tuple[int, ...]]) -> None:
    if missing := sorted(shapes.keys() - parameters.keys()):
        raise InputError(f"{source}: the weights lack {', '.join(missing)}")
    if unused := sorted(parameters.keys() - shapes.keys()):
        raise InputError(f"{source}: the model has no place for {', '.join(unused)}")
    for name, shape in shapes.items():
        if parameters[name].shape != shape:
            raise InputError(
                f"{source}: {name} is {parameters[name].shape}, but the settings and vocabulary need {shape}"
            )


def _read_ours(folder: Path, description: dict[str, Any]) -> tuple[Family, Imported]:
    path = folder / "config.json"
    check_version(path, description, FORMAT_VERSION)
    try:
        family = find_family(description.get("family"))
        if not isinstance(description.get("model"), dict):
            raise InputError("damaged: it has no model section")
        config = parse_settings(family.config, description["model"], "model.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    tensors = read_tensors(folder / "model.safetensors")
    parameters = {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}
    return family, Imported(config, load_tokenizer(folder), parameters, lm=StoredLm.load(folder))
