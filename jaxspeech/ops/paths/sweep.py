"""One pass over the frames, renormalised at each, so that no number grows with the utterance."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32

# For each node: being in its unit, and being in the blank after it.
States = tuple[Float32[Array, "*time batch node"], Float32[Array, "*time batch node"]]


class Sweep(NamedTuple):
    """The states on entering each frame and on leaving it, the last ones, and what was divided out."""

    before: States
    after: States
    last: States
    log_scale: Float32[Array, " batch"]


class Passes(NamedTuple):
    """`occupancy` is the gradient of the total. `saved` is what the gradient of the weights needs."""

    forward_total: Float32[Array, " batch"]
    backward_total: Float32[Array, " batch"]
    occupancy: Float32[Array, "time batch unit"]
    saved: Any


def sweep(
    step: Callable[[States, Any], tuple[States, Array]],
    first: States,
    frames: Any,
    real: Bool[Array, "time batch"],
    reverse: bool = False,
) -> Sweep:
    """`step` gives renormalised states and the log of their scale. Padding leaves the states as they are."""

    def advance(before: States, frame: tuple[Any, Array]) -> tuple[States, tuple[States, Array]]:
        after, log_scale = step(before, frame[0])
        after = jax.tree.map(partial(jnp.where, frame[1][:, None]), after, before)
        return after, (after, jnp.where(frame[1], log_scale, 0))

    last, by_frame = jax.lax.scan(advance, first, (frames, real), reverse=reverse)
    after, log_scales = by_frame

    def shifted(start: Array, rest: Array) -> Array:
        return jnp.concatenate([rest[1:], start[None]] if reverse else [start[None], rest[:-1]])

    return Sweep(jax.tree.map(shifted, first, after), after, last, log_scales.sum(axis=0))
