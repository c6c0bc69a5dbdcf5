"""What the trainer asks of any model, of speech or not."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.keys import Keys
from jaxspeech.core.shown import Images, Shown
from jaxspeech.core.term import Term
from jaxspeech.core.types import Count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Losses:
    """The terms to minimise, others only to log, and each row's forward-backward gap where there is one."""

    terms: dict[str, Term]
    diagnostics: dict[str, Term] = field(default_factory=dict)
    gaps: Float32[Array, " batch"] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """Examples, stacked leaf by leaf, and their places in the data. Rows that only fill a device have -1."""

    values: Any
    numbers: Int32[Array, " batch"]

    def term(self, totals: Float32[Array, " batch"], counts: Int32[Array, " batch"] | int = 1) -> Term:
        """From each row's sum, and how many things it is a sum over. Filling rows count for nothing."""
        if totals.shape != self.numbers.shape:
            raise TypeError(
                f"`totals` is shaped {totals.shape}, but needs one sum a row: {self.numbers.shape}"
            )
        real: Bool[Array, " batch"] = self.numbers >= 0
        return Term(jnp.where(real, totals, 0).sum(), jnp.where(real, counts, 0).sum())


class Trainable(nnx.Module):
    """Methods are pure functions of the parameters and their arguments. No keys means no randomness.

    A batch is a tree of arrays with a leading axis of rows, and has `numbers`, as `Rows` does.
    """

    @abstractmethod
    def loss(self, batch: Any, keys: Keys | None = None) -> Losses: ...

    def loss_weights(self) -> Mapping[str, float]:
        return defaultdict(lambda: 1.0)

    def shown_inputs(self, batch: Any) -> Mapping[str, Shown]:
        """For the `inputs` summary, from NumPy arrays. By default, all that have four axes, as images."""
        return {
            jax.tree_util.keystr(path, simple=True, separator="/") or "values": Images(leaf)
            for path, leaf in jax.tree.leaves_with_path(batch.values)
            if leaf.ndim == 4
        }

    def pictures(self, batch: Any) -> Mapping[str, Images]:
        """For the `pictures` summary: attention, samples or anything else that can be traced."""
        return {}

    def counts_in_step(self, batch: Any, keys: Keys | None) -> dict[str, Count]:
        """The count of each term. The compiler drops the forward pass, on which no count should depend."""
        return {name: term.count for name, term in self.loss(batch, keys).terms.items()}

    def survey(self, batch: Any, keys: Keys | None) -> Any:
        """For a loss that is not a sum over rows: the sums over rows of which it is a function."""
        return None

    def loss_in_step(self, batch: Any, keys: Keys | None, step: Count, survey: Any) -> Losses:
        """`survey` is that of the whole batch, or None where `batch` is the whole."""
        return self.loss(batch, keys)

    def row_facts(self, batch: Any) -> dict[str, Array]:
        """Passed out of the step, for the run's own records."""
        return {}
