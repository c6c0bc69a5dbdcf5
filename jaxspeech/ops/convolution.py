"""Convolutions over time, with hand-written versions for CPUs, where XLA's own have slow gradients."""

from functools import partial

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import FLOAT32, always_float32
from jaxspeech.ops.forms import tuned_for_accelerator, tuned_for_cpu
from jaxspeech.ops.native_convolution import native_convolution
from jaxspeech.ops.own_rows import on_own_rows
from jaxspeech.ops.product import linear
from jaxspeech.ops.windows import resized, windows

_BLOCK = 4


def _centred(inputs: Padded, taps: int, shift: int = 0) -> Float32[Array, "batch padded channel"]:
    return jnp.pad(inputs.filled(), ((0, 0), (taps // 2 + shift, (taps - 1) // 2 - shift), (0, 0)))


def depthwise_convolution(inputs: Padded, kernel: Float32[Array, "taps channel"], shift: int = 0) -> Padded:
    """Convolves each channel over time, keeping the length.

    The kernel is centred on each frame, then moved `shift` frames into the past. It always runs in float32,
    as it is not a matrix product and costs little.
    """
    padded = _centred(inputs, len(kernel), shift)
    if tuned_for_cpu():
        return inputs.with_values(_shifted_sum(padded, kernel))
    with always_float32():
        return inputs.with_values(native_convolution(padded, kernel[:, None], FLOAT32))


@jax.custom_vjp
def _shifted_sum(padded: Array, kernel: Array) -> Array:
    time = padded.shape[1] - len(kernel) + 1
    return sum((padded[:, tap : tap + time] * kernel[tap] for tap in range(len(kernel))), jnp.zeros(()))


def _shifted_sum_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Returns a depthwise convolution's gradients for its input and kernel.

    It pads `cotangent` once, whereas automatic differentiation would make a padded copy for every kernel tap.
    """
    padded, kernel = saved
    taps, time = len(kernel), cotangent.shape[1]
    spread = jnp.pad(cotangent, ((0, 0), (taps - 1, taps - 1), (0, 0)))
    to_kernel = jax.lax.map(
        lambda tap: (jax.lax.dynamic_slice_in_dim(padded, tap, time, axis=1) * cotangent).sum(axis=(0, 1)),
        jnp.arange(taps),
    )
    return _shifted_sum(spread, kernel[::-1]), to_kernel


_shifted_sum.defvjp(
    lambda padded, kernel: (_shifted_sum(padded, kernel), (padded, kernel)), _shifted_sum_backward
)


def halving_depthwise_convolution(
    image: Float32[Array, "batch time bin channel"], kernel: Float32[Array, "3 3 channel"]
) -> Float32[Array, "batch frame band channel"]:
    """Convolves each channel of an image with a 3 x 3 kernel at stride 2, without padding, in float32."""
    batch, time, bins, channels = image.shape
    frames, bands = (time - 1) // 2, (bins - 1) // 2
    # Reshaping stands in for strided slices, whose gradients are slow.
    even = resized(resized(image, 2 * frames + 2), 2 * bands + 2, axis=2)
    pairs = even.reshape(batch, frames + 1, 2, bands + 1, 2, channels)

    def tap(row: int, column: int) -> Array:
        down, across = slice(row // 2, row // 2 + frames), slice(column // 2, column // 2 + bands)
        return pairs[:, down, row % 2, across, column % 2] * kernel[row, column]

    return sum((tap(row, column) for row in range(3) for column in range(3)), jnp.zeros(()))


def grouped_convolution(
    inputs: Padded, kernel: Float32[Array, "group taps input output"], policy: jmp.Policy
) -> Padded:
    """Applies a grouped convolution over time, keeping the length.

    A kernel of even size sees one more past frame than future ones. On a CPU, each group runs as a matrix
    product: shifted copies of its kernel are put side by side, to compute several output frames at once.
    """
    groups, taps, width, _ = kernel.shape
    if not tuned_for_cpu():
        joined = jnp.moveaxis(kernel, 0, 2).reshape(taps, width, -1)
        convolve = on_own_rows(partial(native_convolution, policy=policy), inputs.values, (True, False))
        return inputs.with_values(convolve(_centred(inputs, taps), joined))
    batch, time, _ = inputs.values.shape
    blocks = -(-time // _BLOCK)
    padded = resized(_centred(inputs, taps), blocks * _BLOCK + taps - 1)

    @jax.checkpoint
    def one_group(operands: tuple[Array, Array]) -> Array:
        values, weights = operands
        shifts = [jnp.pad(weights, ((shift, _BLOCK - 1 - shift), (0, 0), (0, 0))) for shift in range(_BLOCK)]
        banded = jnp.concatenate(shifts, axis=-1).reshape((taps + _BLOCK - 1) * width, -1)
        spans = windows(values, taps + _BLOCK - 1, _BLOCK).reshape(batch, blocks, -1)
        return linear(spans, banded, policy).reshape(batch, blocks * _BLOCK, -1)

    by_group = jnp.moveaxis(padded.reshape(batch, -1, groups, width), 2, 0)
    outputs = jnp.moveaxis(jax.lax.map(one_group, (by_group, kernel)), 0, 2)
    return inputs.with_values(outputs[:, :time].reshape(batch, time, -1))


def strided_convolution(
    inputs: Float32[Array, "batch time input"],
    kernel: Float32[Array, "patch output"],
    stride: int,
    policy: jmp.Policy,
) -> Float32[Array, "batch frame output"]:
    """Convolves without padding. The kernel's rows are ordered (tap, channel)."""
    batch, time, width = inputs.shape
    taps = len(kernel) // width
    if tuned_for_accelerator() and time >= taps:
        return native_convolution(inputs, kernel.reshape(taps, width, -1), policy, stride, narrow=True)
    if tuned_for_cpu() and (taps, stride) == (3, 2) and time >= taps:
        return _paired_convolution(inputs, kernel, policy)
    return linear(windows(inputs, taps, stride).reshape(batch, -1, len(kernel)), kernel, policy)


def _paired_convolution(inputs: Array, kernel: Array, policy: jmp.Policy) -> Array:
    """Convolves with a kernel of size 3 at stride 2, with a sixth fewer multiplications than usual.

    Two neighbouring outputs read one input frame in common. As in Winograd's algorithm, they share a single
    product for that frame, so the pair takes 5 products instead of 6.
    """
    batch, time, width = inputs.shape
    frames = (time - 1) // 2
    fours = resized(inputs, 4 * (-(-frames // 2) + 1)).reshape(batch, -1, 4, width)
    first, second, middle, fourth = (fours[:, :-1, index] for index in range(4))
    shared = linear(middle, kernel[:width] + kernel[-width:], policy)  # both outputs read this frame
    early = linear(jnp.concatenate([first - middle, second], axis=-1), kernel[:-width], policy)
    late = linear(jnp.concatenate([fourth, fours[:, 1:, 0] - middle], axis=-1), kernel[width:], policy)
    return jnp.stack([shared + early, shared + late], axis=2).reshape(batch, -1, kernel.shape[1])[:, :frames]
