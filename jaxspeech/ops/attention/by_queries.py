"""Attention for a block of queries at a time. This form takes any scores, and runs on any device."""

from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.ops.attention.scores import Queries, Scores
from jaxspeech.ops.attention.softmax import Block, averaged, gradients, seen_keys
from jaxspeech.ops.forms import is_plain, tuned_for_cpu
from jaxspeech.ops.recomputing import WORTH_KEEPING, recomputed

# The most queries that are computed in one piece, and the largest block when there are more.
_CPU_QUERIES = (512, 192)
_ACCELERATOR_QUERIES = (1024, 512)


def attend_by_queries(
    policy: jmp.Policy,
    rate: float,
    scores: Scores,
    values: Array,
    mask: Array | None,
    allowed: Array | None,
    keys: Keys | None,
) -> Array:
    def block(these: Queries) -> Array:
        own = allowed if allowed is None or allowed.shape[1] == 1 else these.of(allowed)
        place = Block(seen_keys(mask, own), keys, (None, these.first, None))
        mixed: Array = _average(policy, rate, scores.of(these, policy), values, place)
        return mixed

    queries = scores.query.shape[2]
    if (count := _block_size(queries)) is None:
        return block(Queries(None, queries))
    kept = jax.checkpoint_policies.save_only_these_names(WORTH_KEEPING)
    lean = recomputed(lambda first: block(Queries(first, count)), kept)
    blocks = jnp.moveaxis(jax.lax.map(lean, jnp.arange(0, queries, count)), 0, 2)
    return blocks.reshape(*values.shape[:2], -1, values.shape[-1])[:, :, :queries]


def _block_size(queries: int) -> int | None:
    whole, most = _CPU_QUERIES if tuned_for_cpu() else _ACCELERATOR_QUERIES
    if is_plain() or queries <= whole:
        return None
    even = -(-queries // -(-queries // most))
    return -(-even // 8) * 8


def _forward(policy: jmp.Policy, rate: float, *operands: Any) -> tuple[Array, Any]:
    average = averaged(policy, rate, *operands).kept()
    return average.mixed, (*operands, average)


def _backward(policy: jmp.Policy, rate: float, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    scores, values, block, average = saved
    return *gradients(policy, rate, scores, values, block, average.pulled(cotangent)), None


_average = jax.custom_vjp(lambda *arguments: averaged(*arguments).mixed, nondiff_argnums=(0, 1))
_average.defvjp(_forward, _backward)
