"""The parts of a training step that a user may bring: an optimiser, a schedule and extra loss terms."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.term import Term
from jaxspeech.core.trainable import Rows
from jaxspeech.training.config import OptimizerConfig
from jaxspeech.training.optimizer import OwnOptimizer, Schedule

_log = logging.getLogger(__name__)

_OF_ADAMW = ("weight_decay", "beta1", "beta2", "epsilon")

# It takes the model, a batch and keys, and returns a sum for each row, or such sums with their counts.
ExtraLoss: TypeAlias = Callable[[Any, Any, Keys | None], Any]


@dataclass(frozen=True)
class OwnParts:
    optimizer: OwnOptimizer | None = None
    schedule: Schedule | None = None
    extra_losses: Mapping[str, ExtraLoss] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.optimizer is None or callable(self.optimizer) or self.sets_its_own_rate):
            raise InputError("optimizer must be optax's, as in optax.sgd(0.1), or a function of a schedule")
        if not (self.schedule is None or callable(self.schedule)):
            raise InputError("schedule must be a function; a plain number goes in optimizer.learning_rate")
        if self.schedule and self.sets_its_own_rate:
            raise InputError(
                "this optimizer already has its learning rate, so schedule would do nothing; give a function "
                "of the schedule, as in optimizer=optax.lion"
            )
        if not isinstance(self.extra_losses, Mapping) or not all(
            isinstance(name, str) and callable(loss) for name, loss in self.extra_losses.items()
        ):
            raise InputError("extra_losses must map names to functions, as in {'entropy': entropy}")

    @property
    def sets_its_own_rate(self) -> bool:
        return isinstance(self.optimizer, optax.GradientTransformation | optax.MultiSteps)

    def check(
        self, config: OptimizerConfig, whole: optax.GradientTransformationExtraArgs, trained: Parameters
    ) -> None:
        """Raises unless the run's `whole` optimiser can take a step, and warns of keys that it ignores."""
        if self.optimizer is None:
            return
        if ignored := [key for key in _OF_ADAMW if getattr(config, key) != getattr(OptimizerConfig, key)]:
            _log.warning("your optimizer ignores the config's optimizer.%s", " and optimizer.".join(ignored))
        try:
            jax.eval_shape(lambda own: whole.update(own, whole.init(own), own, value=jnp.float32(0)), trained)
        except TypeError as error:
            raise InputError(
                "optimizer cannot take a step from just the gradient, the parameters and the loss: "
                + first_line(error)
            ) from error

    def record(self, optimizer_state: Any) -> dict[str, object]:
        """Returns what a resumed run can check of these parts. Their code is not among it."""
        leaves = jax.tree.leaves_with_path(optimizer_state)
        layout = repr([(jax.tree_util.keystr(path), leaf.shape, str(leaf.dtype)) for path, leaf in leaves])
        return {
            "optimizer": hashlib.sha256(layout.encode()).hexdigest()[:16] if self.optimizer else None,
            "schedule": bool(self.schedule) or None,
            "extra_losses": sorted(self.extra_losses) or None,
        }


def first_real_row(batch: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[jnp.argmax(batch.numbers >= 0)], batch)


def extra_terms(
    losses: Mapping[str, ExtraLoss], model: Any, batch: Any, keys: Keys, stand_in: Any
) -> dict[str, Term]:
    """Computes the user's loss terms.

    Each must give a sum for each row, because a mean over the batch would change with how that is split.
    The real row `stand_in` replaces those that only fill the batch, whose gradient could otherwise be NaN.
    """

    def filled(leaf: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(batch.numbers >= 0, range(1, leaf.ndim)), leaf, other)

    terms = {}
    for name, loss in losses.items():
        result = loss(model, jax.tree.map(filled, batch, stand_in), fold(keys, f"extra loss {name}"))
        totals, counts = result if isinstance(result, tuple) and len(result) == 2 else (result, 1)
        if (shape := getattr(totals, "shape", type(totals).__name__)) != batch.numbers.shape:
            raise InputError(
                f"extra loss {name!r} must return one number for each row, of shape {batch.numbers.shape}, "
                f"not {shape}; leave the mean to the trainer"
            )
        if jnp.shape(counts) not in ((), shape) or not jnp.issubdtype(jnp.result_type(counts), jnp.integer):
            raise InputError(f"the counts of extra loss {name!r} must be integers, one for each row")
        terms[name] = Rows(None, batch.numbers).term(totals.astype(jnp.float32), counts)
    return terms
