"""FlashAttention (Dao, 2023) as Pallas kernels, so that the square of scores never reaches memory.

cuDNN's and JAX's own kernels are not used, as none of them can draw our padding-independent dropout.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

from jaxspeech.core.keys import Keys, axis_counters, counters_of_part
from jaxspeech.ops.attention.scores import Queries, Scores
from jaxspeech.ops.attention.softmax import LOWEST, Average, without_padding
from jaxspeech.ops.attention.tiles import Operands, Sweep
from jaxspeech.ops.dropout import dropout_by_counters
from jaxspeech.ops.forms import target
from jaxspeech.ops.own_rows import has_known_rows, on_own_rows
from jaxspeech.ops.product import stored_dtype
from jaxspeech.ops.recomputing import WORTH_KEEPING

# Fewer queries or keys than this would leave a tile mostly empty.
_FEWEST = 32
_DEPTHS = range(2, 129)
# A TPU's backward pass holds about 5 kB for each of a head's queries in its 16 MB of fast memory.
_MOST_ON_TPU = 2048
# The scores for relative positions reach the kernel through memory, as a whole square.
_MOST_WITH_POSITIONS = 1024


def suits_kernel(scores: Scores, policy: jmp.Policy) -> bool:
    """In float32 the kernel would gain little, as its products could not use the tensor cores."""
    (_, _, queries, depth), time = scores.query.shape, scores.key.shape[2]
    if scores.by_position and max(queries, time) > _MOST_WITH_POSITIONS:
        return False
    if policy.compute_dtype == jnp.float32 or depth not in _DEPTHS:
        return False
    if min(queries, time) < _FEWEST or (target() == "tpu" and max(queries, time) > _MOST_ON_TPU):
        return False
    return has_known_rows(scores.query)


def attend_in_kernel(
    policy: jmp.Policy,
    rate: float,
    scores: Scores,
    values: Array,
    mask: Array | None,
    allowed: Array | None,
    keys: Keys | None,
) -> Array:
    (batch, heads, queries, _), time = scores.query.shape, scores.key.shape[2]
    bias = scores.by_position(Queries(None, queries)) if scores.by_position else None
    learnt = scores.query, scores.key, values, bias
    real = jnp.ones((1, time), bool) if mask is None else mask
    fixed = Operands(None, None, None, None, real[:, None, None].astype(jnp.int32))
    if allowed is not None:
        square = jnp.broadcast_to(allowed, (len(allowed), queries, time))
        fixed = fixed._replace(allowed=square[:, None].astype(jnp.int8))
    if keys is not None and rate:
        by_query = counters_of_part(keys, (heads, queries), (None, None))[..., None]
        fixed = fixed._replace(query_counter=by_query, key_counter=axis_counters(2, time)[None, None, None])
    is_split = jax.tree.map(lambda array: len(array) == batch, (learnt, fixed))
    return on_own_rows(partial(_attend, policy, rate, scores.scale), scores.query, is_split)(learnt, fixed)


def _dot(left: Array, right: Array, axes: tuple[int, int]) -> Array:
    """Multiplies two tiles in the dtype of `right`, summing over one axis of each."""
    numbers = ((axes[:1], axes[1:]), ((), ()))
    return jax.lax.dot_general(left.astype(right.dtype), right, numbers, "default", jnp.float32)


def _scores(tile: Operands) -> Array:
    by_content = _dot(tile.query, tile.key, (1, 1))
    return by_content if tile.bias is None else by_content + tile.bias


def _seen(tile: Operands) -> Array:
    seen: Array = (tile.mask if tile.allowed is None else tile.mask * tile.allowed.astype(jnp.int32)) != 0
    return seen


def _dropped(rate: float, tile: Operands, weights: Array) -> Array:
    if tile.query_counter is None:
        return weights
    return dropout_by_counters(weights, rate, tile.query_counter + tile.key_counter)


def _add_to_average(rate: float, tile: Operands, before: tuple[Array, Array, Array]) -> tuple[Array, ...]:
    """Adds a tile of keys to an online softmax, which rescales its sums whenever the peak rises."""
    mixed, old_peak, total = before
    scores = jnp.where(_seen(tile), _scores(tile), LOWEST)
    peak = jnp.maximum(old_peak, scores.max(axis=1, keepdims=True))
    weights, shrink = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
    mixed = shrink * mixed + _dot(_dropped(rate, tile, weights), tile.values, (1, 0))
    return mixed, peak, shrink * total + weights.sum(axis=1, keepdims=True)


def _weights_and_gradient(rate: float, tile: Operands) -> tuple[Array, Array]:
    """Returns a tile's weights after dropout, and the gradient of its scores."""
    weights = jnp.where(_seen(tile), jnp.exp(_scores(tile) - tile.peak - tile.log_total), 0.0)
    dropped = _dropped(rate, tile, weights)
    return dropped, dropped * _dot(tile.cotangent, tile.values, (1, 1)) - weights * tile.shared


def _add_to_query(rate: float, tile: Operands, before: tuple[Array]) -> tuple[Array, Array]:
    """Also returns the gradient of the tile's scores, which is that of its bias."""
    _, to_scores = _weights_and_gradient(rate, tile)
    return before[0] + _dot(to_scores, tile.key, (1, 0)), to_scores


def _add_to_key_and_values(rate: float, tile: Operands, before: tuple[Array, Array]) -> tuple[Array, Array]:
    dropped, to_scores = _weights_and_gradient(rate, tile)
    return before[0] + _dot(to_scores, tile.query, (0, 0)), before[1] + _dot(dropped, tile.cotangent, (0, 0))


def _product_flops(operands: Operands) -> int:
    return int(2 * operands.query.size * operands.key.shape[2])


def _forward(
    policy: jmp.Policy, rate: float, scale: float, learnt: Any, fixed: Operands
) -> tuple[Array, Any]:
    """Scaling and masking happen here, so that their gradients need no pass through memory of their own."""
    query, key, values, bias = learnt
    prepared = query * scale, key, without_padding(values, fixed.mask[:, 0, 0] != 0)
    # A stack then saves these, and not the projections that they come from, which may be float32.
    query, key, values = (checkpoint_name(array, WORTH_KEEPING) for array in policy.cast_to_compute(prepared))
    operands = fixed._replace(query=query, key=key, values=values, bias=bias)
    sweep = Sweep(
        "attention",
        "query",
        [(operands.query.shape[3], 0.0), (1, LOWEST), (1, 0.0)],
        partial(_add_to_average, rate),
        lambda mixed, peak, total: (mixed / total, peak, jnp.log(total)),
    )
    dtypes = stored_dtype(policy), jnp.float32, jnp.float32
    average = Average(*sweep(operands, dtypes, 2 * _product_flops(operands))).kept()
    return average.mixed.astype(jnp.float32), (operands, average)


def _backward(
    policy: jmp.Policy, rate: float, scale: float, saved: Any, cotangent: Array
) -> tuple[Any, None]:
    """One kernel gives the queries' gradient and another the rest, so that no sum needs atomics."""
    operands, average = saved
    rounded = policy.cast_to_compute(cotangent)
    pull = average.pulled(rounded.astype(jnp.float32))._replace(cotangent=rounded)
    operands, zeros, dtype = (
        operands._replace(**pull._asdict()),
        (cotangent.shape[3], 0.0),
        stored_dtype(policy),
    )
    has_bias = operands.bias is not None
    by_query = Sweep(
        "attention_to_queries",
        "query",
        [zeros],
        partial(_add_to_query, rate),
        lambda total: [total * scale],
        has_bias,
    )
    by_key = Sweep("attention_to_keys", "key", [zeros, zeros], partial(_add_to_key_and_values, rate))
    flops = _product_flops(operands)
    to_query, *to_bias = by_query(operands, [dtype] * (1 + has_bias), flops)
    found = to_query, *by_key(operands, [dtype, dtype], 3 * flops), to_bias[0] if has_bias else None
    return policy.cast_to_output(found), None


_attend = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0, 1, 2))
_attend.defvjp(_forward, _backward)
