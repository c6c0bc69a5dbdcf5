"""A joint network's last layer and its log-softmax as GPU kernels, so that the logits never reach memory.

The forward pass sums the softmax a tile of tokens at a time. The backward pass computes each tile again, and
stores only the logits' gradient, in half precision, for two ordinary matrix products.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import pallas
from jax.experimental.pallas import triton
from jaxtyping import Array, Float32, Int32

from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.forms import target
from jaxspeech.ops.product import linear
from jaxspeech.ops.windows import resized

# The `checkpoint_name` of the softmax's statistics, which are tiny but cost a whole product.
STATISTICS = "softmax_statistics"
# A tile's nodes and tokens, and the width that is summed in one product. On a CPU, the tests interpret it.
_SIDES = {"gpu": (128, 64), "cpu": (16, 8)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unmultiplied:
    """Stands for the logits `hidden @ kernel + bias`."""

    hidden: Float32[Array, "batch *node width"]
    kernel: Float32[Array, "width token"]
    bias: Float32[Array, " token"]
    policy: jmp.Policy = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.hidden.shape[:-1], *self.bias.shape)


def tile_side() -> int:
    return _SIDES[target()][0]


def chosen_in_kernel(
    policy: jmp.Policy, hidden: Array, kernel: Array, bias: Array, ids: Sequence[Int32[Array, "*node"]]
) -> Float32[Array, "*node chosen"]:
    (side, depth), nodes, (width, tokens) = _SIDES[target()], ids[0].size, kernel.shape
    rows, columns, width = nodes + -nodes % side, tokens + -tokens % side, width + -width % depth
    flat = resized(resized(hidden.reshape(nodes, -1), rows, 0), width)
    kernel = resized(resized(kernel, width, 0), columns)
    bias = jnp.pad(bias, (0, columns - tokens), constant_values=LOG_ZERO)[None]
    chosen: Array = _chosen(
        policy, flat, kernel, bias, [resized(each.reshape(nodes, 1), rows, 0) for each in ids]
    )
    return chosen[:nodes].reshape(*ids[0].shape, len(ids))


def _logits(layer: Any, tile: Array) -> tuple[Array, Array]:
    """Returns the logits of a block of nodes for one tile of tokens, and those tokens' ids."""
    (hidden, kernel, bias), (side, depth) = layer, _SIDES[target()]
    tokens = pallas.ds(pallas.multiple_of(tile * side, side), side)

    def add(index: Array, total: Array) -> Array:
        span = pallas.ds(pallas.multiple_of(index * depth, depth), depth)
        return total + jax.lax.dot(
            hidden[:, span], kernel[span, tokens], precision="default", preferred_element_type=jnp.float32
        )

    product = jax.lax.fori_loop(0, hidden.shape[1] // depth, add, jnp.zeros((side, side), jnp.float32))
    return product + bias[:, tokens], tile * side + jax.lax.broadcasted_iota(jnp.int32, (1, side), 1)


def _sum_softmax(layer: Any, id_blocks: Any, *results: Any) -> None:
    ids, side = [block[...] for block in id_blocks], tile_side()

    def add(tile: Array, before: tuple[Array, ...]) -> tuple[Array, ...]:
        (old_peak, total, *chosen), (logits, tokens) = before, _logits(layer, tile)
        peak = jnp.maximum(old_peak, logits.max(axis=1, keepdims=True))
        total = total * jnp.exp(old_peak - peak) + jnp.exp(logits - peak).sum(axis=1, keepdims=True)
        here = (jnp.where(tokens == each, logits, 0.0).sum(axis=1, keepdims=True) for each in ids)
        return peak, total, *map(jnp.add, chosen, here)

    zeros = jnp.zeros((side, 1), jnp.float32)
    first = (zeros + LOG_ZERO, zeros, *[zeros] * len(ids))
    for result, value in zip(
        results, jax.lax.fori_loop(0, layer[1].shape[1] // side, add, first), strict=True
    ):
        result[...] = value


def _pull_logits(layer: Any, by_node: Any, to_logits: Any, to_bias: Any) -> None:
    (peak, total), ids, cotangents = jax.tree.map(lambda block: block[...], by_node)
    logits, tokens = _logits(layer, pallas.program_id(1))
    # The difference is taken before rounding, as a likely token's two terms nearly cancel.
    gradient = jnp.exp(logits - peak) * (-sum(cotangents) / total)
    for each, cotangent in zip(ids, cotangents, strict=True):
        gradient += jnp.where(tokens == each, cotangent, 0.0)
    to_logits[...], to_bias[...] = gradient.astype(to_logits.dtype), gradient.sum(axis=0, keepdims=True)


def _call(
    kernel: Any, grid: tuple[int, ...], layer: Any, by_node: Any, results: Any, blocks: Any, flops: int
) -> Any:
    """Runs a kernel that sees a block of nodes, and all of the layer's weights."""
    own = jax.tree.map(_block_of_nodes, (layer[0], by_node))
    whole = [pallas.BlockSpec(weights.shape, lambda *_: (0, 0)) for weights in layer[1:]]
    call = partial(
        pallas.pallas_call,
        kernel,
        results,
        grid=grid,
        in_specs=[(own[0], *whole), own[1]],
        out_specs=blocks,
        compiler_params=triton.CompilerParams(num_warps=8, num_stages=3),
        cost_estimate=pallas.CostEstimate(flops=flops, transcendentals=0, bytes_accessed=0),
        name=f"joint{kernel.__name__}",
    )
    return jax.lax.platform_dependent(layer, by_node, cpu=call(interpret=True), default=call())


def _block_of_nodes(array: Any) -> pallas.BlockSpec:
    return pallas.BlockSpec((tile_side(), array.shape[1]), lambda nodes, *_: (nodes, 0))


def _forward(policy: jmp.Policy, hidden: Array, kernel: Array, bias: Array, ids: list[Array]) -> Any:
    layer = (*policy.cast_to_compute((hidden, kernel)), bias)
    results = [jax.ShapeDtypeStruct((len(hidden), 1), jnp.float32)] * (2 + len(ids))
    grid, blocks = (len(hidden) // tile_side(),), list(map(_block_of_nodes, results))
    peak, total, *chosen = _call(
        _sum_softmax, grid, layer, ids, results, blocks, 2 * len(hidden) * kernel.size
    )
    statistics = checkpoint_name(peak, STATISTICS), checkpoint_name(total, STATISTICS)
    return jnp.concatenate(chosen, axis=1) - peak - jnp.log(total), (layer, statistics, ids)


def _backward(policy: jmp.Policy, saved: Any, cotangent: Array) -> tuple[Array, Array, Array, None]:
    (layer, statistics, ids), side = saved, tile_side()
    nodes, tokens = len(cotangent), layer[1].shape[1]
    results = [
        jax.ShapeDtypeStruct((nodes, tokens), policy.compute_dtype),
        jax.ShapeDtypeStruct((nodes // side, tokens), jnp.float32),
    ]
    blocks = [pallas.BlockSpec((rows, side), lambda *tile: tile) for rows in (side, 1)]
    by_node, grid = (statistics, ids, jnp.split(cotangent, len(ids), axis=1)), (nodes // side, tokens // side)
    to_logits, to_bias = _call(_pull_logits, grid, layer, by_node, results, blocks, flops=0)
    # XLA would otherwise join the logits' gradient to that of any other layer with this input, by copying it.
    operands = policy.cast_to_output(jax.lax.optimization_barrier(layer[:2]))
    _, pull = jax.vjp(partial(linear, policy=policy), *operands)
    to_hidden, to_kernel = pull(to_logits.astype(jnp.float32))
    return to_hidden, to_kernel, to_bias.sum(axis=0, keepdims=True), None


_chosen = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0,))
_chosen.defvjp(_forward, _backward)
