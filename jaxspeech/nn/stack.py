"""Runs a stack of identical layers as a scan, so that compile time does not grow with depth."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Stackable, gathered
from jaxspeech.ops.recomputing import WORTH_KEEPING, recomputed


def stacked(block: Stackable, depth: int) -> Stackable:
    """Returns a stack of `depth` copies of a block, in which each parameter has a leading layer axis."""
    graph, state = nnx.split(block)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((depth, *leaf.shape), leaf.dtype), state)
    blocks = nnx.merge(graph, shapes)
    blocks.stacked = True
    return blocks


def run_stacked(
    blocks: Stackable, inputs: Padded, keys: Keys | None, layer_drop: float = 0.0, *context: Any
) -> EncoderStates:
    """Runs stacked layers in turn, each as `block(inputs, keys, *context)`, and returns every layer's output.

    The stack's input comes before those outputs.

    In training, each layer is skipped with probability `layer_drop`, for the whole batch at once. Under
    `jit`, the outputs of the inner layers cost no memory unless the caller uses them.
    """

    def layer(block: Any, values: Array, layer_keys: Keys | None, _: None) -> tuple[Array, Array]:
        outputs = block(inputs.with_values(values), layer_keys, *context).values
        if layer_keys is not None and layer_drop > 0:
            outputs = jnp.where(jax.random.bernoulli(layer_keys.shared, layer_drop), values, outputs)
        return outputs, outputs

    final, by_layer = scan_layers(blocks, layer, first := inputs.filled(), keys)
    return EncoderStates(Padded(final, inputs.lengths), jnp.concatenate([first[None], by_layer]))


def scan_layers(
    blocks: Stackable,
    layer: Callable[[Any, Any, Keys | None, Any], tuple[Any, Any]],
    carried: Any,
    keys: Keys | None,
    by_layer: Any = None,
) -> tuple[Any, Any]:
    """Runs `jax.lax.scan` over stacked blocks, calling `layer(block, carried, keys, by_layer[i])` for each.

    `layer` returns the new carry and an output. The result is the last carry and the stacked outputs.
    """
    graph, state = nnx.split(blocks)

    def step(before: Any, indexed: tuple[Array, Any, Any]) -> tuple[Any, Any]:
        index, parameters, own = indexed
        if blocks.on_layer:
            blocks.on_layer(index)
        return layer(nnx.merge(graph, jax.tree.map(gathered, parameters)), before, fold(keys, index), own)

    # At most the outputs of linear layers and of attention are kept for the backward pass. Recomputing
    # the rest costs about what storing it would, and no layer holds on to its square of scores.
    policies = jax.checkpoint_policies
    kept = policies.save_from_both_policies(
        policies.dots_with_no_batch_dims_saveable, policies.save_only_these_names(WORTH_KEEPING)
    )
    lean = recomputed(step, None if blocks.rematerialize else kept)
    depth = len(jax.tree.leaves(state)[0])
    return jax.lax.scan(lean, carried, (jnp.arange(depth), state, by_layer))
