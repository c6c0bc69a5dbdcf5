"""Tries the fused attention kernel against the unfused form, once, before a model may use it."""

import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jmp
import numpy as np

from jaxspeech.core.errors import first_line
from jaxspeech.core.keys import Keys
from jaxspeech.ops.attention.by_queries import attend_by_queries
from jaxspeech.ops.attention.fused import attend_in_kernel
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.attention.tiles import tile_side
from jaxspeech.ops.forms import runs_here

_log = logging.getLogger(__name__)

# The largest error allowed, as a share of a result's norm. Rounding to bfloat16 gives about 0.004.
_TOLERANCE = 0.02


class Variant(NamedTuple):
    """What changes the kernel's code, other than the lengths."""

    policy: jmp.Policy
    depth: int
    dropout_rate: float
    has_allowed: bool


def is_trusted(variant: Variant) -> bool:
    return not runs_here() or _passes(variant)


@functools.cache
def _passes(variant: Variant) -> bool:
    try:
        # The caller is being traced. JAX's tracing is by thread, so a new one really runs the kernel.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(_kernel_error, variant).result()
    except Exception as failure:  # A compiler may raise anything.
        problem = f"fails on this device ({first_line(failure)})"
    else:
        if error <= _TOLERANCE:
            return True
        problem = f"is wrong on this device, by {error:.2g} of its result"
    _log.warning(f"the fused attention kernel {problem}, so a slower form is used")
    return False


def _kernel_error(variant: Variant) -> float:
    """Returns the kernel's largest relative error in outputs and gradients, on ragged rows of a few tiles."""
    generator, side = np.random.default_rng(0), tile_side()
    queries, time = side + 5, 2 * side + 3
    query, cotangent = generator.standard_normal((2, 2, 2, queries, variant.depth), np.float32)
    key, values = generator.standard_normal((2, 2, 2, time, variant.depth), np.float32)
    mask = jnp.arange(time) < jnp.array([[time], [side + 1]])
    allowed = jnp.tri(queries, time, side, dtype=bool)[None] if variant.has_allowed else None

    @functools.partial(jax.jit, static_argnums=0)
    def both_passes(form: Any, *learnt: jax.Array) -> tuple[jax.Array, ...]:
        def run(query: jax.Array, key: jax.Array, values: jax.Array) -> Any:
            scores, keys = Scores(query * variant.depth**-0.5, key), Keys.derive(0, 0, jnp.arange(2))
            return form(variant.policy, variant.dropout_rate, scores, values, mask, allowed, keys)

        mixed, backward = jax.vjp(run, *learnt)
        return mixed, *backward(cotangent)

    found, expected = (
        both_passes(form, query, key, values) for form in (attend_in_kernel, attend_by_queries)
    )
    pairs = jax.device_get(list(zip(found, expected, strict=True)))
    return float(np.max([np.linalg.norm(ours - right) / np.linalg.norm(right) for ours, right in pairs]))
