"""Runs a function on each device's own rows of a batch, where XLA would not split it over the devices.

XLA cannot split a Pallas kernel at all. For an FFT, a grouped convolution or a product over time-major
frames, it would gather the whole batch on every device.
"""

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


def on_own_rows(function: Callable[..., Array], like: Array, is_split: Any = True) -> Callable[..., Array]:
    """Returns `function` for the devices of `like`. `is_split` tells which arguments have its rows."""
    if (mesh := _mesh(like)).size <= 1 or not has_known_rows(like):
        return function
    rows = PartitionSpec(mesh.axis_names)
    specs = jax.tree.map(lambda split: rows if split else PartitionSpec(), is_split)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)


def _mesh(array: Array) -> Any:
    ambient = jax.sharding.get_abstract_mesh()
    return jax.typeof(array).sharding.mesh if ambient.empty else ambient
