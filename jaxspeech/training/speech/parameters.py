"""A new run's initial parameters: taken from a pretrained model, estimated from the data, or random."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure, check_parameters
from jaxspeech.data.audio import AudioError, read_start
from jaxspeech.data.utterance import Utterance
from jaxspeech.models.family import Imported
from jaxspeech.nn.lora import is_low_rank
from jaxspeech.text.extension import spelt_in
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.training import hosts
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.start import Start

_log = logging.getLogger(__name__)

_COUNTED_UTTERANCES = 30_000
_MEASURED_UTTERANCES = 1000
_MEASURED_SECONDS = 8
_MEASURED_SECONDS_IN_ALL = 2500
# How far an added token's bias starts below that of the tokens that spell it.
_ADDED_HANDICAP = 4.0


def first_parameters(
    structure: Structure[Model],
    start: Start,
    tokenizer: Tokenizer,
    train: Sequence[Utterance],
    config: Config,
) -> Parameters:
    rows = _evenly(train, _COUNTED_UTTERANCES)
    labels = (tokenizer.encode(row.text) for row in rows if not tokenizer.unknown(row.text))
    estimated = structure.model.measure_labels(labels)
    if start.pretrained:
        inherited, replaced = start.pretrained.parameters, set(map(_part, estimated))
        before = (set(map(_part, inherited)) | replaced).intersection(start.family.optional_parts)
        now = set(map(_part, structure.shapes)).intersection(start.family.optional_parts)
        if switched_off := before - now:
            _log.info("switched off, and so left out: %s", ", ".join(sorted(switched_off)))
        for name in list(inherited):
            if is_low_rank(name) or _part(name) in replaced | switched_off:
                del inherited[name]
        inherited.update(estimated)
        return _inherited_parameters(structure, start.pretrained, tokenizer, config, sorted(now - before))
    parameters = structure.initialize(config.seed) | estimated
    if not hosts.is_main():  # the main host measures the feature statistics, and shares them later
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
    parameters.update(structure.initialize(config.seed, pretrained.absent))
    old = pretrained.tokenizer
    # A resumed run keeps the blank that it started with, and its frozen rows must not move for that.
    if old is not None and old.tokens != tokenizer.tokens:
        extends = bool(config.tokenizer.add_tokens)
        sources = _matching_rows(old, tokenizer, loosely=not extends)
        new = [token for token, source in zip(tokenizer.tokens, sources, strict=True) if source < 0]
        spellings = list(spelt_in(old, new)) if extends else []
        by_token = [name for name in structure.model.token_parameters() if name in parameters]
        for name, fresh in structure.initialize(config.seed, by_token).items():
            if parameters[name].shape != (*fresh.shape[:-1], len(old)):
                raise InputError(
                    f"{config.init}: {name} is {parameters[name].shape}, "
                    "which does not fit the settings and vocabulary"
                )
            rows = np.where(sources >= 0, parameters[name][..., sources], fresh)
            if spellings:
                rows[..., sources < 0] = _added_rows(parameters[name], old, spellings)
            parameters[name] = rows
        shown = new if len(new) <= 20 else [*new[:20], "..."]
        listed = f": {' '.join(shown)}" if new else ""
        kept = len(sources) - len(new)
        _log.info(f"new vocabulary: {kept} tokens keep their output rows, {len(new)} get new ones{listed}")
    switched_on = [name for name in structure.shapes if _part(name) in added]
    parameters |= structure.initialize(config.seed, switched_on)
    check_parameters(str(config.init), parameters, structure.shapes)
    message = f"loaded the weights of {config.init}"
    if added:
        message += f"; it has no {', '.join(added)}: starting from random values only there"
    if pretrained.absent:
        message += f"; {', '.join(pretrained.absent)}, which only training uses, is added"
    _log.info("%s", message)
    return parameters


def _part(name: str) -> str:
    return name.partition(".")[0]


def _added_rows(trained: np.ndarray, old: Tokenizer, spellings: Sequence[list[int]]) -> np.ndarray:
    """Returns for each added token the mean row of the old ids that spell it, where -1 is the average token.

    A mean of logits is never above their maximum, so with a lower bias no added token is the likeliest.
    """
    trained = np.asarray(trained, np.float32)
    written = [token for token in range(len(old)) if old.spelling(token)]
    trained = np.concatenate([trained, trained[..., written].mean(-1, keepdims=True)], -1)
    rows = np.stack([trained[..., ids].mean(-1) for ids in spellings], -1)
    return rows - _ADDED_HANDICAP if rows.ndim == 1 else rows


def _matching_rows(old: Tokenizer, new: Tokenizer, loosely: bool = True) -> np.ndarray:
    """Returns, for each token of `new`, its index in `old`, or -1 if `old` lacks it.

    If `loosely`, a token with no exact match is looked up in normalised form, and then in the opposite case.
    """
    exact = {token: row for row, token in enumerate(old.tokens) if row != old.blank}
    forms = (
        (token, old.normalizer(token), token.swapcase()) if loosely else (token,) for token in new.tokens
    )
    rows = np.array([next((exact[form] for form in each if form in exact), -1) for each in forms])
    rows[new.blank] = old.blank
    return rows


def _evenly(utterances: Sequence[Utterance], most: int) -> Sequence[Utterance]:
    return utterances[:: max(-(-len(utterances) // most), 1)]


def _sample(utterances: Sequence[Utterance], sample_rate: int) -> Iterator[Padded]:
    """Yields the first seconds of evenly spaced utterances, padded to one length, for feature statistics."""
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
