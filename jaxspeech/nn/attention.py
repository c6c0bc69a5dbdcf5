"""Multi-head self-attention, with or without relative positions, and cross-attention."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.core.policy import UNQUANTIZED_SCOPE
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.nn.layers import Linear, NarrowLinear
from jaxspeech.ops.attention.attend import attend
from jaxspeech.ops.attention.relative import by_key_position, by_legacy_shift, reached
from jaxspeech.ops.attention.scores import Queries, Scores, compared
from jaxspeech.ops.attention.softmax import LOWEST, seen_keys, without_padding
from jaxspeech.ops.forms import is_plain
from jaxspeech.ops.packing import by_frame
from jaxspeech.ops.positions import interleaved_sinusoids

_LEGACY_POSITIONS = 5000


class KeyValues(NamedTuple):
    """Attention's concatenated keys and values, their padding mask, and an optional per-query mask."""

    projected: Float[Array, "*layer batch time double_width"]
    mask: Mask
    allowed: Bool[Array, "#batch #query time"] | None = None


class Past(NamedTuple):
    """The cached keys and values of the frames just before a streaming chunk, and their padding mask.

    `distances` is the layer's `distance_embeddings` for such a chunk, if they were computed in advance.
    """

    key: Float32[Array, "batch cached width"]
    value: Float32[Array, "batch cached width"]
    mask: Mask
    distances: Float32[Array, "distance width"] | None = None


class DotProductAttention(PolicyModule):
    """Multi-head attention with no weights of its own, which never holds all of a long sequence's scores."""

    def __init__(self, heads: int, causal: bool = False) -> None:
        self._heads, self._causal = heads, causal

    def __call__(
        self,
        query: Float32[Array, "batch query width"],
        key: Float32[Array, "batch time width"],
        value: Float32[Array, "batch time width"],
        mask: Mask | None = None,
    ) -> Float32[Array, "batch query width"]:
        """Attends to the keys in `mask`, or to all. The heads are consecutive slices of the last axis."""
        queries, keys, values = (_split_heads(each, self._heads) for each in (query, key, value))
        allowed = jnp.tri(query.shape[1], key.shape[1], dtype=bool)[None] if self._causal else None
        scores = Scores(queries, without_padding(keys, mask), scale=queries.shape[-1] ** -0.5)
        return attend(scores, values, mask, self.policy, allowed=allowed).swapaxes(1, 2).reshape(query.shape)


def _split_heads(
    values: Float32[Array, "batch time width"], heads: int
) -> Float32[Array, "batch head time depth"]:
    return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)


class Heads(PolicyModule):
    """The base of multi-head attention layers. `on_weights` is a hook for plotting attention weights."""

    on_weights: Callable[[Float32[Array, "batch query time"]], None] | None = None

    def __init__(self, inputs: int, width: int, heads: int, dropout_rate: float, bias: bool = True) -> None:
        self.query = NarrowLinear(inputs, width, bias)
        self.output = NarrowLinear(width, width, bias)
        self.heads = heads
        self.scale = (width // heads) ** -0.5
        self.dropout_rate = dropout_rate

    def _by_head(self, values: Float32[Array, "batch time width"]) -> Float32[Array, "batch head time depth"]:
        return _split_heads(values, self.heads)

    def _attend(
        self, scores: Scores, value: Array, mask: Mask | None, keys: Keys | None, allowed: Array | None
    ) -> Array:
        if self.on_weights:
            square = scores.of(Queries(None, scores.query.shape[2]), self.policy)
            self.on_weights(jax.nn.softmax(square, where=seen_keys(mask, allowed)).mean(axis=1))
        return attend(scores, value, mask, self.policy, self.dropout_rate, keys, allowed)


class Attention(Heads):
    """Multi-head attention whose keys and values the caller projects, so that they can be cached."""

    def __init__(self, inputs: int, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__(inputs, width, heads, dropout_rate)
        self.key_value = NarrowLinear(inputs, 2 * width)

    def to_cache(self, source: Float32[Array, "rows time input"]) -> Float[Array, "rows time double_width"]:
        return self.key_value(source).astype(self.key_value.stored_dtype)

    def __call__(
        self, inputs: Float32[Array, "rows query input"], source: KeyValues, keys: Keys | None
    ) -> Float32[Array, "rows query width"]:
        """Attends from `inputs` to the keys and values in `source`.

        `inputs` may have several consecutive rows for each row of `source`, such as an utterance's hypotheses
        in beam search.
        """
        mixed = self._attend(*self._scores_and_values(inputs, source), source.mask, keys, source.allowed)
        return self.output(mixed.swapaxes(1, 2).reshape(*inputs.shape[:2], -1))

    def log_weights(
        self, inputs: Float32[Array, "rows query input"], source: KeyValues
    ) -> Float32[Array, "rows query head time"]:
        """Returns the log of the weight that each query gives to each key that is not padding."""
        scores, _ = self._scores_and_values(inputs, source)
        square = scores.of(Queries(None, scores.query.shape[2]), self.policy)
        logs = jax.nn.log_softmax(jnp.where(source.mask[:, None, None], square, LOWEST))
        return logs.swapaxes(1, 2).reshape(*inputs.shape[:2], self.heads, -1)

    def _scores_and_values(self, inputs: Array, source: KeyValues) -> tuple[Scores, Array]:
        query = self.query(inputs)
        grouped = self._by_head(query.reshape(source.mask.shape[0], -1, query.shape[-1]))
        key, value = map(self._by_head, jnp.split(source.projected.astype(jnp.float32), 2, axis=-1))
        return Scores(grouped, key, scale=self.scale), value


class SelfAttention(Heads):
    def __init__(self, width: int, heads: int, dropout_rate: float, bias: bool = True) -> None:
        super().__init__(width, width, heads, dropout_rate, bias)
        self.key = Linear(width, width, bias)  # Keys are rounded only once they are centred.
        self.value = NarrowLinear(width, width, bias)

    def __call__(
        self, inputs: Padded, keys: Keys | None, allowed: Bool[Array, "#batch query time"] | None = None
    ) -> Float32[Array, "batch time width"]:
        return self.after(None, inputs, keys, allowed)[0]

    def after(
        self,
        past: Past | None,
        inputs: Padded,
        keys: Keys | None,
        allowed: Array | None,
        by_position: Callable[[Queries], Array] | None = None,
    ) -> tuple[Float32[Array, "batch time width"], tuple[Array, Array]]:
        """Attends to any `past` frames and to `inputs`. Also returns all their keys and values, to cache.

        `by_position`, if given, is the part of the scores that depends on positions, for a block of queries.
        """
        query, mask = by_frame(self.query, inputs), inputs.mask
        with jax.named_scope(UNQUANTIZED_SCOPE):
            key = by_frame(self.key, inputs)
        value = by_frame(self.value, inputs)
        # Softmax ignores what all keys share, but rounding does not: without this, the last layer
        # of wav2vec2-base-960h has scores near 20,000 that differ by a few units.
        centre = jax.lax.stop_gradient(inputs.with_values(key).mean())
        if past:
            pairs = (past.key, key), (past.value, value), (past.mask, mask)
            key, value, mask = (jnp.concatenate(pair, axis=1) for pair in pairs)
        scores = self._scores(self._by_head(query), self._by_head(key - centre), inputs.lengths, past)
        scores = scores._replace(by_position=by_position) if by_position else scores
        mixed = self._attend(scores, self._by_head(value), mask, keys, allowed)
        joined = inputs.with_values(mixed.swapaxes(1, 2).reshape(inputs.values.shape))
        return by_frame(self.output, joined), (key, value)

    def _scores(self, query: Array, key: Array, lengths: Lengths, past: Past | None) -> Scores:
        return Scores(query, key, scale=self.scale)


class RelativeSelfAttention(SelfAttention):
    """Transformer-XL's attention: a score for content, and one for the distance from query to key."""

    def __init__(
        self, width: int, heads: int, dropout_rate: float, legacy: bool = False, bias: bool = True
    ) -> None:
        super().__init__(width, heads, dropout_rate, bias)
        self.legacy = legacy
        self.position = Linear(width, width, bias=False)
        self.content_bias = parameter(heads, 1, width // heads)
        self.position_bias = parameter(heads, 1, width // heads)

    def distance_embeddings(self, queries: int, time: int) -> Float32[Array, "distance width"]:
        """Embeds every distance from the last `queries` of `time` frames to any of those frames."""
        first, count = (_LEGACY_POSITIONS - 1, time) if self.legacy else (time - 1, time + queries)
        with nullcontext() if is_plain() else jax.ensure_compile_time_eval():  # once, not in each layer
            codes = interleaved_sinusoids(first - jnp.arange(count), self.position.kernel.shape[0])
        return self.position(codes)

    def _scores(self, query: Array, key: Array, lengths: Lengths, past: Past | None) -> Scores:
        time, embedded = key.shape[2], past.distances if past else None
        if embedded is None:
            embedded = self.distance_embeddings(query.shape[2], time)
        distances = self._by_head(embedded[None])
        distances = jnp.broadcast_to(distances, (query.shape[0], *distances.shape[1:]))
        for_distance, policy = (query + self.position_bias[...]) * self.scale, self.policy

        def by_key(these: Queries) -> Array:
            if self.legacy:
                rows = these if these.first is None else these._replace(size=these.size + 1)
                return by_legacy_shift(compared(rows.of(for_distance), distances, policy), lengths, these)
            return by_key_position(compared(these.of(for_distance), reached(distances, these, time), policy))

        return Scores(query + self.content_bias[...], key, by_key, self.scale)
