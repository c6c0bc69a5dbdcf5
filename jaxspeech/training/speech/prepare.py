"""The parts of setting up a run that are particular to speech: manifests, vocabulary and batch plan."""

import gc
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxspeech.core.capabilities import offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Statistic, Structure
from jaxspeech.core.policy import Precision
from jaxspeech.data.augmentation import Augmentation, Effect
from jaxspeech.data.examples import Examples
from jaxspeech.data.stamps import Stamping
from jaxspeech.decode.transducer.scorer import TakesScorers
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.training import hosts
from jaxspeech.training.lora import InitialWeights
from jaxspeech.training.own_parts import OwnParts
from jaxspeech.training.setup import Blueprint, RunSetup
from jaxspeech.training.speech.augmenting import BatchAugmenter
from jaxspeech.training.speech.auxiliary_inputs import AuxiliaryInputs
from jaxspeech.training.speech.batching import make_plan, sample_counts
from jaxspeech.training.speech.config import Config, TokenizerConfig
from jaxspeech.training.speech.dataset import write_synthetic
from jaxspeech.training.speech.folder import SpeechFolder
from jaxspeech.training.speech.inventory import first_change, update_inventory
from jaxspeech.training.speech.labelling import Labelling, label, label_new_run, without_wordy_rows
from jaxspeech.training.speech.parameters import first_parameters
from jaxspeech.training.speech.run import SpeechRun
from jaxspeech.training.speech.start import find_start, model_section
from jaxspeech.training.speech.unusable_rows import ShortRows
from jaxspeech.training.speech.vocabulary import estimate_lm, report_missing_words
from jaxspeech.training.trainer import Trainer


@dataclass(frozen=True)
class SpeechParts:
    """What Python code gives a run that a config cannot hold. `rows` has data sets by their config names."""

    of_step: OwnParts = field(default_factory=OwnParts)
    augment: Effect | None = None
    rows: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.augment is None or callable(self.augment)):
            raise InputError("augment must be a function of samples, their rate and a NumPy generator")


def prepared(config: Config, parts: SpeechParts | None = None) -> AbstractContextManager[SpeechRun]:
    """Sets up a speech run, whose folder stays locked until the `with` block ends."""
    with hosts.together():
        _check(config)
    return SpeechSetup(config, parts or SpeechParts()).prepared()


class SpeechSetup(RunSetup[SpeechRun]):
    config: Config
    folder: SpeechFolder
    folder_type = SpeechFolder

    def __init__(self, config: Config, parts: SpeechParts) -> None:
        super().__init__(config, parts.of_step)
        self._parts = parts

    def set_up(self) -> SpeechRun:
        with hosts.together():
            if hosts.is_main():
                write_synthetic(self.config.data, self.folder.path)
        collecting = gc.isenabled()
        gc.disable()  # the collector would rescan millions of new rows, and find nothing to free
        try:
            with ExitStack() as self._cleanup:
                return super().set_up()
        finally:
            if collecting:
                gc.enable()

    def read_data(self) -> None:
        config, folder = self.config, self.folder
        if folder.resuming and config.data.durations == "auto":  # chosen afresh, `auto` could differ
            config = replace(config, data=replace(config.data, durations=folder.config.data.durations))
        self._augmentation = Augmentation(config.augment)
        whole = folder.whole_dataset(config, self._parts.rows)
        self._dataset = dataset = without_wordy_rows(whole, only_valid=folder.keeps_unfit_text)
        self._wordy_rows = len(whole.train) - len(dataset.train)
        dataset.refuse_overlong(config.data.max_seconds)
        self._stamping = Stamping([*dataset.train, *dataset.valid] if hosts.is_main() else [])
        self._cleanup.callback(self._stamping.close)
        self._start = start = find_start(config, folder.record.get("inherited") if folder.resuming else None)
        data = config.data.with_size()
        data = replace(data, durations=dataset.durations) if data.durations == "auto" else data
        self.config = replace(config, model=model_section(start.family, start.model_config), data=data)

    def build_model(self, precision: Precision) -> Blueprint:
        config, dataset, data = self.config, self._dataset, self._dataset.fingerprints["train"]
        self._check_same_rows()
        sounds = self._augmentation.fingerprints or None
        self.folder.check_unchanged("sounds", sounds, "the files of augment.noise or augment.reverb differ")
        self.folder.check_same_parts(own := {"augment": bool(self._parts.augment) or None})
        labelling, keeps_unfit = self._label(), self.folder.keeps_unfit_text
        bundle, examples, self._set_sizes = labelling.bundle, labelling.examples, labelling.set_sizes
        self._examples, self._fitting = examples, dataset.train if keeps_unfit else labelling.fitting
        report_missing_words(self._fitting, bundle.tokenizer)
        model, longest = bundle.structure(precision).model, self._longest_seconds(examples)
        self._short_rows = ShortRows(examples, self._wordy_rows + len(labelling.unspelt))
        self._short_rows.find(model, sample_counts(examples, model.sample_rate))
        self._bundle = replace(bundle, lm=self._lm(bundle, model), longest_seconds=longest)
        self._auxiliary_inputs = AuxiliaryInputs(model, examples, bundle.tokenizer, config.seed)
        self._plan = make_plan(config, examples, model, labelling.unfit, self._set_sizes, keeps_unfit)
        same_on_all_hosts: dict[str, object] = {
            "the training utterances that they can read": data,
            "the validation utterances that they can read": dataset.fingerprints["valid"],
            "the noise and the impulse responses": sounds,
            "the vocabulary": bundle.tokenizer.tokens,
            "the lexicon": zlib.crc32(repr(getattr(bundle.tokenizer, "entries", ())).encode()),
        }
        record = {
            "data": data,
            "sounds": sounds,
            **own,
            "inherited": self._start.inherited,
            **dataset.record,
            "longest_seconds": longest,
            "keeps_unfit_text": keeps_unfit,
            "unspelt_rows": labelling.unspelt,
            "rows_by_text": self._rows_by_text,
        }
        return Blueprint(model, same_on_all_hosts, record)

    def count_steps(self, epochs: int) -> int:
        return self._plan.batches_in_first(epochs)

    def initial_weights(self) -> InitialWeights:
        plain, pretrained = self._bundle.structure(), self._start.pretrained
        if self.folder.resuming and not self.config.lora.rank:  # the checkpoint will replace these
            return InitialWeights({name: np.zeros(shape, np.float32) for name, shape in plain.shapes.items()})
        # This is a copy, because `first_parameters` changes the pretrained dictionary in place.
        read = dict(pretrained.parameters) if pretrained and self.config.lora.rank else {}
        tokenizer, by_text = self._bundle.tokenizer, self._rows_by_text
        parameters = first_parameters(plain, self._start, tokenizer, self._fitting, self.config, by_text)
        return InitialWeights(parameters, read, pretrained.adapter if pretrained else None)

    def synchronize(self, structure: Structure[Any], parameters: dict[str, Any]) -> None:
        """Replaces the feature normalisation statistics in `parameters` with those of process 0.

        Statistics measured on each host could differ, because hosts may round decoded audio differently.
        """
        for name in sorted(structure.names_of(Statistic)):
            first, *_ = hosts.exchange(np.asarray(parameters[name]).tolist())
            parameters[name] = jnp.array(first, jnp.float32)

    def make_run(self, trainer: Trainer, steps: int, adapter: Adapter | None) -> SpeechRun:
        del self._start  # frees what is left of `init`, such as its n-gram model
        with hosts.together():
            if hosts.is_main():
                self.folder.save_vocabulary(self._bundle.tokenizer, self._bundle.lm)
                update_inventory(self.folder.inventory, self._dataset, self._stamping, self.folder.resuming)
        rate, seed = trainer.structure.model.sample_rate, self.config.seed
        return SpeechRun(
            config=self.config,
            folder=self.folder,
            trainer=trainer,
            steps=steps,
            adapter=adapter,
            size_keys=self.config.data.size_keys,
            fingerprints=self._dataset.fingerprints,
            bundle=replace(self._bundle, adapter=adapter),
            dataset=self._dataset,
            examples=self._examples,
            set_sizes=self._set_sizes,
            short_rows=self._short_rows,
            plan=self._plan,
            auxiliary_inputs=self._auxiliary_inputs,
            augmenter=BatchAugmenter(self._augmentation, self._parts.augment, self._examples, rate, seed),
        )

    @property
    def _rows_by_text(self) -> bool:
        """Whether the text decides which output rows are carried over. It did not in older releases."""
        return not self.folder.resuming or bool(self.folder.record.get("rows_by_text"))

    def _check_same_rows(self) -> None:
        folder, dataset, names = self.folder, self._dataset, self.config.data.names
        if folder.resuming and folder.record.get("data") != dataset.fingerprints["train"]:
            change = first_change(folder.inventory, dataset) or "or those held out of them"
            raise folder.refusal(f"the training utterances in {names} have changed ({change})")

    def _label(self) -> Labelling:
        config, folder = self.config, self.folder
        if not folder.resuming:
            return label_new_run(config, self._start, self._dataset)
        folder.check_same_lexicon(config, tokenizer := folder.saved_tokenizer())
        return label(config, self._start, self._dataset, tokenizer, folder.record.get("unspelt_rows", []))

    def _lm(self, bundle: Bundle, model: Model) -> StoredLm | None:
        is_transducer = offers(model, TakesScorers)
        if self.config.lm.order and not (is_transducer or isinstance(model, CtcModel)):
            raise InputError(
                f"lm.order needs a CTC, LF-MMI or transducer model, not a {bundle.family.name} one"
            )
        if self.folder.resuming:
            return self.folder.saved_lm()
        return estimate_lm(
            self.config.lm, [row.text for row in self._fitting], bundle.tokenizer, is_transducer
        )

    def _longest_seconds(self, examples: Examples) -> float | None:
        """Returns the duration of the longest clip that the model is trained on, or None if unknown.

        When fine-tuning, this includes the clips that the pretrained model was trained on.
        """
        if self.folder.resuming:
            return self.folder.record.get("longest_seconds")
        longest = round(float(examples.seconds().max()), 2)
        if (pretrained := self._start.pretrained) is None:
            return longest
        return pretrained.longest_seconds and max(pretrained.longest_seconds, longest)


def _check(config: Config) -> None:
    if not config.data.sets:
        raise InputError("no training data; add data.train=MANIFEST.jsonl")
    if (weights := len(config.data.weights)) not in (0, sets := len(config.data.sets)):
        raise InputError(
            f"data.weights has {weights} values, but data.train has {sets}; give one for each set"
        )
    for_fine_tuning = {
        "lora.rank": config.lora.rank,
        "lm.order": config.lm.order,
        "data.lexicon": config.data.lexicon,
        "data.batch_tokens": config.data.batch_tokens,
        "tokenizer": config.tokenizer != TokenizerConfig(),
    }
    if config.pretrains and (key := next(filter(for_fine_tuning.get, for_fine_tuning), None)):
        raise InputError(f"{key} is for fine-tuning, and cannot be set with model.pretraining.enabled")
