"""A speech run's folder, which adds the vocabulary and n-gram model to what every run saves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from jaxspeech.core.errors import InputError
from jaxspeech.io.config_file import flattened
from jaxspeech.io.settings import dump_settings
from jaxspeech.models.zoo import Bundle, open_unmerged
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.text.tokenizer import Tokenizer, load_tokenizer
from jaxspeech.training.folder import SPEECH, RunFolder, check_is_run
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.dataset import Dataset, read_dataset
from jaxspeech.training.speech.labelling import without_wordy_rows
from jaxspeech.training.speech.start import model_section, model_settings
from jaxspeech.training.speech.vocabulary import phone_tokenizer


class SpeechFolder(RunFolder):
    """A speech run's output folder.

    It records the settings of the pretrained model that the run began from (`init`), so that a run without
    LoRA can resume even if that model is gone.
    """

    kind, config_type = SPEECH, Config

    @classmethod
    def with_checkpoints(cls, path: Path) -> Self:
        check_is_run(path)
        if not (folder := cls(path)).resuming:
            raise InputError(f"{path}: this run has saved no checkpoint yet")
        return folder

    @cached_property
    def config(self) -> Config:
        config = cast(Config, super().config)
        if config.data.durations == "auto":  # version 1 did not write this key
            config = replace(config, data=replace(config.data, durations="audio"))
        return config

    @property
    def inventory(self) -> Path:
        return self.path / "inventory.npz"

    @property
    def keeps_unfit_text(self) -> bool:
        """Whether this run began under an older release, which kept transcripts too long for their audio.

        Such transcripts affected how batches were planned, so the run must keep them to resume exactly.
        """
        return self.resuming and bool(self.record.get("keeps_unfit_text", True))

    def dataset(self, config: Config) -> Dataset:
        return without_wordy_rows(self.whole_dataset(config), only_valid=self.keeps_unfit_text)

    def whole_dataset(self, config: Config, held: Mapping[str, Any] | None = None) -> Dataset:
        """Reads the run's data sets, without dropping rows whose text is impossibly long for their audio."""
        record = self.record if self.resuming else None
        return read_dataset(config.data, self.path, not config.pretrains, record, held)

    def saved_tokenizer(self) -> Tokenizer:
        """Loads the tokeniser that the run saved.

        It is not rebuilt from the data, because a newer SentencePiece might build a different one.
        """
        return load_tokenizer(self.path / "tokenizer")

    def saved_lm(self) -> StoredLm | None:
        if not self.config.lm.order:
            return None
        if (lm := StoredLm.load(self.path / "tokenizer")) is None:
            raise InputError(f"{self.path / 'tokenizer'}: damaged: its language model is missing")
        return lm

    def saved_bundle(self, step: int, base: str | None = None) -> Bundle:
        """Loads the model from the checkpoint of `step`. For LoRA, `base` overrides the base model's path."""
        self.check_saved([step])
        if self.config.lora.rank:  # a LoRA run's checkpoints hold only the trained weights
            bundle = open_unmerged(str(self.path), base)
        else:
            bundle = Bundle(*model_settings(self.config.model), self.saved_tokenizer(), {}, self.saved_lm())
            bundle = replace(bundle, longest_seconds=self.record.get("longest_seconds"))
        shapes, trained = bundle.structure().shapes, self.trained_shapes(bundle)
        frozen = {name: shapes[name] for name in shapes.keys() - trained.keys() - bundle.parameters.keys()}
        weights = self.checkpoints.weights(step, trained, frozen)
        return replace(bundle, parameters={**bundle.parameters, **weights})

    def trained_shapes(self, bundle: Bundle) -> dict[str, tuple[int, ...]]:
        structure = bundle.structure()
        trained = structure.trainable(self.config.train.freeze)
        return {name: structure.shapes[name] for name in sorted(trained)}

    def save_vocabulary(self, tokenizer: Tokenizer, lm: StoredLm | None) -> None:
        tokenizer.save(self.path / "tokenizer")
        if lm:
            lm.save(self.path / "tokenizer")

    def compared_keys(self, config: Config) -> dict[str, object]:
        """Returns `config` flattened to dotted keys, to compare with a saved config or another host's.

        The model's defaults are filled in, so that a setting added since a run began is not seen as a change.
        """
        keys = flattened(dump_settings(config) | {"model": model_section(*model_settings(config.model))})
        del keys["data.allow_commands"]  # a permission, which alters no result
        return keys

    def check_same_lexicon(self, config: Config, saved: Tokenizer) -> None:
        before, now = self.config.data.lexicon, config.data.lexicon
        if bool(before) != bool(now):
            raise self.refusal(f"data.lexicon was {before} and is now {now}")
        if now and phone_tokenizer(now, config.tokenizer, saved.normalizer) != saved:
            raise self.refusal(f"the entries of {now} have changed")
