"""The inputs on which the fused attention kernel is tried: ragged rows of a few tiles."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import jmp
import numpy as np
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.ops.attention.by_queries import attend_by_queries
from jaxspeech.ops.attention.fused import attend_in_kernel
from jaxspeech.ops.attention.scores import Queries, Scores
from jaxspeech.ops.attention.tiles import tile_side
from jaxspeech.ops.kernel_trial import both_passes


class AttentionTrial(NamedTuple):
    policy: jmp.Policy
    depth: int
    dropout_rate: float
    has_allowed: bool
    has_positions: bool

    @property
    def kernel(self) -> str:
        return "attention"

    def results(self, fused: bool) -> list[Array]:
        generator, side = np.random.default_rng(0), tile_side()
        queries, time = side + 5, 2 * side + 3
        query, cotangent = generator.standard_normal((2, 2, 2, queries, self.depth), np.float32)
        key, values = generator.standard_normal((2, 2, 2, time, self.depth), np.float32)
        mask = jnp.arange(time) < jnp.array([[time], [side + 1]])
        allowed = jnp.tri(queries, time, side, dtype=bool)[None] if self.has_allowed else None
        form = attend_in_kernel if fused else attend_by_queries
        biases = [generator.standard_normal((2, 2, queries, time), np.float32)] * self.has_positions

        def run(query: Array, key: Array, values: Array, bias: Array | None = None) -> Any:
            by_position = None if bias is None else partial(Queries.of, array=bias)
            scores = Scores(query, key, by_position, self.depth**-0.5)
            keys = Keys.derive(0, 0, jnp.arange(2))
            return form(self.policy, self.dropout_rate, scores, values, mask, allowed, keys)

        return both_passes(run, (query, key, values, *biases), cotangent)
