"""Convolution over the two axes of an image, in the form that is fastest for its size and device."""

from typing import Any

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from jaxtyping import Array, Float32

from jaxspeech.core.policy import FLOAT32
from jaxspeech.ops.forms import devices_in_use, tuned_for_cpu
from jaxspeech.ops.native_convolution import native_convolution
from jaxspeech.ops.product import linear

# Up to this many places, reading the kernel takes most of the time, and a plain product reads it fastest.
_FEW_PLACES = 256
# Winograd's transforms pay only from this many places and channels. A strip's tiles stay in the cache.
_MANY_PLACES, _MANY_CHANNELS, _STRIP_TILES = 4096, 64, 256
# These are F(4, 3) of Lavin and Gray (2016), which makes 4 outputs of a 3-tap filter with 6 products.
_OF_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_OUTPUTS = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def image_convolution(
    images: Float32[Array, "batch height width input"],
    kernel: Float32[Array, "size size input output"],
    policy: jmp.Policy,
    stride: int,
    padding: tuple[int, int],
) -> Float32[Array, "batch row column output"]:
    """Convolves images that get `padding` zeros before and after each of their two axes."""
    size, (_, height, width, _) = len(kernel), images.shape
    if (size, stride, padding) == (3, 1, (1, 1)) and _suits_winograd(images, kernel, policy):
        outputs: Array = _winograd(images, kernel)
        return outputs
    padded = jnp.pad(images, ((0, 0), padding, padding, (0, 0)))
    if stride > 1 or (size > 1 and (height * width > _FEW_PLACES or not tuned_for_cpu())):
        return native_convolution(padded, kernel, policy, stride)
    rows, columns = padded.shape[1] - size + 1, padded.shape[2] - size + 1
    patches = [padded[:, y : y + rows, x : x + columns] for y in range(size) for x in range(size)]
    return linear(jnp.concatenate(patches, axis=-1), kernel.reshape(-1, kernel.shape[-1]), policy)


def _suits_winograd(images: Array, kernel: Array, policy: jmp.Policy) -> bool:
    # The transforms would magnify half precision's rounding, and each device would loop over every row.
    if not tuned_for_cpu() or policy.compute_dtype != jnp.float32 or devices_in_use() > 1:
        return False
    _, height, width, _ = images.shape
    large = height * width >= _MANY_PLACES and min(kernel.shape[2:]) >= _MANY_CHANNELS
    return large and height % 4 == width % 4 == 0


@jax.custom_vjp
def _winograd(images: Array, kernel: Array) -> Array:
    """Computes a 3 x 3 convolution in tiles of 4 x 4 outputs, with a quarter of the multiplications."""
    batch, height, width, channels = images.shape
    down, across = height // 4, width // 4
    rows = max(size for size in range(1, max(_STRIP_TILES // across, 1) + 1) if down % size == 0)
    taps = _transformed(_OF_TAPS, kernel).reshape(36, *kernel.shape[2:])
    padded = jnp.pad(images, ((0, 0), (1, 3), (1, 3), (0, 0)))

    def strip(index: Array) -> Array:
        image, first = jnp.divmod(index * rows, down)
        pixels = jax.lax.dynamic_slice(padded, (image, 4 * first, 0, 0), (1, 4 * rows + 4, *padded.shape[2:]))
        # A tile reads 6 x 6 pixels: its own 4 x 4, and the first two of the next tile on each axis.
        tiles = pixels.reshape(rows + 1, 4, across + 1, 4, channels).transpose(1, 3, 0, 2, 4)
        tiles = jnp.concatenate([tiles[:, :, :-1], tiles[:2, :, 1:]], axis=0)
        tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[:, :2, :, 1:]], axis=1)
        products = _transformed(_OF_INPUTS, tiles).reshape(36, -1, channels) @ taps
        return _transformed(_TO_OUTPUTS, products).reshape(4, 4, rows, across, -1).transpose(2, 0, 3, 1, 4)

    strips: Array = jax.lax.map(strip, jnp.arange(batch * down // rows))
    return strips.reshape(batch, height, width, -1)


def _transformed(matrix: Any, values: Array) -> Array:
    """Applies `matrix` along both leading axes of `values`, as one product, and flattens the other axes."""
    both = np.kron(matrix, matrix).astype(np.float32)
    return jnp.matmul(both, values.reshape(both.shape[1], -1))


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, kernel = saved
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    (to_kernel,) = jax.vjp(lambda taps: native_convolution(padded, taps, FLOAT32), kernel)[1](cotangent)
    return _winograd(cotangent, kernel[::-1, ::-1].swapaxes(2, 3)), to_kernel


_winograd.defvjp(lambda images, kernel: (_winograd(images, kernel), (images, kernel)), _backward)
