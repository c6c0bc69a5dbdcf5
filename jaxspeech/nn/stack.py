"""Layers of one kind, run as a scan, so that compile time does not grow with depth."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable
from jaxspeech.core.sharding import gathered
from jaxspeech.ops.attention import WORTH_KEEPING


def stacked(block: Stackable, depth: int) -> Stackable:
    """`depth` independent copies of a block: each declared parameter gains a leading axis."""
    graph, state = nnx.split(block)
    blocks = nnx.merge(
        graph, jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((depth, *leaf.shape), leaf.dtype), state)
    )
    blocks.stacked = True
    return blocks


def run_stacked(blocks: Stackable, inputs: Padded, keys: Keys | None, layer_drop: float = 0.0) -> Padded:
    """Calls each copy as `block(inputs, keys)`. LayerDrop skips a layer for the whole batch."""
    graph, state = nnx.split(blocks)

    def layer(values: Array, indexed: tuple[Array, Any]) -> tuple[Array, None]:
        layer_keys = fold(keys, indexed[0])
        block: Any = nnx.merge(graph, jax.tree.map(gathered, indexed[1]))
        outputs = block(inputs.with_values(values), layer_keys).values
        if layer_keys is not None and layer_drop > 0:
            outputs = jnp.where(jax.random.bernoulli(layer_keys.shared, layer_drop), values, outputs)
        return outputs, None

    # At most the outputs of linear layers and of attention are kept for the backward pass. Recomputing
    # the rest costs about what storing it would, and no layer holds on to its square of scores.
    policies = jax.checkpoint_policies
    kept = policies.save_from_both_policies(
        policies.dots_with_no_batch_dims_saveable, policies.save_only_these_names(WORTH_KEEPING)
    )
    lean = jax.checkpoint(layer, prevent_cse=False, policy=None if blocks.rematerialize else kept)
    depth = len(jax.tree.leaves(state)[0])
    return inputs.with_values(jax.lax.scan(lean, inputs.filled(), (jnp.arange(depth), state))[0])
