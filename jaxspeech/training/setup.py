"""Sets up a run of any kind. Bad input is refused here, before the training step is compiled."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.core.trainable import Trainable
from jaxspeech.io.files import user_path
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.nn.lora import adapted
from jaxspeech.training import hosts
from jaxspeech.training.config import Settings
from jaxspeech.training.folder import RunFolder, locked_by_main_host
from jaxspeech.training.lora import InitialWeights, start_lora
from jaxspeech.training.optimizer import warn_of_long_warmup
from jaxspeech.training.own_parts import OwnParts
from jaxspeech.training.run import Run
from jaxspeech.training.trainer import Trainer

_Run = TypeVar("_Run", bound=Run)


class Blueprint(NamedTuple):
    """A run's model before its weights are initialised, with the facts that identify the model and data.

    `same_on_all_hosts` holds values that are checked to match across hosts. `record` holds entries to save in
    run.json, for use when the run resumes.
    """

    model: Trainable
    same_on_all_hosts: dict[str, object]  # each key is a phrase for the error message
    record: dict[str, object]  # goes into run.json


class RunSetup(ABC, Generic[_Run]):
    """The base class that builds a `Run` from a config. Subclasses supply data, model and weights."""

    folder_type: type[RunFolder]

    def __init__(self, config: Settings, own: OwnParts) -> None:
        self.config, self._own = config, own

    @contextmanager
    def prepared(self) -> Iterator[_Run]:
        """Yields the run, ready to train, with its output folder locked until the `with` block ends.

        Every host must call this method.
        """
        with hosts.together():
            path = user_path(self.config.output)
        with locked_by_main_host(path, self.folder_type) as self.folder:
            yield self.set_up()

    def set_up(self) -> _Run:
        folder = self.folder
        with hosts.together():
            saved = folder.config if folder.resuming else self.config
            # On other hardware, `auto` could choose another precision than the run began with.
            precision = Precision.parse((saved if self.config.precision == "auto" else self.config).precision)
            self.config = replace(self.config, precision=str(precision))
            self.read_data()
            config = self.config
            if folder.resuming:
                folder.check_same_settings(config)
            model, same_on_all_hosts, record = self.build_model(precision)
            steps = config.train.steps or self.count_steps(config.train.epochs)
            parameters, adapter = start_lora(model, self.initial_weights(), config)
            folder.check_can_continue(steps, adapter)
            model = adapted(model, adapter.lora) if adapter else model
            structure = Structure(model, precision, config.train.rematerialize)
        folder.check_hosts_agree(config, same_on_all_hosts, adapter)
        if not (self._own.schedule or self._own.sets_its_own_rate):
            warn_of_long_warmup(config.optimizer, steps)
        self.synchronize(structure, parameters)
        trainer = Trainer(structure, parameters, config, steps, own=self._own)
        own = self._own.record(trainer.state.optimizer)
        with hosts.together():
            folder.check_same_parts(own)
        folder.begin(config, adapter, record | own)
        return self.make_run(trainer, steps, adapter)

    @abstractmethod
    def read_data(self) -> None:
        """Reads the data, and fills in the config values that depend on the data or the pretrained model."""

    @abstractmethod
    def build_model(self, precision: Precision) -> Blueprint:
        """Builds the model, without weights. When resuming, raises if the model or the data has changed."""

    @abstractmethod
    def count_steps(self, epochs: int) -> int: ...

    @abstractmethod
    def initial_weights(self) -> InitialWeights: ...

    def synchronize(self, structure: Structure[Any], parameters: dict[str, Any]) -> None:
        """Overwrites initial parameters that may differ between hosts with the main host's values."""
        return

    @abstractmethod
    def make_run(self, trainer: Trainer, steps: int, adapter: Adapter | None) -> _Run: ...
