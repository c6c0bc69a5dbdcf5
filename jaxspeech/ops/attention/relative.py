"""Turns attention's scores for each relative distance into scores for each key."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxspeech.core.types import Lengths
from jaxspeech.ops.attention.scores import Queries


def reached(
    distances: Float32[Array, "batch head distance depth"], queries: Queries, time: int
) -> Float32[Array, "batch head reached depth"]:
    """Slices relative position embeddings down to the query-to-key distances that occur in `queries`.

    `distances` has an embedding for every distance from any query to any of the `time` keys, and `queries`
    is one block of queries.
    """
    if queries.first is None:
        return distances
    later = distances.shape[2] - time - queries.first
    padded = jnp.pad(distances, ((0, 0), (0, 0), (queries.size, 0), (0, 0)))
    return jax.lax.dynamic_slice_in_dim(padded, later, time + queries.size, axis=2)


def by_key_position(
    scores: Float32[Array, "batch head count distance"],
) -> Float32[Array, "batch head count time"]:
    """Reindexes attention scores from (query, relative distance) to (query, key position).

    This is Transformer-XL's relative shift, in which each query's row moves one column further right than the
    row above. Flattening the matrix and reshaping it into rows that are one element shorter does that without
    a gather.
    """
    batch, heads, count, distances = scores.shape
    flat = scores.reshape(batch, heads, -1)[..., count - 1 : count - 1 + count * (distances - 1)]
    return flat.reshape(batch, heads, count, distances - 1)[..., : distances - count]


def by_legacy_shift(
    scores: Float32[Array, "batch head rows time"], lengths: Lengths, queries: Queries
) -> Float32[Array, "batch head count time"]:
    """Reindexes scores from (query, relative distance) to (query, key), as older ESPnet Conformers do.

    FunASR uses this "legacy" relative shift too. It is right only for keys at or before the query; later keys
    get scores from the next query's row. So when `queries` is a block, `scores` needs one extra row. Each
    utterance is shifted by its own length, so padding changes nothing.
    """
    batch, heads, rows, time = scores.shape
    row, key = jnp.arange(queries.size)[:, None], jnp.arange(time)
    query = queries.start + row
    column = jnp.where(key <= query, lengths[:, None, None] - 1 - query + key, key - query - 2)
    index = jnp.minimum(row + (key > query), rows - 1) * time + column.clip(0, time - 1)
    picked = jnp.take_along_axis(scores.reshape(batch, heads, -1), index.reshape(batch, 1, -1), axis=2)
    return jnp.where(key == query + 1, 0.0, picked.reshape(batch, heads, queries.size, time))
