"""Layers for channels-last images, such as spectrograms."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.parameters import parameter
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.image_convolution import image_convolution
from jaxspeech.ops.product import linear


class Convolution(Linear):
    """A square convolution, as a linear layer on patches, so that it follows the policy and takes LoRA.

    The kernel's rows are ordered (row, column, channel). `padding` is the zeros on each side, or those
    before and after, and by default keeps the size at a stride of 1.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 3,
        stride: int = 1,
        padding: int | tuple[int, int] | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(size * size * inputs, outputs, bias)
        padding = ((size - 1) // 2, size // 2) if padding is None else padding
        self.size, self._stride = size, stride
        self._padding = (padding, padding) if isinstance(padding, int) else padding

    def __call__(
        self, inputs: Float32[Array, "batch height width input"]
    ) -> Float32[Array, "batch row column output"]:
        def convolved(kernel: Array) -> Array:
            square = kernel.astype(jnp.float32).reshape(self.size, self.size, inputs.shape[-1], -1)
            return image_convolution(inputs, square, self.policy, self._stride, self._padding)

        outputs = convolved(self.kernel[...])
        if self.lora is not None:
            outputs += linear(
                convolved(self.lora.down[...]) * self.lora.scale, self.lora.up[...], self.policy
            )
        return outputs if self.bias is None else outputs + self.bias[...]


class GroupNorm(nnx.Module):
    """Normalises each group of channels over all the places of one row, in float32. It knows no padding."""

    def __init__(self, width: int, groups: int, epsilon: float = 1e-5) -> None:
        if width % groups:
            raise ValueError(f"{width} channels do not divide into {groups} groups")
        self.scale = parameter(width, mean=1.0)
        self.bias = parameter(width)
        self._groups, self._epsilon = groups, epsilon

    def __call__(self, inputs: Float32[Array, "batch *place width"]) -> Float32[Array, "batch *place width"]:
        flat = inputs.reshape(len(inputs), -1, inputs.shape[-1])

        def group_mean(values: Array) -> Array:
            means = values.mean(axis=1).reshape(len(values), 1, self._groups, -1).mean(axis=-1)
            return means.repeat(values.shape[-1] // self._groups, axis=-1)

        centred = flat - group_mean(flat)
        scale = jax.lax.rsqrt(group_mean(jnp.square(centred)) + self._epsilon) * self.scale[...]
        return (centred * scale + self.bias[...]).reshape(inputs.shape)
