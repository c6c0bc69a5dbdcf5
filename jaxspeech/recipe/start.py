"""The model that a run starts from: its settings, vocabulary and first parameters."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure, check_parameters
from jaxspeech.core.policy import path_matches
from jaxspeech.core.settings import dump_settings, parse_settings
from jaxspeech.data.audio import AudioError
from jaxspeech.data.loader import read_start
from jaxspeech.data.manifest import Utterance
from jaxspeech.models.family import Family, Imported
from jaxspeech.nn.lora import is_low_rank, merged
from jaxspeech.recipe.config import Config, TokenizerConfig
from jaxspeech.recipe.words import phone_tokenizer
from jaxspeech.text.normalizer import Normalizer, only_case
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer, Tokenizer
from jaxspeech.train import hosts
from jaxspeech.train.config_file import flattened, nested
from jaxspeech.zoo import FAMILIES, find_family, read_model

_log = logging.getLogger(__name__)

_COUNTED_UTTERANCES = 30_000
_MEASURED_UTTERANCES = 1000
_MEASURED_SECONDS = 8
_MEASURED_SECONDS_IN_ALL = 2500


@dataclass(frozen=True)
class Start:
    """`inherited` is the `model` section that `init` came with. Resumed, only LoRA has `pretrained`."""

    family: Family
    model_config: Any
    inherited: dict[str, Any]
    pretrained: Imported | None

    @property
    def model_section(self) -> dict[str, Any]:
        return model_section(self.family, self.model_config)


def model_section(family: Family, model_config: Any) -> dict[str, Any]:
    return {"family": family.name, **dump_settings(model_config)}


def model_settings(section: dict[str, Any]) -> tuple[Family, Any]:
    """The inverse of `model_section`."""
    family = find_family(section.get("family"))
    settings = {key: value for key, value in section.items() if key != "family"}
    return family, parse_settings(family.config, settings, "model.")


def find_start(config: Config, inherited: dict[str, Any] | None = None) -> Start:
    """The keys under `model` change the settings of `init`, unless those are given."""
    pretrained = None
    if config.init is not None and (inherited is None or config.lora.rank):
        family, pretrained = _read_init(config.init, config)
    if inherited is None and pretrained:
        if pretrained.lm and not config.lm.order:
            _log.warning(
                "the n-gram of %s is not carried over; set lm.order for one from this text", config.init
            )
        same_vocabulary = config.tokenizer.kind == "auto"
        inherited = model_section(
            family, pretrained.config if same_vocabulary else family.for_new_vocabulary(pretrained.config)
        )
    before = flattened(inherited or {})
    settings = nested(before | flattened(config.model))
    if (name := settings.get("family")) is None:
        raise InputError(f"set model.family to one of {', '.join(FAMILIES)}, or init to a model")
    if name != before.get("family", name):
        raise InputError(f"model.family is {name}, but init={config.init} is a {before['family']} model")
    family, model_config = model_settings(settings)
    start = Start(family, model_config, inherited or {}, pretrained)
    for key, value in flattened(start.model_section).items():
        if value != before.get(key, value) and not any(path_matches(key, free) for free in family.adjustable):
            raise InputError(
                f"model.{key} is {before[key]} in {config.init}, whose weights need it; it cannot be {value}"
            )
    return start


def _read_init(name: str, config: Config) -> tuple[Family, Imported]:
    family, read = read_model(name, config.base)
    if read.adapter and not config.lora.rank:
        _log.info("%s is an adapter: training starts from its base with it merged in", name)
        read = replace(read, parameters=merged(read.parameters, read.adapter.lora), adapter=None)
    return family, replace(read, tokenizer=None) if config.pretrains else read


def choose_tokenizer(
    config: TokenizerConfig, start: Start, texts: Sequence[str], lexicon: str | None = None
) -> Tokenizer:
    if start.family.pretrains(start.model_config):  # nothing is spelt, but the loader asks for one
        return CharacterTokenizer.build(["a"], Normalizer())
    chosen: dict[str, Any] = {
        key: value for key in ("form", "case", "punctuation") if (value := getattr(config, key)) != "auto"
    }
    if (
        config.kind == "auto"
        and not lexicon
        and start.pretrained
        and (inherited := start.pretrained.tokenizer)
    ):
        return inherited.with_normalizer(replace(inherited.normalizer, **chosen))
    # Text of one case is saved as a rule, so that references in the other case are scored fairly.
    normalizer = replace(Normalizer(case=only_case(texts)), **chosen)
    if lexicon:
        return phone_tokenizer(lexicon, config, normalizer)
    if config.kind == "sentencepiece":
        return SentencePieceTokenizer.build(texts, normalizer, config.size, config.algorithm)
    return (PieceTokenizer if config.kind == "chinese" else CharacterTokenizer).build(texts, normalizer)


def first_parameters(
    structure: Structure[Model],
    start: Start,
    tokenizer: Tokenizer,
    train: Sequence[Utterance],
    config: Config,
) -> Parameters:
    labels = (
        tokenizer.encode(row.text)
        for row in _evenly(train, _COUNTED_UTTERANCES)
        if not tokenizer.unknown(row.text)
    )
    estimated = structure.model.measure_labels(labels)
    if start.pretrained:
        parts = set(map(_part, estimated))
        _drop(start.pretrained.parameters, lambda name: _part(name) in parts or is_low_rank(name))
        start.pretrained.parameters.update(estimated)
        added = _change_parts(structure, start.family, start.pretrained.parameters)
        return _inherited_parameters(structure, start.pretrained, tokenizer, config, added)
    parameters = structure.initialize(config.seed) | estimated
    if not hosts.is_main():  # it shares what it measures
        return parameters
    return parameters | structure.model.measure(_sample(train, structure.model.sample_rate))


def _inherited_parameters(
    structure: Structure[Model],
    pretrained: Imported,
    tokenizer: Tokenizer,
    config: Config,
    added: Sequence[str],
) -> Parameters:
    parameters = pretrained.parameters
    if absent := [*pretrained.absent, *added]:
        _log.info("%s has no %s: starting from random values", config.init, ", ".join(absent))
    parameters.update(structure.initialize(config.seed, pretrained.absent))
    old = pretrained.tokenizer
    if old is not None and (old.tokens, old.blank) != (tokenizer.tokens, tokenizer.blank):
        sources = _matching_rows(old, tokenizer)
        by_token = [name for name in structure.model.token_parameters() if name in parameters]
        for name, fresh in structure.initialize(config.seed, by_token).items():
            if parameters[name].shape != (*fresh.shape[:-1], len(old)):
                raise InputError(
                    f"{config.init}: {name} is {parameters[name].shape}, "
                    "which does not fit the settings and vocabulary"
                )
            parameters[name] = np.where(sources >= 0, parameters[name][..., sources], fresh)
        new = [token for token, source in zip(tokenizer.tokens, sources, strict=True) if source < 0]
        listed = f": {' '.join(new[:20])}{' ...' * (len(new) > 20)}" if new else ""
        _log.info(
            "new vocabulary: %d tokens keep their output rows, %d get new ones%s",
            len(sources) - len(new),
            len(new),
            listed,
        )
    parameters |= structure.initialize(
        config.seed, [name for name in structure.shapes if _part(name) in added]
    )
    check_parameters(str(config.init), parameters, structure.shapes)
    return parameters


def _change_parts(structure: Structure[Model], family: Family, parameters: Parameters) -> list[str]:
    """Removes the parameters of optional parts that were switched off, and lists those switched on."""
    before, now = (
        set(map(_part, names)).intersection(family.optional_parts) for names in (parameters, structure.shapes)
    )
    if removed := before - now:
        _log.info("switched off, and so left out: %s", ", ".join(sorted(removed)))
    _drop(parameters, lambda name: _part(name) in removed)
    return sorted(now - before)


def _drop(parameters: Parameters, unwanted: Callable[[str], bool]) -> None:
    for name in list(filter(unwanted, parameters)):
        del parameters[name]


def _part(name: str) -> str:
    return name.partition(".")[0]


def _matching_rows(old: Tokenizer, new: Tokenizer) -> np.ndarray:
    """For each new token the old one with the same string, or failing that in the other case, or -1."""
    exact = {token: row for row, token in enumerate(old.tokens) if row != old.blank}
    rows = np.array([exact.get(token, exact.get(token.swapcase(), -1)) for token in new.tokens])
    rows[new.blank] = old.blank
    return rows


def _evenly(utterances: Sequence[Utterance], most: int) -> Sequence[Utterance]:
    return utterances[:: max(-(-len(utterances) // most), 1)]


def _sample(utterances: Sequence[Utterance], sample_rate: int) -> Iterator[Padded]:
    """The start of evenly spaced utterances, all in one shape."""
    width = _MEASURED_SECONDS * sample_rate
    chosen, problems = _evenly(utterances, _MEASURED_UTTERANCES), []
    seconds = sum(min(utterance.seconds, _MEASURED_SECONDS) for utterance in chosen)
    chosen = chosen[:: int(seconds / _MEASURED_SECONDS_IN_ALL) + 1]
    for utterance in chosen:
        try:
            yield Padded.from_rows([read_start(utterance.clip, sample_rate, width)], width)
        except AudioError as error:  # the loader names and counts an unreadable clip
            problems.append(f"{utterance.where}: {error}")
    if len(problems) > len(chosen) / 2:
        raise InputError(
            f"{problems[0]} ({len(problems)} of the {len(chosen)} clips on which the features' "
            "statistics are measured cannot be read)"
        )
