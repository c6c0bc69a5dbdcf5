"""Rematerialisation for the body of a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

# The `checkpoint_name` of results that rematerialisation should save instead of recomputing.
WORTH_KEEPING = "attended"


def recomputed(body: Callable[..., Any], policy: Callable[..., bool] | None = None) -> Callable[..., Any]:
    """Returns a loop's `body`, of which the backward pass recomputes all that `policy` does not save."""
    checkpoint = partial(jax.checkpoint, prevent_cse=False, policy=policy)
    # With only one checkpoint, JAX moves each mask and constant out of the loop at the full size to which it
    # is broadcast, and every turn then reads it from memory.
    twice: Callable[..., Any] = checkpoint(checkpoint(body))
    return twice
