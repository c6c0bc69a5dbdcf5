"""Works out the model that a run starts from: its architecture, its settings and any pretrained weights."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.core.policy import path_matches
from jaxspeech.io.config_file import flattened, nested
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.models.family import Family, Imported
from jaxspeech.models.size_limits import check_sizes, costliest_size, sized_model
from jaxspeech.models.zoo import FAMILIES, find_family, read_model
from jaxspeech.training.lora import merge_unless_lora
from jaxspeech.training.model_size import check_trainable
from jaxspeech.training.speech.config import Config

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The model that a run starts from: its architecture (`family`), settings and any pretrained weights.

    `inherited` is the `model` config section of the pretrained model, before the run's own overrides.
    `pretrained` is None when training from scratch, and when resuming a run that does not use LoRA.
    """

    family: Family
    model_config: Any
    inherited: dict[str, Any]
    pretrained: Imported | None


def model_section(family: Family, model_config: Any) -> dict[str, Any]:
    return {"family": family.name, **dump_settings(model_config)}


def model_settings(section: dict[str, Any]) -> tuple[Family, Any]:
    """Parses a config's `model` section, and returns the architecture that it names and its settings."""
    family = find_family(section.get("family"))
    settings = {key: value for key, value in section.items() if key != "family"}
    return family, parse_settings(family.config, settings, "model.")


def find_start(config: Config, inherited: dict[str, Any] | None = None) -> Start:
    """Returns the model that a run starts from: `config.init`, if set, with `config.model` applied on top.

    When resuming, pass as `inherited` the pretrained model's settings as the run saved them. They are used in
    place of those that `config.init` has now.
    """
    resuming = inherited is not None

    def settled(family: Family, found: Any) -> Start:
        same_vocabulary = config.tokenizer.kind == "auto"
        section = model_section(family, found if same_vocabulary else family.for_new_vocabulary(found))
        return _overridden(config, section if inherited is None else inherited, resuming)

    if config.init is None or (resuming and not config.lora.rank):
        return _overridden(config, inherited or {}, resuming)
    language = _language_to_read((inherited or {}) | config.model)
    family, read = read_model(
        config.init, config.base, lambda family, shown: settled(family, shown.config), language
    )
    start = settled(family, read.config)
    before, now = (family.languages_of(each).base for each in (read.config, start.model_config))
    if read.adapter and config.lora.rank and now != before:  # The new adapter would name other base weights.
        raise InputError(
            f"init={config.init} is an adapter on its base's weights for {before or 'the default language'}; "
            "to train it further, keep model.language and model.base_language as they are"
        )
    if read.lm and not config.lm.order and not resuming:
        _log.warning(f"the n-gram of {config.init} is not carried over; set lm.order to build a new one")
    parameters, adapter = merge_unless_lora(read.parameters, read.adapter, config)
    tokenizer = None if config.pretrains else read.tokenizer
    pretrained = replace(read, tokenizer=tokenizer, parameters=parameters, adapter=adapter)
    return replace(start, pretrained=pretrained)


def _language_to_read(section: dict[str, Any]) -> str | None:
    """Returns the language whose weights a `model` section asks for, before that section can be parsed."""
    language = section.get("base_language") or section.get("language")
    return language if isinstance(language, str) else None


def check_fits(family: Family, model_config: Any, tokens: int, config: Config) -> None:
    """Raises if the model is too large to train in the available memory.

    `tokens` is the vocabulary size, or 0 if the vocabulary has not been built yet.
    """
    model = sized_model(family, model_config, tokens)
    check_trainable(model, config, lambda: costliest_size(family, model_config, tokens))


def _overridden(config: Config, inherited: dict[str, Any], resuming: bool) -> Start:
    """Returns the starting model, with `config.model` applied over the pretrained settings `inherited`.

    Raises if a changed setting would not suit the pretrained weights, or if the model is too large.
    """
    before = flattened(inherited)
    settings = nested(before | flattened(config.model))
    if (name := settings.get("family")) is None:
        raise InputError(f"set model.family to one of {', '.join(FAMILIES)}, or init to a model")
    if name != before.get("family", name):
        raise InputError(f"model.family is {name}, but init={config.init} is a {before['family']} model")
    family, model_config = model_settings(settings)
    for key, value in flattened(model_section(family, model_config)).items():
        if value != before.get(key, value) and not any(path_matches(key, free) for free in family.adjustable):
            raise InputError(
                f"model.{key} is {before[key]} in {config.init}, whose weights need it; it cannot be {value}"
            )
    with suppress(OverflowError):  # Only a size far past its limit overflows.
        check_fits(family, model_config, 0, config)
    if not resuming:  # Past these limits, the model that the run saves would not open.
        check_sizes("the config", model_config)
    return Start(family, model_config, inherited, None)
