"""The matrix product behind every layer: operands in the policy's dtype, sums and result in float32."""

from typing import Any

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array, Float, Float32

from jaxspeech.core.policy import always_float32
from jaxspeech.ops.forms import tuned_for_accelerator, tuned_for_cpu

_WIDE = 512


def product(
    equation: str,
    left: Float[Array, "..."],
    right: Float[Array, "..."],
    policy: jmp.Policy,
    narrow: bool = False,
) -> Array:
    """Computes a two-operand `jnp.einsum` and its gradients in the policy's dtype, with float32 results.

    Of the equation's three terms (`left`, `right` and the result), each index must appear in at least two.
    Batch indices must come first in all three terms, and `left` must have exactly two other indices.

    The gradient of `left` passes through memory in the `stored_dtype`, and with `narrow` so does the result.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        left, right = _varying_like(right, left), _varying_like(left, right)
    result: Array = _product(equation, policy, narrow, left.astype(jnp.float32), right.astype(jnp.float32))
    return result


def linear(
    inputs: Float[Array, "*batch input"],
    kernel: Float[Array, "input output"],
    policy: jmp.Policy,
    narrow: bool = False,
) -> Float32[Array, "*batch output"]:
    outputs = product("ni,io->no", inputs.reshape(-1, inputs.shape[-1]), kernel, policy, narrow)
    return outputs.reshape(*inputs.shape[:-1], kernel.shape[-1])


def shallow_linear(
    inputs: Float32[Array, "*batch input"], kernel: Float32[Array, "input output"]
) -> Float32[Array, "*batch output"]:
    """Multiplies a handful of inputs, such as a first convolution's taps, in float32.

    On an accelerator it is a plain sum, which fuses with what follows, so the wide result is never stored.
    """
    if tuned_for_accelerator():
        return sum((inputs[..., index, None] * row for index, row in enumerate(kernel)), jnp.zeros(()))
    with always_float32():
        return jnp.matmul(inputs, kernel)


def stored_dtype(policy: jmp.Policy) -> Any:
    """Returns the dtype in which an activation is kept between a product and the next op.

    It is bfloat16 under that policy on an accelerator, where memory traffic sets the speed. It is never
    float16, in which a sum may overflow.
    """
    return jnp.bfloat16 if tuned_for_accelerator() and policy.compute_dtype == jnp.bfloat16 else jnp.float32


def with_narrow_gradient(outputs: Array, policy: jmp.Policy) -> Array:
    """Returns a layer's outputs unchanged, but has their gradient stored once, in the `stored_dtype`.

    XLA would otherwise store it in float32 for the bias, and again in bfloat16 for the products.
    """
    result: Array = outputs if stored_dtype(policy) == jnp.float32 else _with_bfloat16_gradient(outputs)
    return result


def _rounded_gradient(_: None, cotangent: Array) -> tuple[Array]:
    return (jax.lax.optimization_barrier(cotangent.astype(jnp.bfloat16)).astype(jnp.float32),)


_with_bfloat16_gradient = jax.custom_vjp(lambda values: values)
_with_bfloat16_gradient.defvjp(lambda values: (values, None), _rounded_gradient)


def product_precision(policy: jmp.Policy) -> jax.lax.Precision | None:
    """Returns the `precision` argument for a matrix product: HIGHEST under a float32 policy, else None.

    By default, GPUs and TPUs round float32 operands to fewer bits.
    """
    return jax.lax.Precision.HIGHEST if policy.compute_dtype == jnp.float32 else None


def _einsum(equation: str, policy: jmp.Policy, narrow: bool, left: Array, right: Array) -> Array:
    if narrow and (dtype := stored_dtype(policy)) != jnp.float32:
        operands, float32_sums = (
            policy.cast_to_compute((left, right)),
            jax.lax.DotAlgorithmPreset.BF16_BF16_F32,
        )
        stored = jnp.einsum(equation, *operands, precision=float32_sums, preferred_element_type=dtype)
        widened: Array = policy.cast_to_output(stored)
        return widened
    if not tuned_for_cpu() or policy.compute_dtype != jnp.bfloat16:
        return _multiply(equation, policy, left, right)
    # On a CPU, XLA has bfloat16 kernels only for row-major operands whose left one is summed over its
    # last axis. It widens others to float32, and fails at run time if it folds a transpose in later.
    left_axes, right_axes, result_axes = _axes(equation)
    if left_axes[-1] in result_axes:
        left, left_axes = left.mT, left_axes[:-2] + left_axes[-1] + left_axes[-2]
    result = _multiply(f"{left_axes},{right_axes}->{result_axes}", policy, _pinned(left), _pinned(right))
    return _pinned(result)


def _multiply(equation: str, policy: jmp.Policy, left: Array, right: Array) -> Array:
    precision = product_precision(policy)
    left, right = policy.cast_to_compute((left, right))
    result: Array = policy.cast_to_output(
        jnp.einsum(equation, left, right, precision=precision, preferred_element_type=jnp.float32)
    )
    return result


def _pinned(array: Array) -> Array:
    """Returns `array` unchanged, but forces XLA to store it in row-major order.

    An optimisation barrier keeps XLA from merging a neighbouring transpose into a matrix product.
    """
    barred: Array = jax.lax.optimization_barrier(array.reshape(1, *array.shape))
    return barred.reshape(array.shape)


def _varying_like(other: Array, array: Array) -> Array:
    """Under `shard_map`, a custom gradient must vary over just the devices that its operand varies over."""
    return jnp.where(other.ravel()[:1].sum() > 0, array, array)


def _axes(equation: str) -> list[str]:
    return equation.replace("->", ",").split(",")


# Without a custom gradient, JAX would not cast the cotangent, and the backward pass would run in float32.
_product = jax.custom_vjp(_einsum, nondiff_argnums=(0, 1, 2))


def _forward(
    equation: str, policy: jmp.Policy, narrow: bool, left: Array, right: Array
) -> tuple[Array, tuple[Array, Array]]:
    # `right` is usually a weight, which is in memory anyway; a cast copy would be kept as well.
    return _einsum(equation, policy, narrow, left, right), (policy.cast_to_compute(left), right)


def _backward(
    equation: str, policy: jmp.Policy, narrow: bool, saved: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    left, right = saved
    left_axes, right_axes, result_axes = _axes(equation)
    to_left = _einsum(f"{result_axes},{right_axes}->{left_axes}", policy, True, cotangent, right)
    if equation == "ni,io->no" and tuned_for_cpu() and _WIDE <= len(right) <= right.shape[1]:
        # A real transpose and a plain product beat the transposed product that XLA would fold them into.
        return to_left, _einsum("in,no->io", policy, False, _pinned(left.T), cotangent)
    return to_left, _einsum(f"{left_axes},{result_axes}->{right_axes}", policy, False, left, cotangent)


_product.defvjp(_forward, _backward)
