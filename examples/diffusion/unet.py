"""The U-Net, which predicts the noise or the velocity of a latent from it, its noise level and a caption."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from pydantic import PositiveFloat, PositiveInt

from examples.diffusion.blocks import Attention, Residual, Upsample, as_sequence
from jaxspeech import Convolution, GroupNorm, LayerNorm, Linear, gelu


@dataclass(frozen=True)
class UNetConfig:
    """The keys of diffusers' UNet2DConditionModel. There, `attention_head_dim` counts the heads."""

    block_out_channels: tuple[PositiveInt, ...]
    down_block_types: tuple[Literal["CrossAttnDownBlock2D", "DownBlock2D"], ...]
    up_block_types: tuple[Literal["CrossAttnUpBlock2D", "UpBlock2D"], ...]
    cross_attention_dim: PositiveInt
    sample_size: PositiveInt
    attention_head_dim: PositiveInt | tuple[PositiveInt, ...] = 8
    layers_per_block: PositiveInt = 2
    in_channels: PositiveInt = 4
    out_channels: PositiveInt = 4
    norm_num_groups: PositiveInt = 32
    norm_eps: PositiveFloat = 1e-5
    use_linear_projection: bool = False

    def __post_init__(self) -> None:
        heads = (
            self.attention_head_dim if isinstance(self.attention_head_dim, tuple) else self.block_out_channels
        )
        if len({*map(len, (self.block_out_channels, self.down_block_types, self.up_block_types, heads))}) > 1:
            raise ValueError("its lists must have one entry for each level")

    def heads(self, level: int) -> int:
        heads = self.attention_head_dim
        return heads[level] if isinstance(heads, tuple) else heads


class TransformerBlock(nnx.Module):
    def __init__(self, width: int, text_width: int, heads: int) -> None:
        self.norm1, self.attn1 = LayerNorm(width), Attention(width, width, heads, bias=False)
        self.norm2, self.attn2 = LayerNorm(width), Attention(width, text_width, heads, bias=False)
        self.norm3, self.ff_in, self.ff_out = (
            LayerNorm(width),
            Linear(width, 8 * width),
            Linear(4 * width, width),
        )

    def __call__(self, stream: Array, text: Array) -> Array:
        stream += self.attn1(normed := self.norm1(stream), normed)
        stream += self.attn2(self.norm2(stream), text)
        values, gates = jnp.split(self.ff_in(self.norm3(stream)), 2, axis=-1)
        return stream + self.ff_out(values * gelu(gates))


class Transformer(nnx.Module):
    def __init__(self, config: UNetConfig, level: int) -> None:
        width = config.block_out_channels[level]
        self.norm = GroupNorm(width, config.norm_num_groups, 1e-6)
        # Versions 1 and 2 compute the same thing here, but store it in tensors of different shapes.
        self.proj_in, self.proj_out = (
            Linear(width, width) if config.use_linear_projection else Convolution(width, width, size=1)
            for _ in range(2)
        )
        self.block = TransformerBlock(width, config.cross_attention_dim, config.heads(level))

    def __call__(self, values: Array, text: Array) -> Array:
        stream = self.block(as_sequence(self.proj_in(self.norm(values))), text)
        return values + self.proj_out(stream.reshape(values.shape))


class Level(nnx.Module):
    """The residual blocks at one resolution, one for each of `inputs`, and the transformers after them."""

    def __init__(self, config: UNetConfig, level: int, inputs: list[int], transformers: int) -> None:
        width, timing = config.block_out_channels[level], 4 * config.block_out_channels[0]
        norm = config.norm_num_groups, config.norm_eps
        self.resnets = nnx.List([Residual(each, width, *norm, timing) for each in inputs])
        self.attentions = nnx.List([Transformer(config, level) for _ in range(transformers)])

    def layer(self, index: int, values: Array, time: Array, text: Array) -> Array:
        values = self.resnets[index](values, time)
        return self.attentions[index](values, text) if index < len(self.attentions) else values


class UNet(nnx.Module):
    def __init__(self, config: UNetConfig) -> None:
        widths, depth = config.block_out_channels, config.layers_per_block
        first, last = widths[0], len(widths) - 1
        self.time_in, self.time_out = Linear(first, 4 * first), Linear(4 * first, 4 * first)
        self.conv_in = Convolution(config.in_channels, first)
        self.down_blocks, self.up_blocks, skips = nnx.List(), nnx.List(), [first]
        for level, (width, kind) in enumerate(zip(widths, config.down_block_types, strict=True)):
            block = Level(config, level, [skips[-1], *[width] * (depth - 1)], depth if "Attn" in kind else 0)
            block.downsample = nnx.data(Convolution(width, width, stride=2) if level < last else None)
            skips += [width] * (depth + (level < last))
            self.down_blocks.append(block)
        self.mid_block = Level(config, last, [widths[-1]] * 2, transformers=1)
        for level, kind in zip(range(last, -1, -1), config.up_block_types, strict=True):
            inputs = [own + skips.pop() for own in (widths[min(level + 1, last)], *[widths[level]] * depth)]
            block = Level(config, level, inputs, depth + 1 if "Attn" in kind else 0)
            block.upsample = nnx.data(Upsample(widths[level]) if level else None)
            self.up_blocks.append(block)
        self.conv_norm_out = GroupNorm(first, config.norm_num_groups, config.norm_eps)
        self.conv_out = Convolution(first, config.out_channels)

    def __call__(self, latents: Array, timesteps: Array, text: Array) -> Array:
        time = self.time_out(jax.nn.silu(self.time_in(sinusoids(timesteps, self.time_in.kernel.shape[0]))))
        skips = [self.conv_in(latents)]
        for block in self.down_blocks:
            for index in range(len(block.resnets)):
                skips.append(block.layer(index, skips[-1], time, text))
            if block.downsample is not None:
                skips.append(block.downsample(skips[-1]))
        values = self.mid_block.layer(1, self.mid_block.layer(0, skips[-1], time, text), time, text)
        for block in self.up_blocks:
            for index in range(len(block.resnets)):
                values = block.layer(index, jnp.concatenate([values, skips.pop()], axis=-1), time, text)
            if block.upsample is not None:
                values = block.upsample(values)
        return self.conv_out(jax.nn.silu(self.conv_norm_out(values)))


def sinusoids(timesteps: Array, width: int) -> Array:
    frequencies = 10_000.0 ** -np.linspace(0, 1, width // 2, endpoint=False)
    angles = timesteps[:, None] * frequencies.astype(np.float32)
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)
