"""Gradient diagnostics: norms by module, samples for histograms, and the module where an overflow began."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.parameters import Parameters
from jaxspeech.ops.update import updated_if
from jaxspeech.training.monitor.graph import module_of

_SAMPLE = 2**16
# A prime above any array's size, so that its multiples fall on every row and column alike.
_SCATTER = 2_654_435_761


def layer_squares(
    gradients: Parameters, is_stacked: Callable[[str], bool], wanted: Bool[Array, ""]
) -> Float32[Array, " layer"]:
    """Returns each layer's squared norm in the stacked gradients, in name order, or zeros if not `wanted`.

    The step computes these itself, because its gradients are gone by the time that its overflow is noticed.
    """
    stacks = [gradients[name] for name in sorted(gradients) if is_stacked(name)]
    zeros = jnp.zeros(sum(map(len, stacks)), jnp.float32)

    def squares(_: Array) -> Array:
        return jnp.concatenate([jnp.square(stack).sum(axis=range(1, stack.ndim)) for stack in stacks])

    return updated_if(wanted, squares, zeros) if stacks else zeros


def squares_by_name(
    metrics: Mapping[str, np.ndarray], trained: Parameters, is_stacked: Callable[[str], bool]
) -> dict[str, np.ndarray]:
    """Returns each gradient's squared norm from a step's metrics: one for each layer, if it is stacked."""
    squares, layers = (
        dict(zip(sorted(trained), metrics["squared_norms"], strict=True)),
        metrics["layer_squares"],
    )
    for name in filter(is_stacked, sorted(trained)):
        squares[name], layers = np.split(layers, [len(trained[name])])
    return squares


@partial(jax.jit, static_argnames="whole")
def samples(arrays: Parameters, scale: float, whole: jax.NamedSharding) -> Parameters:
    """Returns a sample of each array's values, divided by `scale`, for histograms.

    A small array is sampled in full. `whole` is the replicated sharding that the results are given.
    """

    def sample(array: Array) -> Array:
        places = np.arange(min(array.size, _SAMPLE), dtype=np.int64) * _SCATTER % array.size
        index = np.unravel_index(np.sort(places), array.shape or (1,))[: array.ndim]
        return array[index].astype(jnp.float32) / scale

    return dict(jax.lax.with_sharding_constraint(jax.tree.map(sample, arrays), whole))


def norms_by_module(names: Sequence[str], squared_norms: np.ndarray) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, square in zip(names, squared_norms.tolist(), strict=True):
        totals[module_of(name)] += square
    return {module: total**0.5 for module, total in totals.items()}


def first_not_finite(
    sums: Mapping[str, np.ndarray], order: Sequence[str], stack_of: Callable[[str], str | None]
) -> str | None:
    """Names the first module of the backward pass whose gradient is not finite, or returns None.

    `sums` holds each parameter's squared gradient norm, and `order` lists the modules in forward order.
    `stack_of` gives the path of the stack of layers that a parameter is in, if any. Such a parameter has one
    norm for each layer, and the result then names the layer too.
    """
    places = {module: place for place, module in enumerate(order)}
    found = []
    for name, layers in sums.items():
        if len(bad := np.flatnonzero(~np.isfinite(layers))):
            module, stack = module_of(name), stack_of(name)
            own = places.get(module, -1)
            in_stack = [place for each, place in places.items() if stack and each.startswith(stack)]
            start = min(in_stack, default=own)
            found.append((start, bad[-1], own, f"{module} (layer {bad[-1]})" if stack else module))
    return max(found)[-1] if found else None
