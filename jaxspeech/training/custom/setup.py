"""Sets up a run on a user's own model and examples, and checks the model for mistakes."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import (
    Frozen,
    Parameters,
    Statistic,
    Structure,
    check_parameters,
    pretrained_parameters,
)
from jaxspeech.core.policy import Precision
from jaxspeech.core.term import Term
from jaxspeech.core.trainable import Losses, Rows, Trainable
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.nn.lora import is_low_rank
from jaxspeech.training.custom.data import CustomExamples, Source, padded_arrays
from jaxspeech.training.custom.run import CustomConfig, CustomFolder, CustomRun
from jaxspeech.training.custom.store import read_weights
from jaxspeech.training.lora import InitialWeights, merge_unless_lora
from jaxspeech.training.model_size import check_trainable
from jaxspeech.training.own_parts import OwnParts
from jaxspeech.training.setup import Blueprint, RunSetup
from jaxspeech.training.trainer import Trainer

_log = logging.getLogger(__name__)

# The training step already records metrics under these names.
_TAKEN = {"step", "epoch", "loss", "loss_scale", "grad_norm", "learning_rate", "skipped"}


class CustomSetup(RunSetup[CustomRun]):
    config: CustomConfig
    folder_type = CustomFolder

    def __init__(
        self,
        config: CustomConfig,
        model: Trainable,
        data: Sequence[Any],
        valid: Sequence[Any] | None,
        own: OwnParts,
    ) -> None:
        super().__init__(config, own)
        self._model, self._sources = model, (data, valid)

    def read_data(self) -> None:
        check_trainable(self._model, self.config)
        (data, valid), settings = self._sources, self.config.data
        sources = [Source(data, "data"), *([] if valid is None else [Source(valid, "valid")])]
        padded = padded_arrays(sources, settings.padded)
        sets = [CustomExamples(source, settings.batch_rows, padded, settings.buckets) for source in sources]
        self._train, self._valid = sets[0], None if valid is None else sets[1]
        self._fingerprints = {"train": self._train.fingerprint()}
        if self._valid:
            self._fingerprints["valid"] = self._valid.fingerprint()
        self._plain = Structure(self._model)
        for examples in filter(None, (self._train, self._valid)):
            _check_loss(
                self._plain, examples.one_row(examples.buckets[0]), validating=examples is self._valid
            )

    def build_model(self, precision: Precision) -> Blueprint:
        data = self._fingerprints["train"]
        shapes = {name: list(shape) for name, shape in self._plain.shapes.items()}
        changed = "the training examples have changed, or are not the same at each reading"
        self.folder.check_unchanged("data", data, changed)
        self.folder.check_unchanged("shapes", shapes, "the model's parameters have other names or shapes")
        same_on_all_hosts: dict[str, object] = {"the examples": self._fingerprints, "the model": shapes}
        return Blueprint(self._model, same_on_all_hosts, {"data": data, "shapes": shapes})

    def count_steps(self, epochs: int) -> int:
        return epochs * self._train.batches

    def initial_weights(self) -> InitialWeights:
        config, shapes = self.config, self._plain.shapes
        read, adapter = dict[str, Any](), None
        if config.init is not None and (config.lora.rank or not self.folder.resuming):
            read, adapter = merge_unless_lora(*read_weights(config.init, self._model, config.base), config)
            if new := ", ".join(sorted(shapes.keys() - read.keys())):
                _log.warning("%s has no %s: starting from the model's own values", config.init, new)
        elif config.lora.rank:
            # The trainer cannot take over the buffer of a NumPy view, so a large base needs no copy.
            read = jax.tree.map(np.asarray, pretrained_parameters(self._model))
        parameters = {name: value for name, value in read.items() if not is_low_rank(name)}
        # These are copied, because the trainer takes over the buffers that it is given.
        parameters |= jax.tree.map(np.array, self._plain.initialize(config.seed, shapes.keys() - read.keys()))
        check_parameters(str(config.init), parameters, shapes)
        return InitialWeights(parameters, read, adapter)

    def make_run(self, trainer: Trainer, steps: int, adapter: Adapter | None) -> CustomRun:
        common = (self.config, self.folder, trainer, steps, adapter)
        return CustomRun(*common, "data.batch_rows", self._fingerprints, self._train, self._valid)


def check_variables(model: object) -> None:
    if not isinstance(model, Trainable):
        raise InputError(f"fit takes a jaxspeech.Trainable, which {type(model).__name__} is not")
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        name = ".".join(map(str, path))
        if isinstance(variable, Frozen):
            raise InputError("this model has an adapter; give fit the plain model, and the adapter as init")
        if not isinstance(variable, nnx.Param | Statistic) or variable.get_value().dtype != "float32":
            raise InputError(
                f"{name} is not a float32 nnx.Param, and no other state is kept from step to step; "
                "take randomness from `keys`, and use LayerNorm or GroupNorm in place of BatchNorm"
            )


def _check_loss(structure: Structure[Any], row: Rows, validating: bool) -> None:
    """Traces the model's loss on one row, so that a mistake in the user's code raises before training.

    With `validating`, the loss is called without random keys, as it will be in validation.
    """

    def loss(parameters: Parameters, batch: Rows) -> None:
        keys = None if validating else Keys.derive(0, 0, batch.numbers)
        losses = structure.bind(parameters).loss(batch, keys)
        terms = losses.terms | losses.diagnostics if isinstance(losses, Losses) and losses.terms else {}
        if not terms or not all(isinstance(term, Term) for term in terms.values()):
            raise InputError('`loss` must give terms, as in Losses({"name": batch.term(one_sum_a_row)})')
        recorded = [*(f"loss_{name}" for name in losses.terms), *losses.diagnostics]
        if clashes := [name for name in recorded if name in _TAKEN or recorded.count(name) > 1]:
            raise InputError(f"two things would be recorded as {clashes[0]!r}; rename the term or diagnostic")

    abstract = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in structure.shapes.items()}
    try:
        jax.eval_shape(loss, abstract, row)
    except Exception as error:  # the user's own code runs here, so its traceback is worth having
        if validating:
            error.add_note("This was `loss` on valid[0] with keys=None, as validation calls it.")
        raise
