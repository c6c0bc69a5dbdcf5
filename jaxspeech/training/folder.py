"""A run's output folder, and the checks that make it safe to resume from."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from jaxspeech.core.errors import InputError
from jaxspeech.io.config_file import flattened, read_config_file
from jaxspeech.io.files import check_version, exists, folder_names, write_atomic, write_json
from jaxspeech.io.settings import dump_settings
from jaxspeech.io.text_files import read_json
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.training import hosts
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.config import Settings
from jaxspeech.training.lock import held

_log = logging.getLogger(__name__)

# Version 1 had no checksums and no scores.json, and took every length from the audio. Version 2 had no kind,
# and no base.
FORMAT_VERSION = 3
SPEECH, CUSTOM = "speech", "own"
_MAKERS = {SPEECH: "jaxspeech train", CUSTOM: "jaxspeech.fit"}
# Each host may keep its own copy of the input files, at a path of its own.
_PATH_KEYS = {"output", "base", "data.train", "data.valid", "data.lexicon", "augment.noise", "augment.reverb"}
_PER_HOST_KEYS = _PATH_KEYS | {"init", "data.workers", "train.memory_gb"}
# These may change on resuming, as they alter no update. The files that they name are compared by content.
_FREE_KEYS = _PATH_KEYS | {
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
    "train.keep_every",
    "train.patience",
    "train.max_skipped",
    "train.peak_tflops",
    "train.profile",
}
_LENGTH_KEYS = {"train.steps", "train.epochs"}
_ELSEWHERE = "choose another output=FOLDER"
_RUN_FILES = ("config.yaml", "metrics.jsonl", "scores.json", "checkpoints", "model", "tokenizer")


class RunFolder:
    """A run's output folder, with its checkpoints and model. `record` holds the contents of run.json."""

    kind: str
    config_type: type[Settings]

    def __init__(self, path: Path, check_lock: Callable[[], None] = lambda: None) -> None:
        self.path, self.check_lock = path, check_lock
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.model, self.metrics, self.scores = path / "model", path / "metrics.jsonl", path / "scores.json"
        self._names = folder_names(path)
        self.saved_steps = self.checkpoints.steps()
        self.resuming = bool(self.saved_steps)
        self.record = read_json(path / "run.json") if "run.json" in self._names else {}
        if "run.json" in self._names:
            check_version(path / "run.json", self.record, FORMAT_VERSION)
            if (found := self.record.get("kind", SPEECH)) != self.kind:
                raise InputError(
                    f"{path}: is a run of {_MAKERS.get(str(found))}, not of {_MAKERS[self.kind]}"
                )
        elif taken := [name for name in _RUN_FILES if name in self._names]:
            raise InputError(f"{path}: is not a run folder, but holds {taken[0]}; {_ELSEWHERE}")
        if "model" in self._names and not self.resuming:
            raise InputError(f"{path}: holds a trained model but no checkpoint to resume from; {_ELSEWHERE}")

    @cached_property
    def config(self) -> Settings:
        """The config that the run saved. A run with no checkpoint may not have saved one yet."""
        return read_config_file(self.path / "config.yaml", self.config_type).config()

    def compared_keys(self, config: Any) -> dict[str, object]:
        """Returns `config` flattened to dotted keys, to compare with a saved config or another host's."""
        return flattened(dump_settings(config))

    def check_same_settings(self, config: Settings) -> None:
        """Raises if `config` differs from the run's saved config in a way that would change training.

        A new number of steps or epochs gives only a warning. A LoRA run's base model may move to a new path.
        """
        before, now = self.compared_keys(self.config), self.compared_keys(config)
        changes = {
            key: f"{key} was {before.get(key)} and is now {value}"
            for key, value in now.items()
            if before.get(key) != value and not key.startswith("summaries.")
        }
        free = _FREE_KEYS | _LENGTH_KEYS | ({"init"} if now["lora.rank"] else set())
        if refused := [change for key, change in changes.items() if key not in free]:
            raise self.refusal("; ".join(refused))
        for key in sorted(_LENGTH_KEYS & changes.keys()):
            _log.warning("%s; the schedule follows the new length from here", changes[key])

    def check_unchanged(self, key: str, value: object, difference: str) -> None:
        """When resuming, raises unless the `key` entry of run.json equals `value`.

        `difference` tells the user what has changed, as in "the training examples have changed".
        """
        if self.resuming and self.record.get(key) != value:
            raise self.refusal(difference)

    def check_same_parts(self, parts: Mapping[str, object]) -> None:
        """When resuming, raises unless the user's own parts are those that the run began with.

        `parts` has an entry of run.json for each keyword that takes such a part, which is None if not given.
        """
        for name, now in parts.items():
            given = f"`{name}` was given to it in Python"
            if self.record.get(name) is None:
                self.check_unchanged(name, now, f"it began with no `{name}` of your own")
            self.check_unchanged(name, now, f"{given}, and is now {'missing' if now is None else 'another'}")

    def check_can_continue(self, steps: int, adapter: Adapter | None) -> None:
        if steps < (done := max(self.saved_steps, default=0)):
            raise InputError(f"{self.path}: is at step {done}, past the {steps} steps asked for")
        if adapter:
            changed = f"the weights of its base, {adapter.base}, have changed"
            self.check_unchanged("base", adapter.fingerprint, changed)
        if not self.resuming and "metrics.jsonl" in self._names:
            _log.warning("%s: the earlier run saved no checkpoint, so this one starts from step 0", self.path)

    def check_hosts_agree(self, config: Settings, facts: dict[str, object], adapter: Adapter | None) -> None:
        """Raises unless all hosts have the same settings, checkpoints and LoRA base model.

        `facts` holds further values that must match, each keyed by a phrase that names it in the error.
        """
        keys = {key: value for key, value in self.compared_keys(config).items() if key not in _PER_HOST_KEYS}
        base = adapter and adapter.fingerprint
        found = {"the checkpoints that they see": self.saved_steps, "the base": base}
        hosts.require_same(keys | facts | found)

    def begin(self, settings: Settings, adapter: Adapter | None, record: Mapping[str, Any]) -> None:
        """Writes run.json and config.yaml, and checks that the run's folder is shared by all hosts.

        `record` holds extra entries for run.json. Every host must call this method.
        """
        with hosts.together():
            if hosts.is_main():
                base = adapter and adapter.fingerprint
                identity = {"format_version": FORMAT_VERSION, "kind": self.kind, "base": base}
                write_json(self.path / "run.json", {**identity, **record})
                text = yaml.safe_dump(dump_settings(settings), sort_keys=False, allow_unicode=True)
                write_atomic(self.path / "config.yaml", text)
        with hosts.together():
            if not exists(self.path / "run.json"):
                raise InputError(
                    f"{self.path}: is not the folder that process 0 writes; all hosts must share the output"
                )

    def check_saved(self, steps: Iterable[int]) -> None:
        if absent := [step for step in steps if step not in self.saved_steps]:
            listed = self.listed_steps
            raise InputError(f"{self.path}: has no checkpoint of step {absent[0]}, only of {listed}")

    @property
    def listed_steps(self) -> str:
        return ", ".join(map(str, self.saved_steps))

    def refusal(self, difference: str) -> InputError:
        return InputError(f"{self.path}: cannot resume, as {difference}; undo that, or {_ELSEWHERE}")


def check_is_run(path: Path) -> None:
    if "run.json" not in folder_names(path):
        raise InputError(f"{path}: is not a run folder; it has no run.json")


@contextmanager
def locked_by_main_host(path: Path, folder_type: type[RunFolder]) -> Iterator[RunFolder]:
    """Yields the run folder at `path` on every host, while process 0 holds the folder's lock."""
    with ExitStack() as stack:
        with hosts.together():
            if hosts.is_main():
                folder_type(path)  # refuses a folder with other contents before anything is written there
            check_lock = stack.enter_context(held(path)) if hosts.is_main() else lambda: None
        with hosts.together():
            folder = folder_type(path, check_lock)
        yield folder
