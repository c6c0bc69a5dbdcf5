"""Runs a kernel on each device's own rows, as XLA cannot split a kernel over devices by itself."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec
from jaxtyping import Array


def has_known_rows(array: Array) -> bool:
    """Tells whether it is known, while tracing, which of the array's rows each device holds."""
    if (mesh := _mesh(array)).empty:
        return jax.device_count() == 1  # Or else the caller's `jit` may yet split the rows.
    return not (mesh.explicit_axes or mesh.manual_axes or len(array) % mesh.size)


def on_own_rows(function: Callable[..., Array], like: Array, is_split: Any) -> Callable[..., Array]:
    """Returns `function` for the devices of `like`. `is_split` tells which arguments have its rows."""
    if (mesh := _mesh(like)).size <= 1:
        return function
    rows = PartitionSpec(mesh.axis_names)
    specs = jax.tree.map(lambda split: rows if split else PartitionSpec(), is_split)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)


def _mesh(array: Array) -> Any:
    ambient = jax.sharding.get_abstract_mesh()
    return jax.typeof(array).sharding.mesh if ambient.empty else ambient
