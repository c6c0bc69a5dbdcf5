"""Attention for a few heads of one row at a time, so that their scores stay in a CPU's cache.

It takes about half the time of blocks of queries, whose gradients for the keys and values must be added up.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.ops.attention.scores import Scores, compared
from jaxspeech.ops.attention.softmax import Average, Block, Pull, averaged, gradients, seen_keys
from jaxspeech.ops.forms import REPEATED_SCOPE, devices_in_use, tuned_for_cpu
from jaxspeech.ops.product import product

# A row with fewer scores than this is not worth a turn of the loop.
_FEWEST_SCORES = 2**18
# Heads are taken together up to the first number of scores. One head alone may have up to the second.
_GROUP_SCORES, _MOST_SCORES = 2**20, 2**22


def suits_heads(scores: Scores) -> bool:
    # Devices that each hold some of the rows would all have to loop over every row.
    if not tuned_for_cpu() or devices_in_use() > 1 or scores.by_position:
        return False
    _, heads, queries, _ = scores.query.shape
    return _FEWEST_SCORES / heads <= queries * scores.key.shape[2] <= _MOST_SCORES


def attend_by_heads(
    policy: jmp.Policy,
    rate: float,
    scores: Scores,
    values: Array,
    mask: Array | None,
    allowed: Array | None,
    keys: Keys | None,
) -> Array:
    mixed: Array = _attend(policy, rate, (scores.query, scores.key, values), (mask, allowed, keys))
    return mixed


def _map_groups(function: Callable[..., Any], operands: tuple[Any, ...], by_row: Any) -> Any:
    """Calls `function(block, *operands)` on each group of heads, and joins the results.

    The operands start with the queries and the keys. They and the results have axes for rows and heads.
    """
    (batch, heads, queries, _), time = operands[0].shape, operands[1].shape[2]
    fitting = (size for size in range(1, heads + 1) if size * queries * time <= _GROUP_SCORES)
    together = max((size for size in fitting if heads % size == 0), default=1)

    def one_group(indexed: tuple[Array, Any]) -> Any:
        row, head = jnp.divmod(indexed[0], heads)
        mask, allowed, keys = jax.tree.map(
            lambda array: array if array.shape[:1] != (batch,) else array[row, None], by_row
        )
        return function(Block(seen_keys(mask, allowed), keys, (head, None, None)), *indexed[1])

    groups = jax.tree.map(lambda array: array.reshape(-1, 1, together, *array.shape[2:]), operands)
    results = jax.lax.map(one_group, (jnp.arange(0, batch * heads, together), groups))
    return jax.tree.map(lambda array: array.reshape(batch, heads, *array.shape[3:]), results)


def _average(policy: jmp.Policy, rate: float, operands: tuple[Array, ...], by_row: Any) -> Average:
    def of_group(block: Block, query: Array, key: Array, values: Array) -> Average:
        return averaged(policy, rate, compared(query, key, policy), values, block)

    average: Average = _map_groups(of_group, operands, by_row)
    return average


def _forward(policy: jmp.Policy, rate: float, operands: tuple[Array, ...], by_row: Any) -> tuple[Array, Any]:
    average = _average(policy, rate, operands, by_row).kept()
    return average.mixed, (operands, by_row, average)


def _backward(policy: jmp.Policy, rate: float, saved: Any, cotangent: Array) -> tuple[Any, None]:
    def of_group(block: Block, query: Array, key: Array, values: Array, pull: Pull) -> tuple[Array, ...]:
        with jax.named_scope(REPEATED_SCOPE):
            scores = compared(query, key, policy)
        to_scores, to_values = gradients(policy, rate, scores, values, block, pull)
        to_query = product("bhqt,bhtd->bhqd", to_scores, key, policy)
        return to_query, product("bhqd,bhqt->bhdt", query, to_scores, policy).mT, to_values

    operands, by_row, average = saved
    return _map_groups(of_group, (*operands, average.pulled(cotangent)), by_row), None


_attend = jax.custom_vjp(lambda *arguments: _average(*arguments).mixed, nondiff_argnums=(0, 1))
_attend.defvjp(_forward, _backward)
