"""The run folder: what makes it the same run, and so safe to resume."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import check_version, read_json, write_atomic, write_json
from jaxspeech.core.settings import dump_settings
from jaxspeech.data.manifest import Utterance
from jaxspeech.text.tokenizer import Tokenizer, load_tokenizer
from jaxspeech.train.checkpoints import saved_steps
from jaxspeech.train.config import Config
from jaxspeech.train.config_file import flattened, read_config
from jaxspeech.train.start import find_start

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# These change no update. The training data is compared by content instead of by path.
_FREE_KEYS = {
    "output",
    "data.train",
    "data.valid",
    "data.workers",
    "data.max_bad_share",
    "train.accumulate",
    "train.log_every",
    "train.validate_every",
    "train.save_every",
    "train.max_skipped",
}
_LENGTH_KEYS = {"train.steps", "train.epochs"}
_ELSEWHERE = "choose another output=FOLDER"
_OURS = ("config.yaml", "metrics.jsonl", "checkpoints", "model", "tokenizer")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.metrics = path / "metrics.jsonl"
        self._record, self._config = path / "run.json", path / "config.yaml"
        self.saved_steps = saved_steps(self.checkpoints)
        self.resuming = self.saved_steps > 0
        if self._record.exists():
            check_version(self._record, read_json(self._record), FORMAT_VERSION)
        elif taken := [name for name in _OURS if (path / name).exists()]:
            raise InputError(f"{path}: is not a run folder, but holds {taken[0]}; {_ELSEWHERE}")
        if self.model.exists() and not self.resuming:
            raise InputError(f"{path}: holds a trained model but no checkpoint to resume from; {_ELSEWHERE}")

    def saved_config(self) -> Config | None:
        return read_config(str(self._config)).config() if self.resuming else None

    def inherited_settings(self) -> dict[str, Any] | None:
        """Those that `init` had, so that a run resumes without it."""
        return read_json(self._record).get("inherited") if self.resuming else None

    def saved_tokenizer(self) -> Tokenizer | None:
        """A resumed run keeps its vocabulary, whatever a newer SentencePiece would make of the text."""
        return load_tokenizer(self.path / "tokenizer") if self.resuming else None

    def check_config(self, config: Config) -> None:
        if (saved := self.saved_config()) is None:
            return
        before, now = _all_keys(saved), _all_keys(config)
        changes = {
            key: f"{key} was {before.get(key)} and is now {value}"
            for key, value in now.items()
            if before.get(key) != value
        }
        if refused := [change for key, change in changes.items() if key not in _FREE_KEYS | _LENGTH_KEYS]:
            raise self._refusal("; ".join(refused))
        for key in _LENGTH_KEYS & changes.keys():
            _log.warning("%s; the schedule follows the new length from here", changes[key])

    def check_data(self, utterances: Sequence[Utterance]) -> None:
        if self.resuming and read_json(self._record).get("data") != _fingerprint(utterances):
            raise self._refusal(
                f"the training utterances in {utterances[0].manifest} have changed, or those held out of them"
            )

    def begin(
        self, config: Config, inherited: dict[str, Any], tokenizer: Tokenizer, utterances: Sequence[Utterance]
    ) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(
            self._record,
            {"format_version": FORMAT_VERSION, "data": _fingerprint(utterances), "inherited": inherited},
        )
        write_atomic(self._config, yaml.safe_dump(dump_settings(config), sort_keys=False, allow_unicode=True))
        tokenizer.save(self.path / "tokenizer")

    def _refusal(self, difference: str) -> InputError:
        return InputError(f"{self.path}: cannot resume, as {difference}; undo that, or {_ELSEWHERE}")


def _all_keys(config: Config) -> dict[str, object]:
    return flattened(dump_settings(config) | {"model": find_start(config, {}).model_section})


def _fingerprint(utterances: Sequence[Utterance]) -> str:
    digest = hashlib.sha256()
    for utterance in utterances:
        digest.update(
            f"{utterance.audio.name}\0{utterance.text}\0{utterance.seconds:.4f}\0".encode(errors="replace")
        )
    return digest.hexdigest()
