"""Multi-head attention: to the inputs themselves, with or without relative positions, or to a source."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.attention import attend, by_key_position, by_legacy_shift
from jaxspeech.ops.positions import interleaved_sinusoids
from jaxspeech.ops.product import product

_LEGACY_POSITIONS = 5000


class Source(NamedTuple):
    """What queries attend to: `key_value` of some positions, which are real, and which each query sees."""

    projected: Float32[Array, "*layer batch time double_width"]
    mask: Mask
    allowed: Bool[Array, "#batch #query time"] | None = None


class Heads(PolicyModule):
    """A summary sets `on_weights`, to be shown the mean over the heads."""

    on_weights: Callable[[Float32[Array, "batch query time"]], None] | None = None

    def __init__(self, inputs: int, width: int, heads: int, dropout_rate: float) -> None:
        self.query = Linear(inputs, width)
        self.output = Linear(width, width)
        self.heads = heads
        self.scale = (width // heads) ** -0.5
        self.dropout_rate = dropout_rate

    def _by_head(self, values: Float32[Array, "batch time width"]) -> Float32[Array, "batch head time depth"]:
        return values.reshape(*values.shape[:2], self.heads, -1).swapaxes(1, 2)

    def _compare(self, query: Array, key: Array) -> Float32[Array, "batch head query time"]:
        return product("bhqd,bhdt->bhqt", query * self.scale, key.swapaxes(2, 3), self.policy)

    def _attend(
        self, scores: Array, value: Array, mask: Mask, keys: Keys | None, allowed: Array | None = None
    ) -> Array:
        if self.on_weights:
            seen = mask[:, None] if allowed is None else mask[:, None] & allowed
            self.on_weights(jax.nn.softmax(scores, where=seen[:, None]).mean(axis=1))
        return attend(scores, value, mask, self.policy, self.dropout_rate, keys, allowed)


class Attention(Heads):
    """The caller applies `key_value`, and so can keep the result: a cache, or an encoder's output."""

    def __init__(self, inputs: int, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__(inputs, width, heads, dropout_rate)
        self.key_value = Linear(inputs, 2 * width)

    def __call__(
        self, inputs: Float32[Array, "rows query input"], source: Source, keys: Keys | None
    ) -> Float32[Array, "rows query width"]:
        """With more rows than the source has, as in a beam, neighbouring rows share one of its rows."""
        query = self.query(inputs)
        grouped = self._by_head(query.reshape(len(source.mask), -1, query.shape[-1]))
        key, value = map(self._by_head, jnp.split(source.projected, 2, axis=-1))
        mixed = self._attend(self._compare(grouped, key), value, source.mask, keys, source.allowed)
        return self.output(mixed.swapaxes(1, 2).reshape(query.shape))


class SelfAttention(Heads):
    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__(width, width, heads, dropout_rate)
        self.key = Linear(width, width)
        self.value = Linear(width, width)

    def __call__(self, inputs: Padded, keys: Keys | None) -> Float32[Array, "batch time width"]:
        query, key, value = (layer(inputs.values) for layer in (self.query, self.key, self.value))
        # Softmax ignores what all keys share, but rounding does not: without this, the last layer
        # of wav2vec2-base-960h has scores near 20,000 that differ by a few units.
        key -= jax.lax.stop_gradient(inputs.with_values(key).mean())
        query, key, value = map(self._by_head, (query, key, value))
        scores = self._scores(query, key, inputs.lengths)
        mixed = self._attend(scores, value, inputs.mask, keys)
        return self.output(mixed.swapaxes(1, 2).reshape(inputs.values.shape))

    def _scores(self, query: Array, key: Array, lengths: Lengths) -> Float32[Array, "batch head time time"]:
        return self._compare(query, key)


class RelativeSelfAttention(SelfAttention):
    """Transformer-XL's attention: a score for content, and one for the distance from query to key."""

    def __init__(self, width: int, heads: int, dropout_rate: float, legacy: bool = False) -> None:
        super().__init__(width, heads, dropout_rate)
        self.legacy = legacy
        self.position = Linear(width, width, bias=False)
        self.content_bias = parameter(heads, 1, width // heads)
        self.position_bias = parameter(heads, 1, width // heads)

    def _scores(self, query: Array, key: Array, lengths: Lengths) -> Float32[Array, "batch head time time"]:
        _, heads, time, depth = query.shape
        steps = _LEGACY_POSITIONS - 1 - np.arange(time) if self.legacy else time - 1 - np.arange(2 * time)
        with jax.ensure_compile_time_eval():  # or each layer computes them again
            codes = interleaved_sinusoids(steps, heads * depth)
        distances = self._by_head(self.position(codes)[None])
        distances = jnp.broadcast_to(distances, (len(query), *distances.shape[1:]))
        by_distance = self._compare(query + self.position_bias[...], distances)
        by_key = by_legacy_shift(by_distance, lengths) if self.legacy else by_key_position(by_distance)
        return self._compare(query + self.content_bias[...], key) + by_key
