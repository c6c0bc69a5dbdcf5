"""The run folder: what makes it the same run, and so safe to resume."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import check_version, folder_names, read_json, write_atomic, write_json
from jaxspeech.core.settings import dump_settings
from jaxspeech.text.stored_lm import StoredLm
from jaxspeech.text.tokenizer import Tokenizer, load_tokenizer
from jaxspeech.train.checkpoints import Checkpoints
from jaxspeech.train.config import Config
from jaxspeech.train.config_file import flattened, read_config_file
from jaxspeech.train.start import model_section, model_settings
from jaxspeech.train.words import phone_tokenizer

_log = logging.getLogger(__name__)

# Version 1 had no checksums and no scores.json, and took every length from the audio.
FORMAT_VERSION = 2
# These change no update. The training data and the lexicon are compared by content instead of by path.
_FREE_KEYS = {
    "output",
    "data.train",
    "data.valid",
    "data.lexicon",
    "data.workers",
    "data.max_bad_share",
    "train.accumulate",
    "train.memory_gb",
    "train.sharding",
    "train.rematerialize",
    "train.log_every",
    "train.validate_every",
    "train.save_every",
    "train.keep_best",
    "train.patience",
    "train.max_skipped",
}
_LENGTH_KEYS = {"train.steps", "train.epochs"}
_ELSEWHERE = "choose another output=FOLDER"
_OURS = ("config.yaml", "metrics.jsonl", "scores.json", "checkpoints", "model", "tokenizer")


@dataclass(frozen=True)
class Saved:
    """`data` is a fingerprint. `inherited` has the settings of `init`, so that a run resumes without it."""

    config: Config
    data: str | None
    inherited: dict[str, Any] | None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.model, self.metrics, self.scores = path / "model", path / "metrics.jsonl", path / "scores.json"
        self._names = folder_names(path)
        self.saved_steps = self.checkpoints.steps()
        self.resuming = bool(self.saved_steps)
        self._record = read_json(path / "run.json") if "run.json" in self._names else {}
        if "run.json" in self._names:
            check_version(path / "run.json", self._record, FORMAT_VERSION)
        elif taken := [name for name in _OURS if name in self._names]:
            raise InputError(f"{path}: is not a run folder, but holds {taken[0]}; {_ELSEWHERE}")
        if "model" in self._names and not self.resuming:
            raise InputError(f"{path}: holds a trained model but no checkpoint to resume from; {_ELSEWHERE}")

    @cached_property
    def saved(self) -> Saved:
        """Only a folder that is `resuming` has it."""
        config = read_config_file(self.path / "config.yaml").config()
        if config.data.durations == "auto":  # version 1 did not write this key
            config = replace(config, data=replace(config.data, durations="audio"))
        return Saved(config, self._record.get("data"), self._record.get("inherited"))

    def saved_tokenizer(self) -> Tokenizer:
        """A resumed run keeps its vocabulary, whatever a newer SentencePiece would make of the text."""
        return load_tokenizer(self.path / "tokenizer")

    def saved_lm(self) -> StoredLm | None:
        if not self.saved.config.lm.order:
            return None
        if (lm := StoredLm.load(self.path / "tokenizer")) is None:
            raise InputError(f"{self.path / 'tokenizer'}: damaged: its language model is missing")
        return lm

    def check_same_lexicon(self, config: Config, saved: Tokenizer) -> None:
        if not self.resuming:
            return
        before, now = self.saved.config.data.lexicon, config.data.lexicon
        if bool(before) != bool(now):
            raise self._refusal(f"data.lexicon was {before} and is now {now}")
        if now and phone_tokenizer(now, config.tokenizer, saved.normalizer) != saved:
            raise self._refusal(f"the entries of {now} have changed")

    def check_same_run(self, config: Config, data: str) -> None:
        if not self.resuming:
            if "metrics.jsonl" in self._names:
                _log.warning(
                    "%s: the earlier run saved no checkpoint, so this one starts from step 0", self.path
                )
            return
        before, now = all_keys(self.saved.config), all_keys(config)
        changes = {
            key: f"{key} was {before.get(key)} and is now {value}"
            for key, value in now.items()
            if before.get(key) != value
        }
        if refused := [change for key, change in changes.items() if key not in _FREE_KEYS | _LENGTH_KEYS]:
            raise self._refusal("; ".join(refused))
        if self.saved.data != data:
            raise self._refusal(
                f"the training utterances in {config.data.train} have changed, or those held out of them"
            )
        for key in sorted(_LENGTH_KEYS & changes.keys()):
            _log.warning("%s; the schedule follows the new length from here", changes[key])

    def begin(self, saved: Saved, tokenizer: Tokenizer, lm: StoredLm | None) -> None:
        record = {"format_version": FORMAT_VERSION, "data": saved.data, "inherited": saved.inherited}
        write_json(self.path / "run.json", record)
        settings = yaml.safe_dump(dump_settings(saved.config), sort_keys=False, allow_unicode=True)
        write_atomic(self.path / "config.yaml", settings)
        tokenizer.save(self.path / "tokenizer")
        if lm:
            lm.save(self.path / "tokenizer")

    def _refusal(self, difference: str) -> InputError:
        return InputError(f"{self.path}: cannot resume, as {difference}; undo that, or {_ELSEWHERE}")


def all_keys(config: Config) -> dict[str, object]:
    """With the defaults of the model's keys, which an older release may not have written."""
    return flattened(dump_settings(config) | {"model": model_section(*model_settings(config.model))})
