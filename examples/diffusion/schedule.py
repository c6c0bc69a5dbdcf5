"""The noise schedule: how a latent is noised in training, and denoised by DDIM (Song et al., 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jaxspeech import InputError


@dataclass(frozen=True)
class Schedule:
    """The keys that diffusers' schedulers share, with the defaults of its DDIMScheduler."""

    num_train_timesteps: PositiveInt = 1000
    beta_start: PositiveFloat = 0.0001
    beta_end: PositiveFloat = 0.02
    beta_schedule: Literal["linear", "scaled_linear"] = "linear"
    prediction_type: Literal["epsilon", "v_prediction"] = "epsilon"
    steps_offset: NonNegativeInt = 0
    set_alpha_to_one: bool = True

    def noised(self, latents: Array, noise: Array, timesteps: Array) -> tuple[Array, Array]:
        """Returns the noisy latents, and what the U-Net should predict from them."""
        signal, level = self._amplitudes(timesteps[:, None, None, None])
        target = noise if self.prediction_type == "epsilon" else signal * noise - level * latents
        return signal * latents + level * noise, target

    def denoised(self, predict: Callable[[Array, Array], Array], noise: Array, steps: int) -> Array:
        """Turns `noise` into latents in `steps` evenly spaced steps, given `predict(latents, timestep)`."""
        self.check_steps(steps)
        stride = self.num_train_timesteps // steps

        def step(noisy: Array, timestep: Array) -> tuple[Array, None]:
            predicted, (signal, level) = predict(noisy, timestep), self._amplitudes(timestep)
            if self.prediction_type == "epsilon":
                clean, noise = (noisy - level * predicted) / signal, predicted
            else:
                clean, noise = signal * noisy - level * predicted, signal * predicted + level * noisy
            signal, level = self._amplitudes(timestep - stride)
            return signal * clean + level * noise, None

        return jax.lax.scan(step, noise, stride * jnp.arange(steps)[::-1] + self.steps_offset)[0]

    def check_steps(self, steps: int) -> None:
        if not 1 <= steps <= (most := self.num_train_timesteps - self.steps_offset):
            raise InputError(f"sampling takes from 1 to {most} steps, not {steps}")

    def _amplitudes(self, timesteps: Array) -> tuple[Array, Array]:
        """Returns the factors on the signal and on the noise. A negative timestep is the end of sampling."""
        power = 2 if self.beta_schedule == "scaled_linear" else 1
        ends = np.array([self.beta_start, self.beta_end]) ** (1 / power)
        kept = np.cumprod(1 - np.linspace(*ends, self.num_train_timesteps) ** power)
        kept = np.append(1.0 if self.set_alpha_to_one else kept[0], kept)
        signal, level = jnp.asarray(np.sqrt([kept, 1 - kept]), jnp.float32)[:, jnp.maximum(timesteps + 1, 0)]
        return signal, level
