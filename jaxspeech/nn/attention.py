"""Multi-head self-attention, plain and with relative positions."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.attention import attend, by_key_position
from jaxspeech.ops.product import product


class SelfAttention(PolicyModule):
    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        self.query = Linear(width, width)
        self.key = Linear(width, width)
        self.value = Linear(width, width)
        self.output = Linear(width, width)
        self.heads = heads
        self.scale = (width // heads) ** -0.5
        self.dropout_rate = dropout_rate

    def __call__(self, inputs: Padded, keys: Keys | None) -> Float32[Array, "batch time width"]:
        query, key, value = (layer(inputs.values) for layer in (self.query, self.key, self.value))
        # Softmax ignores what all keys share, but rounding does not: without this, the last layer
        # of wav2vec2-base-960h has scores near 20,000 that differ by a few units.
        key -= jax.lax.stop_gradient(inputs.with_values(key).mean())
        query, key, value = map(self._by_head, (query, key, value))
        mixed = attend(self._scores(query, key), value, inputs.mask, self.policy, self.dropout_rate, keys)
        return self.output(mixed.swapaxes(1, 2).reshape(inputs.values.shape))

    def _by_head(self, values: Float32[Array, "batch time width"]) -> Float32[Array, "batch head time depth"]:
        return values.reshape(*values.shape[:2], self.heads, -1).swapaxes(1, 2)

    def _scores(self, query: Array, key: Array) -> Float32[Array, "batch head time time"]:
        return product("bhqd,bhdt->bhqt", query * self.scale, key.swapaxes(2, 3), self.policy)


class RelativeSelfAttention(SelfAttention):
    """Transformer-XL's attention: a score for content, and one for the distance from query to key."""

    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__(width, heads, dropout_rate)
        self.position = Linear(width, width, bias=False)
        self.content_bias = parameter(heads, 1, width // heads)
        self.position_bias = parameter(heads, 1, width // heads)

    def _scores(self, query: Array, key: Array) -> Float32[Array, "batch head time time"]:
        _, heads, time, depth = query.shape
        distances = self._by_head(self.position(_sinusoids(time, heads * depth))[None])
        distances = jnp.broadcast_to(distances, (len(query), *distances.shape[1:]))
        by_distance = super()._scores(query + self.position_bias[...], distances)
        return super()._scores(query + self.content_bias[...], key) + by_key_position(by_distance)


def _sinusoids(time: int, width: int) -> Float32[Array, "distance width"]:
    angles = np.arange(time - 1, -time - 1, -1)[:, None] * 10000 ** (-np.arange(0, width, 2) / width)
    interleaved = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(2 * time, -1)
    return jnp.asarray(interleaved[:, :width], jnp.float32)
