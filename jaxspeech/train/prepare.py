"""Everything before the first step. Bad input is found here, before anything is compiled."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.core.settings import dump_settings
from jaxspeech.data.corpus import describe_unknown, encode_examples, hold_out
from jaxspeech.data.loader import Example
from jaxspeech.data.manifest import Utterance, read_manifest
from jaxspeech.data.plan import BatchPlan
from jaxspeech.data.synthetic import synthesize_digits
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.train.config import SYNTHETIC_DIGITS, Config, DataConfig
from jaxspeech.train.folder import RunFolder
from jaxspeech.train.screening import BadRows, ShortRows
from jaxspeech.train.start import choose_tokenizer, find_start, fresh_parameters, inherited_parameters
from jaxspeech.train.trainer import Trainer
from jaxspeech.zoo import Bundle

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """`bundle` describes the model; the trainer holds its parameters."""

    config: Config
    folder: RunFolder
    bundle: Bundle
    structure: Structure[Model]
    trainer: Trainer
    examples: list[Example]
    valid: list[Utterance]
    plan: BatchPlan
    steps: int
    bad_rows: BadRows
    short_rows: ShortRows


def prepare(config: Config) -> Run:
    if config.data.train is None:
        raise InputError("no training data; add data.train=MANIFEST.jsonl")
    precision, folder = Precision.parse(config.precision), RunFolder(Path(config.output).expanduser())
    start = find_start(config)
    config = replace(
        config,
        precision=str(precision),
        model={"family": start.family.name, **dump_settings(start.model_config)},
    )
    folder.check_config(config)
    train, valid, bad_rows = _read_data(config.data, folder)
    folder.check_data(train)
    tokenizer = folder.saved_tokenizer() or choose_tokenizer(
        config.tokenizer, start, [row.text for row in train]
    )
    examples = _encode(train, tokenizer, config.data, bad_rows)
    bundle = Bundle(start.family, start.model_config, tokenizer, {})
    structure = bundle.structure(precision)
    samples = np.array(
        [round(example.utterance.seconds * structure.model.sample_rate) for example in examples], np.int32
    )
    short_rows = ShortRows(examples)
    short_rows.find(structure.model, samples)
    labels = np.array([len(example.labels) for example in examples])
    batch_samples = round(config.data.batch_seconds * structure.model.sample_rate)
    plan = BatchPlan(samples, labels, batch_samples, config.data.buckets, config.data.speeds, config.seed)
    steps = config.train.steps or sum(len(plan.epoch(epoch)) for epoch in range(config.train.epochs))
    if folder.resuming:
        parameters = structure.initialize(config.seed)
    elif start.pretrained:
        parameters = inherited_parameters(structure, start.pretrained, tokenizer, config)
    else:
        parameters = fresh_parameters(structure, train, config.seed)
    trainer = Trainer(structure, parameters, config, steps)
    folder.begin(config, tokenizer, train)
    return Run(config, folder, bundle, structure, trainer, examples, valid, plan, steps, bad_rows, short_rows)


def _read_data(data: DataConfig, folder: RunFolder) -> tuple[list[Utterance], list[Utterance], BadRows]:
    train_path, valid_path = Path(str(data.train)), None if data.valid is None else Path(data.valid)
    if data.train == SYNTHETIC_DIGITS:
        _log.info("training on synthetic speech: spoken digits from a formant synthesiser, not recordings")
        train_path, held_out = synthesize_digits(folder.path / "data")
        valid_path = valid_path or held_out
    train, bad_rows = _read_screened(train_path, data)
    if valid_path is not None:
        return train, _read_screened(valid_path, data)[0], bad_rows
    train, valid, description = hold_out(train, data.valid_share)
    _log.info(
        "no data.valid: %s",
        f"holding out {description} for validation" if valid else "training without validation",
    )
    return train, valid, bad_rows


def _read_screened(path: Path, data: DataConfig) -> tuple[list[Utterance], BadRows]:
    manifest = read_manifest(path.expanduser())
    for warning in manifest.warnings:
        _log.warning("%s", warning)
    bad_rows = BadRows(manifest, data.max_bad_share)
    bad_rows.add(manifest.problems)
    return manifest.utterances, bad_rows


def _encode(
    train: list[Utterance], tokenizer: Tokenizer, data: DataConfig, bad_rows: BadRows
) -> list[Example]:
    examples, problems = encode_examples(train, tokenizer, data.max_seconds)
    if problems and (unknown := describe_unknown(train, tokenizer)):
        if not examples or not bad_rows.tolerates(len(problems)):
            raise InputError(
                f"{unknown}; use tokenizer.kind=characters for a new vocabulary, "
                "or tokenizer.punctuation=remove"
            )
        _log.warning("%s", unknown)
    bad_rows.add(problems)
    if not examples:
        raise InputError(f"{train[0].manifest}: no usable training row is left")
    return examples
