"""Everything before the first step. Bad input is found here, before the step is compiled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import user_path
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.data.loader import Example
from jaxspeech.data.plan import BatchPlan
from jaxspeech.train.config import Config
from jaxspeech.train.dataset import Dataset, read_dataset
from jaxspeech.train.folder import RunFolder
from jaxspeech.train.screening import ShortRows
from jaxspeech.train.start import choose_tokenizer, find_start, fresh_parameters, inherited_parameters
from jaxspeech.train.trainer import Trainer
from jaxspeech.zoo import Bundle


@dataclass(frozen=True)
class Run:
    """`bundle` describes the model; the trainer holds its parameters."""

    config: Config
    folder: RunFolder
    bundle: Bundle
    structure: Structure[Model]
    trainer: Trainer
    dataset: Dataset
    examples: list[Example]
    short_rows: ShortRows
    plan: BatchPlan
    steps: int


def prepare(config: Config) -> Run:
    if config.data.train is None:
        raise InputError("no training data; add data.train=MANIFEST.jsonl")
    folder = RunFolder(user_path(config.output))
    # On other hardware `auto` could mean another precision, and so another run.
    saved = folder.saved_config() if config.precision == "auto" else None
    precision = Precision.parse((saved or config).precision)
    dataset = read_dataset(config.data, folder.path)
    start = find_start(config, folder.inherited_settings())
    config = replace(config, precision=str(precision), model=start.model_section)
    folder.check_config(config)
    folder.check_data(dataset.train)

    texts = [utterance.text for utterance in dataset.train]
    tokenizer = folder.saved_tokenizer() or choose_tokenizer(config.tokenizer, start, texts)
    examples = dataset.encode(tokenizer, config.data.max_seconds)
    bundle = Bundle(start.family, start.model_config, tokenizer, {})
    structure = bundle.structure(precision)
    plan, short_rows = _plan(config, examples, structure.model)
    steps = config.train.steps or sum(len(plan.epoch(epoch)) for epoch in range(config.train.epochs))
    if steps < folder.saved_steps:
        raise InputError(f"{folder.path}: is at step {folder.saved_steps}, past the {steps} steps asked for")

    parameters: dict[str, Any]
    if folder.resuming:
        parameters = {name: np.zeros(shape, np.float32) for name, shape in structure.shapes.items()}
    elif start.pretrained:
        parameters = inherited_parameters(structure, start.pretrained, tokenizer, config)
    else:
        parameters = fresh_parameters(structure, dataset.train, config.seed)
    trainer = Trainer(structure, parameters, config, steps)
    folder.begin(config, start.inherited, tokenizer, dataset.train)
    return Run(config, folder, bundle, structure, trainer, dataset, examples, short_rows, plan, steps)


def _plan(config: Config, examples: list[Example], model: Model) -> tuple[BatchPlan, ShortRows]:
    data, rate = config.data, model.sample_rate
    samples = np.array([round(example.utterance.seconds * rate) for example in examples], np.int32)
    labels = np.array([len(example.labels) for example in examples])
    short_rows = ShortRows(examples)
    short_rows.find(model, samples)
    batch_samples = round(data.batch_seconds * rate)
    return BatchPlan(samples, labels, batch_samples, data.buckets, data.speeds, config.seed), short_rows
