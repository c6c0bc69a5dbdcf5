"""Everything before the first step. Bad input is found here, before the step is compiled."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import exists, user_path
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.examples import Examples
from jaxspeech.data.manifest import DURATION_SLACK_SECONDS
from jaxspeech.data.plan import BatchPlan, BatchSize
from jaxspeech.models.ctc import CtcModel
from jaxspeech.train import hosts
from jaxspeech.train.config import Config
from jaxspeech.train.dataset import Dataset, read_dataset, write_synthetic
from jaxspeech.train.extras import Extras
from jaxspeech.train.folder import RunFolder, Saved, all_keys
from jaxspeech.train.lock import held
from jaxspeech.train.screening import ShortRows
from jaxspeech.train.start import choose_tokenizer, find_start, first_parameters
from jaxspeech.train.trainer import Trainer
from jaxspeech.train.words import report_missing_words, word_model
from jaxspeech.zoo import Bundle

# Each host may keep its own copy of the files, wherever it likes.
_OWN_KEYS = ("output", "init", "data.train", "data.valid", "data.lexicon", "data.workers", "train.memory_gb")


@dataclass(frozen=True)
class Run:
    """`bundle` describes the model; the trainer holds its parameters."""

    config: Config
    folder: RunFolder
    check_hold: Callable[[], None]
    bundle: Bundle
    structure: Structure[Model]
    trainer: Trainer
    dataset: Dataset
    examples: Examples
    short_rows: ShortRows
    plan: BatchPlan
    steps: int
    extras: Extras


@contextmanager
def prepared(config: Config) -> Iterator[Run]:
    """Holds the run folder while it lasts."""
    with ExitStack() as stack:
        with hosts.together():
            if config.data.train is None:
                raise InputError("no training data; add data.train=MANIFEST.jsonl")
            path = user_path(config.output)
            check_hold = _hold(path, config, stack) if hosts.is_main() else lambda: None
        with _without_collection():
            run = _prepare(config, path, check_hold)
        yield run


def _hold(path: Path, config: Config, stack: ExitStack) -> Callable[[], None]:
    RunFolder(path)  # refuses a folder that is not ours before anything is written there
    check_hold = stack.enter_context(held(path))
    write_synthetic(config.data, path)
    return check_hold


def _prepare(config: Config, path: Path, check_hold: Callable[[], None]) -> Run:
    with hosts.together():
        folder = RunFolder(path)
        config = _as_when_saved(config, folder.saved.config) if folder.resuming else config
        precision = Precision.parse(config.precision)
        dataset = read_dataset(config.data, path)
        start = find_start(config, folder.saved.inherited if folder.resuming else None)
        data = replace(config.data.with_size(), durations=dataset.durations)
        config = replace(config, precision=str(precision), model=start.model_section, data=data)
        saved = Saved(config, fingerprint(dataset.train), start.inherited)
        folder.check_same_run(config, str(saved.data))

        texts = [utterance.text for utterance in dataset.train]
        tokenizer = (
            folder.saved_tokenizer()
            if folder.resuming
            else choose_tokenizer(config.tokenizer, start, texts, data.lexicon)
        )
        folder.check_same_lexicon(config, tokenizer)
        report_missing_words(dataset.train, tokenizer)
        examples = dataset.encode(tokenizer, data.max_seconds)
        lm = folder.saved_lm() if folder.resuming else word_model(config.lm, texts, tokenizer)
        bundle = Bundle(start.family, start.model_config, tokenizer, {}, lm)
        structure = bundle.structure(precision, config.train.rematerialize)
        if lm and not isinstance(structure.model, CtcModel):
            raise InputError(f"lm.order needs a CTC or LF-MMI model, not a {start.family.name} one")
        extras = Extras(structure.model.needs, examples, tokenizer, config.seed)
        plan, short_rows = _plan(config, examples, structure.model)
        steps = config.train.steps or sum(map(plan.batches_in, range(config.train.epochs)))
        if steps < (done := max(folder.saved_steps, default=0)):
            raise InputError(f"{path}: is at step {done}, past the {steps} steps asked for")
        parameters: dict[str, Any]
        if folder.resuming:
            parameters = {name: np.zeros(shape, np.float32) for name, shape in structure.shapes.items()}
        else:
            parameters = first_parameters(structure, start, tokenizer, dataset.train, config)

    _agree(saved, folder, dataset, bundle)
    # Measured from the audio, which hosts may round differently.
    for name in sorted(structure.shapes.keys() - structure.trainable()):
        first, *_ = hosts.exchange(np.asarray(parameters[name]).tolist())
        parameters[name] = jnp.array(first, jnp.float32)
    trainer = Trainer(structure, parameters, config, steps)
    with hosts.together():
        if hosts.is_main():
            folder.begin(saved, tokenizer, lm)
    with hosts.together():
        if not exists(path / "run.json"):
            raise InputError(
                f"{path}: is not the folder that process 0 writes; all hosts must share the output"
            )
    return Run(
        config,
        folder,
        check_hold,
        bundle,
        structure,
        trainer,
        dataset,
        examples,
        short_rows,
        plan,
        steps,
        extras,
    )


def _as_when_saved(config: Config, saved: Config) -> Config:
    """Decided afresh, on other hardware or other files, `auto` could mean another run."""
    precision = saved.precision if config.precision == "auto" else config.precision
    durations = saved.data.durations if config.data.durations == "auto" else config.data.durations
    return replace(config, precision=precision, data=replace(config.data, durations=durations))


def _agree(saved: Saved, folder: RunFolder, dataset: Dataset, bundle: Bundle) -> None:
    settings = {key: value for key, value in all_keys(saved.config).items() if key not in _OWN_KEYS}
    found = {
        "the training utterances that they can read": saved.data,
        "the validation utterances that they can read": fingerprint(dataset.valid),
        "the checkpoints that they see": folder.saved_steps,
        "the vocabulary": bundle.tokenizer.tokens,
        "the lexicon": zlib.crc32(repr(getattr(bundle.tokenizer, "entries", ())).encode()),
    }
    hosts.require_same(settings | found)


def _plan(config: Config, examples: Examples, model: Model) -> tuple[BatchPlan, ShortRows]:
    data, rate = config.data, model.sample_rate
    samples = np.rint(examples.seconds() * rate).astype(np.int32)
    short_rows = ShortRows(examples)
    short_rows.find(model, samples)
    if data.durations == "manifest":
        samples += round(DURATION_SLACK_SECONDS * rate)
    seconds = data.batch_seconds
    size = BatchSize(
        None if seconds is None else round(seconds * rate), data.batch_tokens, data.batch_utterances
    )
    return BatchPlan(
        samples, examples.label_counts(), size, data.buckets, data.speeds, config.seed
    ), short_rows


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector would walk a growing million of rows again and again, and find no garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
