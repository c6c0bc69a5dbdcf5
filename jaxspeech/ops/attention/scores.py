"""Describes attention's scores without computing them, as their square may not fit in memory."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array, Float32, Shaped

from jaxspeech.ops.product import product


class Queries(NamedTuple):
    """A block of `size` consecutive queries that starts at `first`, or all queries if `first` is None."""

    first: Array | None
    size: int

    def of(self, array: Shaped[Array, "*batch query last"]) -> Shaped[Array, "*batch count last"]:
        """Returns the part of `array` for this block of queries, zero-padded past the last query."""
        if self.first is None:
            return array
        padded = jnp.pad(array, ((0, 0),) * (array.ndim - 2) + ((0, self.size), (0, 0)))
        return jax.lax.dynamic_slice_in_dim(padded, self.first, self.size, axis=-2)

    @property
    def start(self) -> Array | int:
        return 0 if self.first is None else self.first


class Scores(NamedTuple):
    """The products of queries and keys times `scale`, plus what `by_position` gives for some queries."""

    query: Float32[Array, "batch head query depth"]
    key: Float32[Array, "batch head time depth"]
    by_position: Callable[[Queries], Float32[Array, "batch head count time"]] | None = None
    scale: float = 1.0

    def with_scaled_query(self) -> "Scores":
        return self if self.scale == 1 else self._replace(query=self.query * self.scale, scale=1.0)

    def of(self, queries: Queries, policy: jmp.Policy) -> Float32[Array, "batch head count time"]:
        by_content = compared(queries.of(self.with_scaled_query().query), self.key, policy)
        return by_content if self.by_position is None else by_content + self.by_position(queries)


def compared(query: Array, key: Array, policy: jmp.Policy) -> Float32[Array, "batch head query time"]:
    return product("bhqd,bhdt->bhqt", query, key.mT, policy)
