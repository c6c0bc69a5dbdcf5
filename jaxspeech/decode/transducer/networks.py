"""What a search needs from a transducer."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32


class Prediction(NamedTuple):
    """The prediction network after some labels: its input to the joint, and its own recurrent state."""

    output: Float32[Array, "row width"]
    memory: Any

    def updated(self, rows: Bool[Array, " row"], new: "Prediction") -> "Prediction":
        """Returns `new` in the chosen `rows`, and this prediction in the others."""
        chosen: Prediction = jax.tree.map(lambda *both: jnp.where(rows[:, None], *both), new, self)
        return chosen


class Networks(Protocol):
    """A transducer's prediction and joint networks.

    `durations` are the numbers of frames that a TDT may skip, and are empty for an RNN-T. A search writes at
    most `labels_per_frame` labels before it must move on. Each array of a prediction is shaped (row, width).
    """

    blank: int
    vocabulary_size: int
    durations: tuple[int, ...]
    labels_per_frame: int

    def first_prediction(self, rows: int) -> Prediction: ...

    def next_prediction(self, before: Prediction, labels: Int32[Array, " row"]) -> Prediction: ...

    def joint_logits(self, frames: Array, outputs: Array) -> Array:
        """Returns a logit for each token and then for each duration. All axes but the last broadcast."""
