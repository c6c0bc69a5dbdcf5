"""Loads a model by its zoo name, Hub id or folder, and saves a model to a folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError, located
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Parameters, Structure, check_parameters
from jaxspeech.core.policy import Precision
from jaxspeech.io.files import check_version, replace_folder, write_json
from jaxspeech.io.folder_kinds import folder_contents
from jaxspeech.io.hub import fetch_beside, is_adapter_file, resolve_model
from jaxspeech.io.memory import DEVICE, HOST, check_room, host_bytes
from jaxspeech.io.names import lasting_name
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.adapter import (
    ADAPTER_FILE,
    Adapter,
    StoredAdapter,
    needing_base,
    on_base,
    read_adapter,
    refuse_base,
)
from jaxspeech.io.weights.nemo_archive import NEMO_SUFFIX
from jaxspeech.io.weights.tensors import make_resident, read_tensors, write_tensors
from jaxspeech.models import peft
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.family import Described, Family, Imported
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.size_limits import check_sizes, costliest_size, weight_bytes
from jaxspeech.nn import lora
from jaxspeech.text.quoting import quote
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.text.tokenizer import Tokenizer, load_tokenizer
from jaxspeech.text.transformers_languages import target_language

# Families try a folder in this order, so a stray config.yaml beside a transformers model is never read.
_NAMES = ("conformer", "wav2vec2", "hybrid", "paraformer", "tdnn_lstm", "transducer", "whisper")
FAMILIES: dict[str, Family] = {name: import_module(f"jaxspeech.models.{name}").FAMILY for name in _NAMES}
FORMAT_VERSION = 1
_Check = Callable[[Family, Described], object]


@dataclass(frozen=True)
class Bundle:
    """Everything saved for a model: config, tokeniser, parameters, and any n-gram LM and LoRA adapter.

    With an adapter, `parameters` holds both the base model's and the adapter's. `longest_seconds` is the
    length of the longest clip that the model was trained on, if known.
    """

    family: Family
    config: Any
    tokenizer: Tokenizer
    parameters: Parameters
    lm: StoredLm | None = None
    adapter: Adapter | None = None
    longest_seconds: float | None = None

    @property
    def language(self) -> str | None:
        """The language that the model's adapter layers are for, as in MMS, if one was chosen."""
        return self.family.languages_of(self.config).own

    def structure(self, precision: Precision | None = None, rematerialize: bool = False) -> Structure[Model]:
        model = self.family.model(self.config, len(self.tokenizer), self.tokenizer.blank)
        if isinstance(model, CtcModel):
            model.choices = self.tokenizer.choices
        elif self.tokenizer.choices:
            raise InputError(f"data.lexicon needs a CTC or LF-MMI model, not a {self.family.name} one")
        adapted = lora.adapted(model, self.adapter.lora) if self.adapter else model
        return Structure(adapted, precision, rematerialize)

    def merged(self) -> "Bundle":
        """Returns the model with any LoRA adapter merged into its weights."""
        if self.adapter is None:
            return self
        return replace(self, parameters=lora.merged(self.parameters, self.adapter.lora), adapter=None)

    def save(self, folder: Path) -> None:
        replace_folder(folder, self._write_adapter if self.adapter else self._write)

    def _write(self, folder: Path) -> None:
        tensors = {name: np.asarray(value) for name, value in self.parameters.items()}
        write_tensors(folder / "model.safetensors", tensors)
        self._describe(folder)

    def _write_adapter(self, folder: Path) -> None:
        assert self.adapter
        with TemporaryDirectory() as scratch:
            self._describe(Path(scratch))
            files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
        self.adapter.write(folder / ADAPTER_FILE, self.parameters, files)

    def _describe(self, folder: Path) -> None:
        if not self.family.pretrains(self.config):
            self.tokenizer.save(folder)
        if self.lm:
            self.lm.save(folder)
        description = {
            "format_version": FORMAT_VERSION,
            "family": self.family.name,
            "model": dump_settings(self.config),
            "longest_seconds": self.longest_seconds,
        }
        write_json(folder / "config.json", description)


def find_family(name: object) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise InputError(f"unknown model family {name!r}; the families are {', '.join(FAMILIES)}")
    return FAMILIES[name]


def read_model(
    name: str, base: str | None = None, check: _Check = lambda *_: None, language: str | None = None
) -> tuple[Family, Imported]:
    """Loads a model from a zoo name, Hub id, folder or LoRA adapter. It may be an encoder with no head.

    `base` overrides the base model that an adapter names. For a Hub model that is not an adapter, `check` is
    called with the model's family and settings before the weights are downloaded, and may raise to refuse it.

    `language` chooses the weights of a model that has some for each language, as MMS has. A family that never
    has such weights ignores it, because there the language is an option of the search or a mistake.
    """

    def before_download(folder: Path) -> None:
        if peft.holds_adapter(folder):
            named = peft.base_name(folder, base)
            with needing_base(Path(name)):
                _resolve_base(named, language or target_language(folder))
        else:
            refuse_base(name, base)
            family, described = _describe_download(name, folder, language)
            _check_language(name, family, described.config, language)
            check(family, described)

    if not isinstance(language, str | None):
        raise InputError(f"language {language!r} is not a string")
    family, imported = _read_any(name, resolve_model(name, before_download), base, language)
    _check_language(name, family, imported.config, language)
    return family, imported


def _read_any(name: str, path: Path, base: str | None, language: str | None) -> tuple[Family, Imported]:
    if is_adapter_file(path):
        return _read_adapted(read_adapter(path), base)
    if peft.holds_adapter(path):
        base = peft.base_name(path, base)
        with needing_base(path):
            family, imported = _read_base(base, language or target_language(path))
        return family, peft.import_adapter(path, family, imported, lasting_name(base))
    refuse_base(name, base)
    return _read_whole(name, path, language)


def _check_language(name: str, family: Family, config: Any, language: str | None) -> None:
    """Raises if a model neither is for `language` nor began as it. One that names no language passes."""
    if language is None or family.languages is None:
        return
    if (languages := family.languages(config)) is None:
        raise InputError(f"{name}: has no adapter for each language, as MMS has, so it takes no language")
    if languages.own and language not in languages:
        raise _other_language(name, languages.own, language)


def _other_language(name: str, own: str | None, language: str) -> InputError:
    held = f"the adapter for {quote(own)}" if own else "one adapter, whose language it does not name"
    return InputError(f"{name}: holds only {held}, so its language cannot be {quote(language)}")


def _resolve_base(name: str, language: str | None) -> Path:
    def before_download(folder: Path) -> None:
        if not peft.holds_adapter(folder):
            _describe_download(name, folder, language)

    path = resolve_model(name, before_download)
    if is_adapter_file(path) or peft.holds_adapter(path):
        raise InputError(f"{name} is an adapter too, which jaxspeech merge makes a model")
    return path


def _read_base(name: str, language: str | None) -> tuple[Family, Imported]:
    return _read_whole(name, _resolve_base(name, language), language)


def _read_adapted(stored: StoredAdapter, base: str | None) -> tuple[Family, Imported]:
    if not stored.files:
        raise InputError(f"{stored.path}: is an adapter for your own model; open it with jaxspeech.restore")
    with TemporaryDirectory() as scratch:
        for name, content in stored.files.items():
            (Path(scratch) / name).write_bytes(content)
        try:
            family, own = _read_description(Path(scratch))
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(stored.path))) from error
    if own.tokenizer is None:
        raise InputError(f"{stored.path}: damaged: it has no vocabulary")
    names = Bundle(family, own.config, own.tokenizer, {}).structure().shapes
    language = family.languages_of(own.config).base
    parameters, adapter = on_base(stored, base, lambda name: _read_base(name, language)[1].parameters, names)
    return family, replace(own, parameters=parameters, adapter=adapter)


def _read_whole(name: str, path: Path, language: str | None) -> tuple[Family, Imported]:
    family, described = _describe(name, path, language)
    try:
        imported = described.read()
        make_resident(imported.parameters)
    except MemoryError as error:
        raise InputError(f"{name}: its weights do not fit in the memory that is free") from error
    return family, imported


def _describe_download(name: str, folder: Path, language: str | None) -> tuple[Family, Described]:
    """Reads the family and settings of the Hub model `name`, before its weights are downloaded.

    `folder` is the local cache of its config files. Error messages show `name` in place of that path.
    """
    try:
        return _describe(name, folder, language)
    except InputError as error:
        raise InputError(str(error).replace(str(folder), name)) from error


def _describe(name: str, path: Path, language: str | None) -> tuple[Family, Described]:
    """Reads the family and settings of the model at `path`, without loading its weights.

    It raises if a size is over its limit, or if the weights would not fit in the host's memory.
    """
    family, described = _recognize(name, path)
    check_sizes(name, described.config)
    if language is not None and described.in_language:
        described = described.in_language(language, partial(fetch_beside, name, path))
    _check_room(name, family, described.config, described.tokens, host_bytes(), HOST)
    return family, described


def _recognize(name: str, path: Path) -> tuple[Family, Described]:
    description = read_json(path / "config.json") if (path / "config.json").is_file() else {}
    if "format_version" in description:
        family, own = _read_description(path)

        def read() -> Imported:
            tensors = read_tensors(path / "model.safetensors")
            parameters = {key: np.asarray(tensor, np.float32) for key, tensor in tensors.items()}
            return replace(own, parameters=parameters)

        return family, Described(own.config, len(own.tokenizer or ()), read, own.tokenizer is not None)
    # FunASR's reader would take a .nemo file for a checkpoint, if it lay beside a config.yaml.
    is_nemo = path.suffix == NEMO_SUFFIX and path.is_file()
    for family in [FAMILIES["transducer"]] if is_nemo else FAMILIES.values():
        if described := family.describe_folder(path):
            return family, described
    if not (kind := description.get("model_type")) and (named := FunasrFolder(path).model):
        raise InputError(f"{name}: holds FunASR's {named!r} class; docs/funasr.md lists those that load")
    families = f"the families are {', '.join(FAMILIES)}"
    if kind:
        raise InputError(f"{name}: holds a {kind!r} model; {families}")
    found = f"holds {contents}, and " if (contents := folder_contents(path)) else ""
    raise InputError(f"{name}: {found}has no config.json or config.yaml of a known model; {families}")


def _check_room(name: str, family: Family, config: Any, tokens: int, room: int, place: str) -> None:
    with located(name):
        needed = weight_bytes(family, config, tokens)
        check_room("loading", needed, room, place, lambda: costliest_size(family, config, tokens))


def open_model(name: str, base: str | None = None, language: str | None = None) -> Bundle:
    """Loads a model onto the device for inference, with any LoRA adapter merged in for speed."""
    bundle = open_unmerged(name, base, language).merged()
    if room := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        _check_room(name, bundle.family, bundle.config, len(bundle.tokenizer), room, DEVICE)
    for key, value in bundle.parameters.items():  # one by one, so that the weights are not held twice
        bundle.parameters[key] = jax.device_put(value).block_until_ready()
    return bundle


def open_unmerged(name: str, base: str | None = None, language: str | None = None) -> Bundle:
    """Loads a model for transcription into host memory, without merging any LoRA adapter into its weights.

    It raises if the model has no vocabulary, as with an encoder that is only pretrained. `language` is as
    in `read_model`, and afterwards it is the bundle's `language` if it chose the weights.
    """
    headless = InputError(f"{name}: has no CTC head and vocabulary; fine-tune it with init={name}")

    def check(family: Family, described: Described) -> None:
        if not described.has_vocabulary:
            raise headless

    family, read = read_model(name, base, check, language)
    if read.tokenizer is None:
        raise headless
    bundle = Bundle(
        family, read.config, read.tokenizer, read.parameters, read.lm, read.adapter, read.longest_seconds
    )
    if language is not None and family.languages and bundle.language != language:
        raise _other_language(name, bundle.language, language)
    structure = bundle.structure()
    # A model with a head can lack only parameters that inference never reads.
    bundle.parameters.update(structure.initialize(0, read.absent))
    check_parameters(name, bundle.parameters, structure.shapes)
    return bundle


def _read_description(folder: Path) -> tuple[Family, Imported]:
    """Reads the settings, tokeniser and n-gram of a jaxspeech model folder, but not its weights."""
    path = folder / "config.json"
    check_version(path, description := read_json(path), FORMAT_VERSION)
    if "class" in description:
        raise InputError(f"{path}: is of your own {description['class']}; open it with jaxspeech.restore")
    with located(path):
        family = find_family(description.get("family"))
        if not isinstance(description.get("model"), dict):
            raise InputError("damaged: it has no model section")
        config = parse_settings(family.config, description["model"], "model.")
        longest = description.get("longest_seconds")
        if longest is not None and not (isinstance(longest, int | float) and longest > 0):
            raise InputError(f"longest_seconds is {longest!r}, but it should be a positive number")
    check_sizes(str(path), config)
    if family.pretrains(config):
        return family, Imported(family.for_fine_tuning(config), None, {}, longest_seconds=longest)
    tokenizer, lm = load_tokenizer(folder), StoredLm.load(folder)
    return family, Imported(config, tokenizer, {}, lm=lm, longest_seconds=longest)
