"""A new run's initial parameters: taken from a pretrained model, estimated from the data, or random."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure, check_parameters, part_of
from jaxspeech.data.audio import AudioError, read_start
from jaxspeech.data.utterance import Utterance
from jaxspeech.models.family import Imported
from jaxspeech.nn.lora import is_low_rank
from jaxspeech.text.extension import spelt_in
from jaxspeech.text.quoting import shown_some
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.training import hosts
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.output_rows import RowPlan, helpful_rows, rows_that_sound_alike, same_rows
from jaxspeech.training.speech.start import Start

_log = logging.getLogger(__name__)

_COUNTED_UTTERANCES = 30_000
_UTTERANCES_FOR_ROWS = 5000
_MOST_LISTED = 20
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
    rows_by_text: bool = True,
) -> Parameters:
    """Returns the parameters with which a run starts.

    Without `rows_by_text`, every token of a new vocabulary that the old one has keeps its output row, and no
    other gets one. Older releases did that, and their LoRA runs rebuild frozen rows when they resume.
    """
    estimated = structure.model.measure_labels(_labels(tokenizer, _evenly(train, _COUNTED_UTTERANCES)))
    if start.pretrained:
        inherited, replaced = start.pretrained.parameters, set(map(part_of, estimated))
        before = (set(map(part_of, inherited)) | replaced).intersection(start.family.optional_parts)
        now = set(map(part_of, structure.shapes)).intersection(start.family.optional_parts)
        if switched_off := before - now:
            _log.info("switched off, and so left out: %s", ", ".join(sorted(switched_off)))
        for name in list(inherited):
            if is_low_rank(name) or part_of(name) in replaced | switched_off:
                del inherited[name]
        inherited.update(estimated)
        inherited.update(structure.initialize(config.seed, start.pretrained.absent))
        # A resumed run keeps the blank that it started with, and its frozen rows must not move for that.
        if (old := start.pretrained.tokenizer) is not None and old.tokens != tokenizer.tokens:
            labels = _labels(tokenizer, _evenly(train, _UTTERANCES_FOR_ROWS)) if rows_by_text else None
            inherited.update(_token_parameters(structure, inherited, old, tokenizer, config, labels))
        return _inherited_parameters(structure, start.pretrained, config, sorted(now - before))
    parameters = structure.initialize(config.seed) | estimated
    if not hosts.is_main():  # the main host measures the feature statistics, and shares them later
        return parameters
    return parameters | structure.model.measure(_sample(train, structure.model.sample_rate))


def _inherited_parameters(
    structure: Structure[Model], pretrained: Imported, config: Config, added: Sequence[str]
) -> Parameters:
    parameters = pretrained.parameters
    switched_on = [name for name in structure.shapes if part_of(name) in added]
    parameters |= structure.initialize(config.seed, switched_on)
    check_parameters(str(config.init), parameters, structure.shapes)
    message = f"loaded the weights of {config.init}"
    if added:
        message += f"; it has no {', '.join(added)}: starting from random values only there"
    if pretrained.absent:
        message += f"; {', '.join(pretrained.absent)}, which only training uses, is added"
    _log.info("%s", message)
    return parameters


def _token_parameters(
    structure: Structure[Model],
    trained: dict[str, Any],
    old: Tokenizer,
    new: Tokenizer,
    config: Config,
    labels: Iterable[list[int]] | None,
) -> dict[str, Any]:
    """Returns the heads and embeddings for the vocabulary `new`, made from those trained for `old`."""
    extends = bool(config.tokenizer.add_tokens)
    plan = same_rows(old, new, not extends) if extends or labels is None else helpful_rows(old, new, labels)
    added = list(compress(new.tokens, plan.sources < 0)) if extends else []
    spellings = list(spelt_in(old, added)) if added else []
    if labels is not None:
        alike = rows_that_sound_alike(old, added)
        spellings = [ids if row < 0 else [row] for row, ids in zip(alike, spellings, strict=True)]
    by_token = [name for name in structure.model.token_parameters() if name in trained]
    resized = {}
    for name, fresh in structure.initialize(config.seed, by_token).items():
        if trained[name].shape != (*fresh.shape[:-1], len(old)):
            raise InputError(
                f"{config.init}: {name} is {trained[name].shape}, "
                "which does not fit the settings and vocabulary"
            )
        rows = np.where(plan.sources >= 0, trained[name][..., plan.sources], fresh)
        if spellings:
            rows[..., plan.sources < 0] = _added_rows(trained[name], old, spellings)
        resized[name] = rows + plan.offsets if rows.ndim == 1 else rows
    _log.info("new vocabulary: %s", _describe(plan, new))
    return resized


def _describe(plan: RowPlan, tokenizer: Tokenizer) -> str:
    fresh = plan.sources < 0
    parts = [f"{np.sum(~fresh & ~plan.borrowed)} tokens keep their output rows"]
    if plan.borrowed.any():
        parts.append(f"{plan.borrowed.sum()} start from those of letters that sound alike")
    text = ", ".join([*parts, f"{fresh.sum()} get new ones"])
    if fresh.any():
        text += f": {shown_some(list(compress(tokenizer.tokens, fresh)), _MOST_LISTED)}"
    if plan.withheld.any():
        text += f"; {plan.withheld.sum()} of these had rows, but the text is in another script"
    return text


def _labels(tokenizer: Tokenizer, rows: Iterable[Utterance]) -> Iterator[list[int]]:
    return (tokenizer.encode(row.text) for row in rows if not tokenizer.unknown(row.text))


def _added_rows(trained: np.ndarray, old: Tokenizer, spellings: Sequence[list[int]]) -> np.ndarray:
    """Returns for each added token the mean row of the old ids that spell it, where -1 is the average token.

    A mean of logits is never above their maximum, so with a lower bias no added token is the likeliest.
    """
    trained = np.asarray(trained, np.float32)
    written = [token for token in range(len(old)) if old.spelling(token)]
    trained = np.concatenate([trained, trained[..., written].mean(-1, keepdims=True)], -1)
    rows = np.stack([trained[..., ids].mean(-1) for ids in spellings], -1)
    return rows - _ADDED_HANDICAP if rows.ndim == 1 else rows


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
