"""Reads and writes LoRA adapters as folders of the peft library."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.lora import Lora
from jaxspeech.io.files import write_json
from jaxspeech.io.limits import HIGHEST_RANK
from jaxspeech.io.names import HubId, hub_id
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.adapter import Adapter, fingerprint
from jaxspeech.io.weights.mapping import Tensors
from jaxspeech.io.weights.tensors import holds_weights, read_tensors, write_tensors
from jaxspeech.models.family import Family, Imported, Languages
from jaxspeech.nn.lora import DOWN, UP
from jaxspeech.text.byte_pairs import BytePairTokenizer
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.text.transformers_languages import target_language, vocabulary_languages
from jaxspeech.text.transformers_vocabulary import save_for_transformers, tokenizer_from_transformers

_log = logging.getLogger(__name__)

_SETTINGS, _WEIGHTS, _PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."
# This maps the ending of a jaxspeech parameter's name to peft's. peft stores each matrix transposed.
_ENDINGS = {
    DOWN: ".lora_A.weight",
    UP: ".lora_B.weight",
    ".kernel": ".weight",
    ".scale": ".weight",
    ".bias": ".bias",
}
# These variants of LoRA are refused: each changes the base model or what the stored matrices mean.
_VARIANTS = ("use_dora", "use_qalora", "lora_bias", "layer_replication", "alora_invocation_tokens")
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")


def holds_adapter(folder: Path) -> bool:
    """Tells whether `folder` holds a peft adapter, and does not also hold a full model's weights."""
    return (folder / _SETTINGS).is_file() and not holds_weights(folder)


def base_name(folder: Path, instead: str | None) -> str:
    """Returns the name of the base model for the peft adapter in `folder`, after validating its config.

    The name is `instead` if that is given, and otherwise the one in the adapter's config.
    """
    settings = _read_settings(folder / _SETTINGS)
    name, revision = instead or settings.get("base_model_name_or_path"), settings.get("revision")
    if not isinstance(name, str) or not name:
        raise InputError(f"{folder / _SETTINGS}: names no base model; give --base")
    on_hub = not instead and (model := hub_id(name)) and not model.revision and not Path(name).is_dir()
    return f"{name}@{revision}" if on_hub and revision else name


def import_adapter(folder: Path, family: Family, base: Imported, name: str) -> Imported:
    """Loads the peft adapter in `folder` onto the model `base`. `name` names that model in errors.

    peft stores no hash of the base model, so a wrong one is noticed only if its shapes differ.
    """
    settings, names = _read_settings(folder / _SETTINGS), _module_names(family, base.config)
    path = folder / _WEIGHTS if (folder / _WEIGHTS).exists() else folder / "adapter_model.bin"
    stored = read_tensors(path)
    tensors = {key.removeprefix(_PREFIX): np.asarray(value, np.float32) for key, value in stored.items()}
    try:
        low_rank, lora = _take_low_rank(tensors, names, base.parameters, settings)
        full = _take_full(tensors, names, base.parameters)
    except (ArithmeticError, KeyError, TypeError, ValueError, re.error) as error:
        raise InputError(f"{path}: does not fit {name} or {_SETTINGS}: {first_line(error)}") from error
    if tensors or not low_rank:
        extra = next(iter(tensors), "no adapter")
        raise InputError(f"{path}: holds {extra}, which no linear layer or norm takes")
    tokenizer = _tokenizer(folder, base.tokenizer, family.languages_of(base.config))
    kept = {key: value for key, value in base.parameters.items() if not key.startswith("pretraining.")}
    used = {key: value for key, value in kept.items() if key not in full}
    absent = tuple(key for key in base.absent if key not in full)
    lora = replace(lora, full=(*sorted(full), *absent))
    adapter = Adapter(lora, name, fingerprint(used), frozenset({*low_rank, *full, *absent}))
    parameters = used | full | low_rank
    return replace(base, tokenizer=tokenizer, parameters=parameters, absent=absent, adapter=adapter)


def _tokenizer(folder: Path, of_base: Tokenizer | None, languages: Languages) -> Tokenizer | None:
    """Returns the tokeniser in an adapter's folder, or else that of its base, which has `languages`."""
    # A byte-level vocabulary spells everything, so an adapter never brings its own.
    if isinstance(of_base, BytePairTokenizer):
        return of_base
    if (language := languages.own) and (saved := target_language(folder)) not in (None, *languages):
        _log.warning(
            "%s: was saved for the language %s, but is put on the adapter for %s", folder, saved, language
        )
    listed = language if language and language in vocabulary_languages(folder) else None
    tokenizer = tokenizer_from_transformers(folder, listed) or of_base
    if tokenizer and of_base and tokenizer.tokens[: len(of_base)] == of_base.tokens:
        return replace(tokenizer, blank=of_base.blank)  # Only the base has a config, which names the blank.
    return tokenizer


def export_adapter(
    folder: Path,
    family: Family,
    adapter: Adapter,
    parameters: Mapping[str, Any],
    tokenizer: Tokenizer,
    config: Any,
) -> None:
    names, lora = _module_names(family, config), adapter.lora
    tensors: Tensors = {}
    for name in sorted(adapter.held - {"mask_vector"}):  # Only training uses the mask vector.
        if not (places := list(_peft_tensors(name, names, parameters[name]))):
            raise InputError(f"peft has no place for {name}, which this adapter holds; use jaxspeech merge")
        tensors |= {place: np.ascontiguousarray(np.asarray(value).T) for place, value in places}
    targets = {key.removesuffix(_ENDINGS[UP]) for key in tensors if key.endswith(_ENDINGS[UP])}
    whole = {key.rpartition(".")[0] for key in tensors if ".lora_" not in key}
    if both := sorted(targets & whole):
        raise InputError(f"peft cannot both adapt {both[0]} and train its bias; use jaxspeech merge")
    for name in parameters.keys() - adapter.held:  # peft saves a module whole or not at all.
        for place, value in _peft_tensors(name, names, parameters[name]):
            if place.rpartition(".")[0] in whole:
                tensors[place] = np.ascontiguousarray(np.asarray(value).T)
    if any(re.fullmatch(r"wavlm\..*\.attention\.\w+_proj", target) for target in targets):
        _log.warning(
            "transformers' WavLM skips adapters on its attention's projections; "
            "call merge_and_unload() on the PeftModel before using it"
        )
    base = hub_id(adapter.base) or HubId(adapter.base)
    settings = {
        "peft_type": "LORA",
        "base_model_name_or_path": base.repository,
        "revision": base.revision,
        "r": lora.rank,
        "lora_alpha": lora.scale * lora.rank,
        "lora_dropout": lora.dropout,
        "target_modules": sorted(targets),
        "modules_to_save": sorted(whole) or None,
    }
    if not isinstance(tokenizer, BytePairTokenizer):
        # peft has no setting for the base's language, so the tokeniser's files keep it.
        save_for_transformers(tokenizer, folder, family.languages_of(config).base)
    write_json(folder / _SETTINGS, settings)
    prefixed = {_PREFIX + key: value for key, value in tensors.items()}
    write_tensors(folder / _WEIGHTS, prefixed, {"format": "pt"})


def _module_names(family: Family, config: Any) -> Mapping[str, str]:
    if family.peft_names is None:
        raise InputError(
            f"peft's adapters are read and written for wav2vec2 and Whisper only, not for {family.name}"
        )
    return family.peft_names(config) if callable(family.peft_names) else family.peft_names


def _peft_tensors(name: str, names: Mapping[str, str], value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the `(peft tensor name, array)` pairs for the jaxspeech parameter `name`, which holds `value`.

    A parameter stacked over layers gives one pair for each layer. `names` maps module names to peft's.
    """
    for ours, theirs in _ENDINGS.items():
        if name.endswith(ours) and (module := names.get(name.removesuffix(ours))):
            layers = value if "{}" in module else [value]
            yield from ((module.format(layer) + theirs, part) for layer, part in enumerate(layers))


def _read_settings(path: Path) -> dict[str, Any]:
    settings = read_json(path)
    if settings.get("peft_type") != "LORA":
        raise InputError(f"{path}: peft_type is {settings.get('peft_type')!r}; only LORA is supported")
    unsupported = [key for key in _VARIANTS if settings.get(key)]
    if settings.get("init_lora_weights", True) not in _PLAIN_INITS:
        unsupported.append("init_lora_weights")
    if unsupported:
        raise InputError(f"{path}: {unsupported[0]} = {settings[unsupported[0]]!r} is not supported")
    return settings


def _take_low_rank(
    tensors: Tensors, names: Mapping[str, str], base: Mapping[str, Any], settings: dict[str, Any]
) -> tuple[dict[str, Any], Lora]:
    """Pops peft's LoRA matrices from `tensors`, and returns them as jaxspeech parameters with their settings.

    peft allows a rank and a scale for each module, but jaxspeech has one of each for the model. So smaller
    ranks and unadapted layers are padded with zeros, and differences in scale are folded into the up
    matrices.
    """
    rank = max((len(value) for key, value in tensors.items() if key.endswith(_ENDINGS[DOWN])), default=1)
    if rank > HIGHEST_RANK:
        raise ValueError(f"its rank {rank} is over the limit of {HIGHEST_RANK:,}")
    lora = Lora(rank, rank * _scale(settings, "", rank))
    found: dict[str, Any] = {}
    for ours, theirs in names.items():
        kernel = base.get(f"{ours}.kernel", np.zeros((0, 0)))
        *layers, inputs, outputs = kernel.shape
        down = np.zeros((math.prod(layers), inputs, rank), np.float32)
        up = np.zeros((math.prod(layers), rank, outputs), np.float32)
        for layer, module in enumerate(map(theirs.format, range(len(down)))):
            if (first := tensors.pop(module + _ENDINGS[DOWN], None)) is not None:
                share = _scale(settings, module, len(first)) / lora.scale
                second = tensors.pop(module + _ENDINGS[UP])
                if (first.shape, second.shape) != ((len(first), inputs), (outputs, len(first))):
                    raise ValueError(f"{module} has {inputs} inputs and {outputs} outputs there")
                down[layer, :, : len(first)], up[layer, : len(first)] = first.T, share * second.T
                found |= {ours + DOWN: down if layers else down[0], ours + UP: up if layers else up[0]}
    return found, replace(lora, targets=tuple(key.removesuffix(UP) for key in found if key.endswith(UP)))


def _scale(settings: dict[str, Any], module: str, rank: int) -> float:
    patterns = settings.get("alpha_pattern") or {}
    own = (alpha for pattern, alpha in dict(patterns).items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = float(next(own, settings["lora_alpha"]))
    if not 0 < alpha < math.inf:
        raise ValueError(f"lora_alpha is {alpha}")
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _take_full(tensors: Tensors, names: Mapping[str, str], base: Mapping[str, Any]) -> dict[str, Any]:
    """Pops from `tensors` the weights that were trained in full rather than by LoRA, such as a new head.

    Returns them under jaxspeech's parameter names.
    """
    for key in [key for key in tensors if ".base_layer." in key]:
        tensors[key.replace(".base_layer.", ".")] = tensors.pop(key)
    found = {}
    for name, value in ({"head.kernel": None, "head.bias": None} | dict(base)).items():
        places = list(_peft_tensors(name, names, value))
        if any(place in tensors for place, _ in places):
            parts = [tensors.pop(place).T if place in tensors else part for place, part in places]
            found[name] = np.stack(parts) if "{}" in names[name.rpartition(".")[0]] else parts[0]
    return found
