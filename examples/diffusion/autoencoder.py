"""The variational autoencoder (VAE) between images, with values from -1 to 1, and the U-Net's latents."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from pydantic import PositiveFloat, PositiveInt

from examples.diffusion.blocks import Attention, Residual, Upsample, as_sequence
from jaxspeech import Convolution, GroupNorm

_EPSILON = 1e-6


@dataclass(frozen=True)
class AutoencoderConfig:
    """The keys of diffusers' AutoencoderKL."""

    block_out_channels: tuple[PositiveInt, ...]
    layers_per_block: PositiveInt = 1
    latent_channels: PositiveInt = 4
    norm_num_groups: PositiveInt = 32
    scaling_factor: PositiveFloat = 0.18215

    @property
    def factor(self) -> int:
        """How many pixels lie along each side of one latent."""
        return 2 ** (len(self.block_out_channels) - 1)


class Level(nnx.Module):
    def __init__(self, inputs: int, width: int, depth: int, groups: int) -> None:
        widths = [inputs, *[width] * (depth - 1)]
        self.resnets = nnx.List([Residual(each, width, groups, _EPSILON) for each in widths])

    def __call__(self, values: Array) -> Array:
        for block in self.resnets:
            values = block(values)
        return values


class Middle(Level):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__(width, width, 2, groups)
        self.attention_norm = GroupNorm(width, groups, _EPSILON)
        self.attention = Attention(width, width, heads=1, bias=True)

    def __call__(self, values: Array) -> Array:
        values = self.resnets[0](values)
        normed = as_sequence(self.attention_norm(values))
        return self.resnets[1](values + self.attention(normed, normed).reshape(values.shape))


class Encoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        widths, groups = config.block_out_channels, config.norm_num_groups
        self.conv_in, self.down_blocks = Convolution(3, widths[0]), nnx.List()
        for level, width in enumerate(widths):
            block = Level(widths[max(level - 1, 0)], width, config.layers_per_block, groups)
            halving = Convolution(width, width, stride=2, padding=(0, 1))
            block.downsample = nnx.data(halving if level < len(widths) - 1 else None)
            self.down_blocks.append(block)
        self.mid_block, self.conv_norm_out = (
            Middle(widths[-1], groups),
            GroupNorm(widths[-1], groups, _EPSILON),
        )
        self.conv_out = Convolution(widths[-1], 2 * config.latent_channels)

    def __call__(self, images: Array) -> Array:
        values = self.conv_in(images)
        for block in self.down_blocks:
            values = block(values) if block.downsample is None else block.downsample(block(values))
        return self.conv_out(jax.nn.silu(self.conv_norm_out(self.mid_block(values))))


class Decoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        widths, groups = config.block_out_channels[::-1], config.norm_num_groups
        self.conv_in, self.mid_block = (
            Convolution(config.latent_channels, widths[0]),
            Middle(widths[0], groups),
        )
        self.up_blocks = nnx.List()
        for level, width in enumerate(widths):
            block = Level(widths[max(level - 1, 0)], width, config.layers_per_block + 1, groups)
            block.upsample = nnx.data(Upsample(width) if level < len(widths) - 1 else None)
            self.up_blocks.append(block)
        self.conv_norm_out, self.conv_out = (
            GroupNorm(widths[-1], groups, _EPSILON),
            Convolution(widths[-1], 3),
        )

    def __call__(self, latents: Array) -> Array:
        values = self.mid_block(self.conv_in(latents))
        for block in self.up_blocks:
            values = block(values) if block.upsample is None else block.upsample(block(values))
        return self.conv_out(jax.nn.silu(self.conv_norm_out(values)))


class Autoencoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        self.config, channels = config, config.latent_channels
        self.encoder, self.quant_conv = Encoder(config), Convolution(2 * channels, 2 * channels, size=1)
        self.decoder, self.post_quant_conv = Decoder(config), Convolution(channels, channels, size=1)

    def encode(self, images: Array) -> tuple[Array, Array]:
        """Returns the mean and the deviation of each latent, at the scale that the U-Net reads."""
        mean, log_variance = jnp.split(self.quant_conv(self.encoder(images)), 2, axis=-1)
        scale = self.config.scaling_factor
        return scale * mean, scale * jnp.exp(log_variance.clip(-30, 20) / 2)

    def decode(self, latents: Array) -> Array:
        return self.decoder(self.post_quant_conv(latents / self.config.scaling_factor))
