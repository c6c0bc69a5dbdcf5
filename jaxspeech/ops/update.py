"""An update of large arrays that may have to be left out."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxspeech.ops.forms import tuned_for_cpu

_Tree = TypeVar("_Tree")


def updated_if(wanted: Bool[Array, ""], update: Callable[[_Tree], _Tree], old: _Tree) -> _Tree:
    """`update(old)` or `old`.

    To select, a CPU first copies Adam's moments, and so it branches. A GPU selects in the update's own pass,
    and for a branch would make the host wait.
    """
    new: _Tree = (
        jax.lax.cond(wanted, update, lambda same: same, old)
        if tuned_for_cpu()
        else jax.tree.map(lambda after, before: jnp.where(wanted, after, before), update(old), old)
    )
    return new
