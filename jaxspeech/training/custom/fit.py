"""`jaxspeech.fit`, which trains a user's own model on the user's own examples."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Generic, TypeVar

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import pretrained_parameters
from jaxspeech.core.trainable import Trainable
from jaxspeech.io.config_file import nested, plain_settings
from jaxspeech.io.messages import in_notebook, messages_shown
from jaxspeech.io.settings import parse_settings
from jaxspeech.training.custom.run import CustomConfig, CustomFolder, CustomRun
from jaxspeech.training.custom.setup import CustomSetup, check_variables
from jaxspeech.training.loop import train
from jaxspeech.training.loss_meter import SavedModel
from jaxspeech.training.mesh import Placement
from jaxspeech.training.monitor.writer import Callback, check_callbacks
from jaxspeech.training.optimizer import OwnOptimizer, Schedule
from jaxspeech.training.own_parts import OwnParts
from jaxspeech.training.signals import take_usual_effect

_log = logging.getLogger(__name__)

_Model = TypeVar("_Model", bound=Trainable)


class Fitted(Generic[_Model]):
    """The result of `jaxspeech.fit`: the trained `model`, and the path of the run's output `folder`.

    The model computes in the precision that it was trained in.
    """

    def __init__(self, run: CustomRun) -> None:
        self._structure, self._examples = run.structure, run.train
        self._parameters, self._trained = run.trainer.parameters, set(run.trainer.state.trained)
        self.model: _Model = run.structure.bind(self._parameters)
        self._placement = run.trainer.placement
        self.folder = run.folder.path

    def landscape(
        self,
        *,
        grid: int = 11,
        samples: int = 32,
        directions: str = "auto",
        interval: tuple[int, int] | None = None,
        steps: Sequence[int] = (),
        span: float = 0.5,
        seed: int = 0,
    ) -> Path:
        """Draws the loss landscape, as `jaxspeech landscape` does, and returns the picture's path."""
        # The import is deferred, because Matplotlib is slow to load.
        from jaxspeech.training.monitor.landscape.grid import LandscapeOptions, write_landscape

        size = {"grid": grid, "samples": samples, "span": span}
        plane = {"directions": directions, "interval": interval, "steps": steps, "seed": seed}
        options = parse_settings(LandscapeOptions, size | plane)
        return write_landscape(CustomFolder(self.folder), self._saved_model, options)

    def _saved_model(self, step: int, samples: int, placement: Placement) -> SavedModel:
        """Returns the final model, with batches of `samples` training examples, for the loss landscape.

        `step` is there only to match the landscape's loader signature. The landscape takes just the frozen
        weights from this model, and reads the trained ones from the checkpoints.
        """
        batches = [
            self._examples.load(bucket, numbers, placement.local_rows(min(bucket.rows, samples), 1))
            for bucket, numbers in self._examples.in_order(samples)
        ]
        parameters = self._placement.all_on_one_device(self._parameters)
        return SavedModel(self._structure, parameters, self._trained, batches)


def fit(
    model: _Model,
    data: Sequence[Any],
    settings: Mapping[str, Any] | None = None,
    *,
    valid: Sequence[Any] | None = None,
    callbacks: Sequence[Callback] = (),
    optimizer: OwnOptimizer | None = None,
    schedule: Schedule | None = None,
) -> Fitted[_Model]:
    """Trains a copy of `model` on `data`, resuming if the output folder already has a checkpoint.

    `settings` maps config keys to values, as in `{"output": "runs/mine", "train.epochs": 3}`. `optimizer`
    is optax's, or a function such as `optax.lion` that makes one from the run's learning-rate `schedule`.
    """
    check_variables(model)
    check_callbacks(callbacks)
    config = parse_settings(CustomConfig, nested(plain_settings(settings)))
    if config.lora.rank and config.init is None and not pretrained_parameters(model):
        raise InputError(
            "lora.rank needs a model to adapt; add init=MODEL, or build on jaxspeech.load_encoder "
            "or Pretrained.with_weights"
        )
    setup = CustomSetup(config, model, data, valid, OwnParts(optimizer, schedule))
    with messages_shown() if in_notebook() else nullcontext(), setup.prepared() as run:
        if run.steps in run.folder.saved_steps:  # a change to the model's code would go unnoticed
            _log.warning(
                "%s: has finished, so nothing is trained; for a new run, change output", config.output
            )
        outcome = train(run, callbacks)
    if outcome.signal:  # the run has saved, so the signal can now have its usual effect
        take_usual_effect(outcome.signal)
    return Fitted(run)
