"""`jaxspeech.train`, which trains a speech config."""

import logging
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from jaxspeech.api.run import Run
from jaxspeech.core.errors import InputError, NeedsSettings
from jaxspeech.data.augmentation import Effect
from jaxspeech.data.utterance import in_memory
from jaxspeech.io.config_file import WrittenConfig, plain_settings
from jaxspeech.io.messages import messages_shown
from jaxspeech.training import loop
from jaxspeech.training.monitor.writer import Callback, check_callbacks
from jaxspeech.training.optimizer import OwnOptimizer, Schedule
from jaxspeech.training.own_parts import ExtraLoss, OwnParts
from jaxspeech.training.signals import take_usual_effect
from jaxspeech.training.speech.config import Config, config_with_settings
from jaxspeech.training.speech.prepare import SpeechParts, prepared
from jaxspeech.training.speech.run import SpeechRun

_log = logging.getLogger(__name__)


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    train: Any = None,
    valid: Any = None,
    output: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    optimizer: OwnOptimizer | None = None,
    schedule: Schedule | None = None,
    augment: Effect | None = None,
    extra_losses: Mapping[str, ExtraLoss] | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Trains a speech model, resuming if the folder `output` has a checkpoint. Ctrl-C saves and returns.

    `config` is a packaged config's name, a YAML file or a dict, and `settings` overrides its keys, as in
    `{"train.steps": 100}`. `train` and `valid` are each a path, a list of rows or a Hugging Face data set,
    and `train` may be a list of these. docs/python_training.md explains the parts that follow them.
    """
    check_callbacks(callbacks)
    own = OwnParts(optimizer, schedule, {} if extra_losses is None else extra_losses)
    keys, rows = _data_settings(train, valid)
    keys |= {} if output is None else {"output": os.fspath(output)}
    chosen = plain_settings(settings)
    if twice := sorted(keys.keys() & chosen.keys()):
        raise InputError(f"{twice[0]} is given both as an argument and in settings; give it once")
    written = config_with_settings(config, chosen | keys)
    try:
        with messages_shown():
            run, outcome = train_as_written(written, SpeechParts(own, augment, rows), callbacks)
            if run.steps in run.folder.saved_steps:  # A change to the user's code would go unnoticed.
                _log.warning(
                    "%s: had finished, so nothing was trained; for a new run, change output", run.folder.path
                )
    except NeedsSettings as error:
        raise error.with_remedy(f"pass `settings={chosen | error.settings!r}`") from None
    if outcome.signal not in (0, signal.SIGINT):
        take_usual_effect(outcome.signal)
    return Run(run.folder.path, outcome.step, bool(outcome.signal))


def train_as_written(
    written: WrittenConfig[Config], parts: SpeechParts | None = None, callbacks: Sequence[Callback] = ()
) -> tuple[SpeechRun, loop.Outcome]:
    """Sets a run up and trains it. An error in a setting names the place where that was written."""
    config = written.config()
    with written.locating(), prepared(config, parts) as run:
        return run, loop.train(run, callbacks)


def _data_settings(train: Any, valid: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the config keys that name the data sets, and by those names the sets that are not paths."""
    keys: dict[str, Any] = {}
    rows: dict[str, Any] = {}

    def named(data: Any, name: str) -> str:
        if isinstance(data, str | os.PathLike):
            return str(os.fspath(data))
        rows[str(in_memory(name))] = data
        return str(in_memory(name))

    if isinstance(train, list | tuple) and train and all(map(_is_data_set, train)):
        keys["data.train"] = [named(each, f"train[{index}]") for index, each in enumerate(train)]
    elif train is not None:
        keys["data.train"] = named(train, "train")
    if valid is not None:
        keys["data.valid"] = named(valid, "valid")
    return keys, rows


def _is_data_set(item: object) -> bool:
    """Whether an item of `train` is a whole data set, and not one row."""
    return isinstance(item, str | os.PathLike | list) or hasattr(item, "cast_column") or hasattr(item, "iloc")
