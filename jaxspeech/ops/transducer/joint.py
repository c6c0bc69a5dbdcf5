"""Runs a transducer's joint network on a block of frames at a time, to save memory.

Of each block's logits, only the log probabilities that the loss needs are kept.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from jaxtyping import Array, Float32, Int32

from jaxspeech.ops.forms import devices_in_use, target, tuned_for_cpu
from jaxspeech.ops.kernel_trial import both_passes, is_trusted
from jaxspeech.ops.own_rows import has_known_rows, on_own_rows
from jaxspeech.ops.product import linear
from jaxspeech.ops.transducer.fused_head import STATISTICS, Unmultiplied, chosen_in_kernel, tile_side
from jaxspeech.ops.windows import map_spans

# It maps encoder frames and predictor states to logits, and broadcasts all axes but the last.
Joint = Callable[[Array, Array], Array]
Logits: TypeAlias = Array | Unmultiplied
# Inside jaxspeech, a joint may leave its last product to `chosen_log_probabilities`.
LazyJoint = Callable[[Array, Array], Logits]
# With fewer tokens than this, the logits cost less traffic than the layer before them.
_FEWEST_FUSED_TOKENS = 512
# A block should stay near a CPU's cache, but must be large to keep an accelerator busy.
_LOGITS_ON_CPU, _LOGITS_PER_ACCELERATOR = 2**22, 2**27


def is_worth_fusing(logits: Unmultiplied) -> bool:
    """Tells whether `chosen_log_probabilities` should be given these logits before they are multiplied."""
    if target() != "gpu" or logits.policy.compute_dtype == jnp.float32:
        return False
    is_suited = len(logits.bias) >= _FEWEST_FUSED_TOKENS and has_known_rows(logits.hidden)
    return is_suited and is_trusted(HeadTrial(logits.policy, len(logits.kernel)))


def joint_outputs(joint: LazyJoint, frames: Array, states: Array) -> int:
    """Returns how many logits the joint network gives for one frame and one state, without running it."""
    return int(jax.eval_shape(joint, frames[:, :1, None], states[:, None, :1]).shape[-1])


def by_blocks(function: Callable[..., Array], logits_per_frame: int, *by_frame: Array) -> Array:
    """Applies `function` to the `by_frame` arrays a block of frames at a time, and concatenates the results.

    The arrays are shaped (batch, time, ...). `logits_per_frame`, the number of logits that `function`
    computes for a frame, sets the block size. The backward pass recomputes each block, so only one block's
    logits are in memory at a time.
    """
    most_logits = _LOGITS_ON_CPU if tuned_for_cpu() else _LOGITS_PER_ACCELERATOR * devices_in_use()
    budget = max(most_logits // logits_per_frame, 1)
    return map_spans(lambda block: function(*block), by_frame, 1, 1, budget, kept=[STATISTICS])


def chosen_log_probabilities(
    logits: Logits, ids: Sequence[Int32[Array, "..."] | int]
) -> Float32[Array, "*node chosen"]:
    """Returns the log-softmax of `logits` at the chosen token ids, stacked on a new last axis.

    Each item of `ids` is one id, or an array of ids that broadcasts to `logits.shape[:-1]`.
    """
    if isinstance(logits, Unmultiplied):
        by_node = [jnp.broadcast_to(each, logits.shape[:-1]) for each in ids]
        run = on_own_rows(partial(chosen_in_kernel, logits.policy), logits.hidden, (True, False, False, True))
        return run(logits.hidden, logits.kernel, logits.bias, by_node)
    logits = logits.astype(jnp.float32)
    logits = logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    tokens = jnp.arange(logits.shape[-1])
    # A masked sum's gradient fuses with the softmax's, whereas a gather's gradient is a slow scatter.
    chosen = [jnp.where(tokens == jnp.expand_dims(each, -1), logits, 0).sum(axis=-1) for each in ids]
    return jnp.stack(chosen, axis=-1) - jnp.log(jnp.exp(logits).sum(axis=-1, keepdims=True))


class HeadTrial(NamedTuple):
    """The inputs on which the fused head is tried: nodes and tokens that each fill a few tiles in part."""

    policy: jmp.Policy
    width: int

    @property
    def kernel(self) -> str:
        return "transducer joint"

    def results(self, fused: bool) -> list[Array]:
        generator, nodes, tokens = np.random.default_rng(0), tile_side() + 5, 2 * tile_side() + 3
        shapes = (2, nodes, self.width), (self.width, tokens), (tokens,), (2, nodes, 2)
        hidden, kernel, bias, cotangent = (generator.standard_normal(shape, np.float32) for shape in shapes)
        ids = tokens - 1, jnp.asarray(generator.integers(tokens, size=(2, nodes), dtype=np.int32))

        def run(hidden: Array, kernel: Array, bias: Array) -> Array:
            lazy = Unmultiplied(hidden, kernel, bias, self.policy)
            return chosen_log_probabilities(
                lazy if fused else linear(hidden, kernel, self.policy) + bias, ids
            )

        return both_passes(run, (hidden, kernel * self.width**-0.5, bias), cotangent)
