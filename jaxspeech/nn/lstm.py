"""An LSTM whose state moves on real positions only."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.padded import Padded
from jaxspeech.nn.layers import Linear


class Lstm(nnx.Module):
    """The gates are input, forget, cell and output. Forwards, padding repeats the last real output."""

    def __init__(self, inputs: int, width: int, backward: bool = False) -> None:
        self.input = Linear(inputs, 4 * width)
        self.recurrent = Linear(width, 4 * width, bias=False)
        self.width = width
        self.backward = backward

    def __call__(self, inputs: Padded) -> Padded:
        def step(state: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
            projected, real = frame
            write, keep, news, read = jnp.split(projected + self.recurrent(state[0]), 4, axis=-1)
            cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(news)
            state = jnp.where(real[:, None], jnp.stack([jax.nn.sigmoid(read) * jnp.tanh(cell), cell]), state)
            return state, state[0]

        frames = self.input(inputs.filled()).swapaxes(0, 1), inputs.mask.T
        first = jnp.zeros((2, len(inputs.values), self.width))
        return inputs.with_values(jax.lax.scan(step, first, frames, reverse=self.backward)[1].swapaxes(0, 1))
