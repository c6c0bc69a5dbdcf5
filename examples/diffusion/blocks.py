"""The blocks that the U-Net and the autoencoder share. Images and latents have their channels last."""

import jax
from flax import nnx
from jax import Array

from jaxspeech import Convolution, DotProductAttention, GroupNorm, Linear


class Residual(nnx.Module):
    """Two convolutions with a skip connection. If it has a `timing` width, it also reads the noise level."""

    def __init__(self, inputs: int, outputs: int, groups: int, epsilon: float, timing: int = 0) -> None:
        self.norm1, self.conv1 = GroupNorm(inputs, groups, epsilon), Convolution(inputs, outputs)
        self.norm2, self.conv2 = GroupNorm(outputs, groups, epsilon), Convolution(outputs, outputs)
        self.time_emb_proj = Linear(timing, outputs) if timing else None
        self.conv_shortcut = Convolution(inputs, outputs, size=1) if inputs != outputs else None

    def __call__(self, values: Array, time: Array | None = None) -> Array:
        hidden = self.conv1(jax.nn.silu(self.norm1(values)))
        if self.time_emb_proj is not None and time is not None:
            hidden += self.time_emb_proj(jax.nn.silu(time))[:, None, None]
        hidden = self.conv2(jax.nn.silu(self.norm2(hidden)))
        return hidden + (values if self.conv_shortcut is None else self.conv_shortcut(values))


class Attention(nnx.Module):
    def __init__(self, width: int, source_width: int, heads: int, bias: bool) -> None:
        if width % heads:
            raise ValueError(f"{width} channels do not divide into {heads} heads")
        self.to_q, self.to_out = Linear(width, width, bias), Linear(width, width)
        self.to_k, self.to_v = Linear(source_width, width, bias), Linear(source_width, width, bias)
        self.attend = DotProductAttention(heads)

    def __call__(self, values: Array, source: Array) -> Array:
        return self.to_out(self.attend(self.to_q(values), self.to_k(source), self.to_v(source)))


class Upsample(nnx.Module):
    def __init__(self, width: int) -> None:
        self.conv = Convolution(width, width)

    def __call__(self, values: Array) -> Array:
        return self.conv(values.repeat(2, axis=1).repeat(2, axis=2))


def as_sequence(images: Array) -> Array:
    return images.reshape(len(images), -1, images.shape[-1])
