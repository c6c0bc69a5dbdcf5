"""Stable Diffusion as a `jaxspeech.Trainable`: its loss, its sampler and its pictures for TensorBoard."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from examples.diffusion.autoencoder import Autoencoder, AutoencoderConfig
from examples.diffusion.schedule import Schedule
from examples.diffusion.text_encoder import TextEncoder, TextEncoderConfig
from examples.diffusion.unet import UNet, UNetConfig
from jaxspeech import Images, Keys, Losses, Pretrained, Rows, Trainable


@dataclass(frozen=True)
class Config:
    """The settings of each part, named as the subfolders of a diffusers folder are."""

    unet: UNetConfig
    vae: AutoencoderConfig
    text_encoder: TextEncoderConfig
    scheduler: Schedule


@dataclass(frozen=True)
class Sampling:
    """What to draw: the tokens of `prompts`, and of the empty prompt that guidance steers away from."""

    prompts: tuple[tuple[int, ...], ...]
    empty: tuple[int, ...]
    size: int
    steps: int = 25
    guidance: float = 7.5
    seed: int = 0


class StableDiffusion(Trainable, Pretrained):
    """If `shown` is set, the `pictures` summary samples it."""

    shown: Sampling | None = None

    def __init__(self, config: Config) -> None:
        self.config = config
        self.unet, self.vae = UNet(config.unet), Autoencoder(config.vae)
        self.text_encoder = TextEncoder(config.text_encoder)

    def loss(self, batch: Rows, keys: Keys | None = None) -> Losses:
        mean, deviation = self.vae.encode(from_bytes(batch.values["image"]))
        # Validation and the landscape pass no keys, so there each example always gets the same noise.
        spread, noise, timesteps = self.draws(keys or Keys.derive(0, 0, batch.numbers), mean.shape[1:])
        noisy, target = self.config.scheduler.noised(mean + deviation * spread, noise, timesteps)
        errors = jnp.square(self.unet(noisy, timesteps, self.text_encoder(batch.values["tokens"])) - target)
        return Losses({"denoising": batch.term(errors.mean(axis=(1, 2, 3)))})

    def draws(self, keys: Keys, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """Returns the autoencoder's noise, the diffusion's noise and a timestep, from each row's own key."""

        def of_row(key: Array) -> tuple[Array, Array, Array]:
            for_noise, for_time = jax.random.split(key)
            spread, noise = jax.random.normal(for_noise, (2, *shape))
            return (
                spread,
                noise,
                jax.random.randint(for_time, (), 0, self.config.scheduler.num_train_timesteps),
            )

        return jax.vmap(of_row)(keys.rows)

    def noise(self, sampling: Sampling) -> Array:
        """Returns the latents from which sampling starts. Each depends only on the seed and its place."""
        side = sampling.size // self.config.vae.factor
        keys = Keys.derive(sampling.seed, 0, jnp.arange(len(sampling.prompts)))
        return self.draws(keys, (side, side, self.config.vae.latent_channels))[1]

    def sample(self, sampling: Sampling) -> Array:
        """Returns a uint8 image for each prompt. They are drawn one at a time, to save memory."""

        def one(row: tuple[Array, Array]) -> Array:
            tokens, noise = row
            text = self.text_encoder(jnp.stack([jnp.array(sampling.empty), tokens]))

            def guided(latents: Array, timestep: Array) -> Array:
                unprompted, prompted = self.unet(jnp.stack([latents] * 2), jnp.full(2, timestep), text)
                return unprompted + sampling.guidance * (prompted - unprompted)

            return self.vae.decode(self.config.scheduler.denoised(guided, noise, sampling.steps)[None])[0]

        images = jax.lax.map(one, (jnp.array(sampling.prompts), self.noise(sampling)))
        return jnp.round(127.5 * (images.clip(-1, 1) + 1)).astype(jnp.uint8)

    def shown_inputs(self, batch: Rows) -> dict[str, Images]:
        return {"image": Images(batch.values["image"], "NHWC")}

    def pictures(self, batch: Rows) -> dict[str, Images]:
        return {} if self.shown is None else {"samples": Images(self.sample(self.shown), "NHWC")}


def from_bytes(images: Array) -> Array:
    return images.astype(jnp.float32) / 127.5 - 1
