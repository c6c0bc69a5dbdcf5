"""The model and data of the stored `jaxspeech.fit` runs. Changing either would make them unresumable."""

import jax.numpy as jnp
import numpy as np

from jaxspeech import Linear, Losses, Trainable, dropout

EXAMPLES = [np.float32([index % 3, index % 5, index % 7]) / 4 for index in range(12)]


class Sums(Trainable):
    def __init__(self):
        self.first, self.last = Linear(3, 4), Linear(4, 1)

    def loss(self, batch, keys=None):
        guesses = self.last(dropout(jnp.tanh(self.first(batch.values)), 0.1, keys))[:, 0]
        return Losses({"squares": batch.term(jnp.square(guesses - batch.values.sum(axis=1)))})
