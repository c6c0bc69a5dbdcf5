"""One pass of the forward-backward algorithm, renormalised at each frame so that values stay bounded."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32

from jaxspeech.ops.forms import unrolled_steps
from jaxspeech.ops.windows import states_before

# Each node has two CTC states: emitting its unit, and emitting the blank after it.
States = tuple[Float32[Array, "*time batch node"], Float32[Array, "*time batch node"]]


class Sweep(NamedTuple):
    """The result of one pass of the forward-backward algorithm.

    `before` and `after` hold the state scores on either side of each frame, and `last` those at the end of
    the pass. The scores are renormalised at each frame, and `log_scale` is the sum of the logs of the
    divisors.
    """

    before: States
    after: States
    last: States
    log_scale: Float32[Array, " batch"]


class Passes(NamedTuple):
    """The result of forward-backward: each pass's log sum over all paths, and the token posteriors.

    `occupancy` is each token's posterior at each frame, which is also the log sum's gradient for the frame
    scores. `saved` holds what is needed to compute the gradient for the graph's weights.
    """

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
    """Runs one pass of the forward-backward algorithm, skipping the frames where `real` is false.

    `step(states, frame)` returns the next state scores, renormalised, and the log of the divisor it used.
    """

    def advance(before: States, frame: tuple[Any, Array]) -> tuple[States, tuple[States, Array]]:
        after, log_scale = step(before, frame[0])
        after = jax.tree.map(partial(jnp.where, frame[1][:, None]), after, before)
        return after, (after, jnp.where(frame[1], log_scale, 0))

    last, by_frame = jax.lax.scan(advance, first, (frames, real), reverse=reverse, unroll=unrolled_steps())
    after, log_scales = by_frame
    return Sweep(states_before(first, after, reverse), after, last, log_scales.sum(axis=0))
