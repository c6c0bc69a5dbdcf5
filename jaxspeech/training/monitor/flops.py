"""Counts the FLOPs of a traced function's matrix products and convolutions.

XLA's own estimate is not used, as it counts a loop's body once and rematerialised work twice.
"""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxspeech.ops.forms import REPEATED_SCOPE

_Shape = tuple[int, ...]


def count_flops(traced: Any) -> int:
    """Counts FLOPs over all devices. A `while` counts as one iteration, a `cond` as its costliest branch."""
    jaxpr = traced.jaxpr.jaxpr
    return _in_jaxpr(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _in_jaxpr(jaxpr: Any) -> int:
    return sum(map(_in_equation, jaxpr.eqns))


def _in_equation(equation: Any) -> int:
    name, settings = equation.primitive.name, equation.params
    inner = list(jaxprs_in_params(settings))
    if not (inner or name in _PRODUCTS) or REPEATED_SCOPE in str(equation.source_info.name_stack):
        return 0
    if name in _PRODUCTS:
        left, right, result = (each.aval.shape for each in (*equation.invars[:2], *equation.outvars))
        return 2 * _PRODUCTS[name](left, right, result, settings)
    if name == "pallas_call":
        return int(settings["cost_estimate"].flops) if settings["cost_estimate"] else 0
    if name == "cond":
        return max(map(_in_jaxpr, inner))
    return _repeats(name, settings) * sum(map(_in_jaxpr, inner))


def _repeats(name: str, settings: dict[str, Any]) -> int:
    if name == "shard_map":
        return math.prod(settings["mesh"].shape[axis] for axis in settings["newly_manual_axes"])
    return int(settings["length"]) if name == "scan" else 1


def _in_product(left: _Shape, right: _Shape, result: _Shape, settings: dict[str, Any]) -> int:
    (contracted, _), _ = settings["dimension_numbers"]
    return math.prod(result) * math.prod(left[axis] for axis in contracted)


def _in_convolution(inputs: _Shape, kernel: _Shape, result: _Shape, settings: dict[str, Any]) -> int:
    """Counts a convolution's multiply-adds, leaving out those on zeros inserted by input dilation."""
    outputs = kernel[settings["dimension_numbers"].rhs_spec[0]]
    return math.prod(result) * math.prod(kernel) // max(outputs * math.prod(settings["lhs_dilation"]), 1)


_PRODUCTS = {"dot_general": _in_product, "conv_general_dilated": _in_convolution}
