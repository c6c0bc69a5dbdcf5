"""XLA's own convolution, with operands in the policy's dtype and float32 sums, forward and backward."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array, Float32

from jaxspeech.ops.product import product_precision, stored_dtype


def native_convolution(
    inputs: Float32[Array, "batch *space input"],
    kernel: Float32[Array, "*taps group_input output"],
    policy: jmp.Policy,
    stride: int = 1,
    narrow: bool = False,
) -> Float32[Array, "batch *place output"]:
    """Convolves over one or two axes, without padding. `narrow` is as for `product`.

    cuDNN cannot give a float32 result from half-precision operands, so on a GPU XLA widens them again.
    """
    outputs: Array = _convolution(policy, stride, narrow, inputs, kernel.astype(jnp.float32))
    return outputs


def _convolved(
    policy: jmp.Policy, narrow: bool, layouts: str, left: Array, right: Array, **settings: Any
) -> Array:
    """`layouts` gives the axes of the operands and the result, with a dot for those that are convolved."""
    space = "HW"[: left.ndim - 2]
    of_left, of_right, of_result = layouts.replace(".", space).split()
    left, right = policy.cast_to_compute((left, right))
    settings = {"window_strides": (1,) * len(space), "padding": "VALID"} | settings
    outputs = jax.lax.conv_general_dilated(
        left,
        right,
        **settings,
        dimension_numbers=(of_left, of_right, of_result),
        precision=product_precision(policy),
        preferred_element_type=stored_dtype(policy) if narrow else jnp.float32,
    )
    widened: Array = policy.cast_to_output(outputs)
    return widened


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _convolution(policy: jmp.Policy, stride: int, narrow: bool, inputs: Array, kernel: Array) -> Array:
    strides, groups = (stride,) * (inputs.ndim - 2), inputs.shape[-1] // kernel.shape[-2]
    return _convolved(
        policy, narrow, "N.C .IO N.C", inputs, kernel, window_strides=strides, feature_group_count=groups
    )


def _forward(
    policy: jmp.Policy, stride: int, narrow: bool, inputs: Array, kernel: Array
) -> tuple[Array, Any]:
    return _convolution(policy, stride, narrow, inputs, kernel), (policy.cast_to_compute(inputs), kernel)


def _backward(
    policy: jmp.Policy, stride: int, narrow: bool, saved: Any, cotangent: Array
) -> tuple[Array, Array]:
    """JAX's own gradients would not round `cotangent`, and would round the kernel's gradient."""
    inputs, kernel = saved
    *taps, width, _ = kernel.shape
    strides, groups = (stride,) * len(taps), inputs.shape[-1] // width
    transposed = kernel.reshape(*taps, width, groups, -1).swapaxes(-3, -1).reshape(*taps, -1, groups * width)
    # XLA picks cuDNN's kernel for an input's gradient only if the flip comes last.
    mirrored = jnp.flip(policy.cast_to_compute(transposed), range(len(taps)))
    sizes = zip(taps, inputs.shape[1:-1], cotangent.shape[1:-1], strict=True)
    edges = [(tap - 1, size - (places - 1) * stride - 1) for tap, size, places in sizes]
    spreading = {"padding": edges, "lhs_dilation": strides, "feature_group_count": groups}
    to_inputs = _convolved(policy, True, "N.C .IO N.C", cotangent, mirrored, **spreading)
    # Negative padding drops the inputs past the last window, which no output has read.
    unread = [(0, tap - 1 - end) for tap, (_, end) in zip(taps, edges, strict=True)]
    gathering = {"padding": unread, "rhs_dilation": strides, "batch_group_count": groups}
    return to_inputs, _convolved(policy, False, "C.N I.O .NC", inputs, cotangent, **gathering)


_convolution.defvjp(_forward, _backward)
