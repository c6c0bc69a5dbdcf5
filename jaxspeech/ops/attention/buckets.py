"""Attention scores that depend only on the distance from query to key, in buckets (Raffel et al., 2020)."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from jaxspeech.ops.attention.relative import by_key_position, reached
from jaxspeech.ops.attention.scores import Queries


def distance_buckets(buckets: int, farthest: int) -> Int32[np.ndarray, " offset"]:
    """Returns the bucket of each key from `farthest` frames before its query to as many after it.

    Each direction has half of the buckets. Half of those hold one distance each, and the others widen
    logarithmically.
    """
    offsets, each_way = np.arange(-farthest, farthest + 1), buckets // 2
    distances, exact = np.abs(offsets), each_way // 2
    # Models were trained with these steps in float32, which decides the distances on a bucket's edge.
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    shares = np.log(ratios.astype(np.float64)).astype(np.float32) / np.float32(math.log(farthest / exact))
    wide = (np.float32(exact) + shares * np.float32(each_way - exact)).astype(np.int32)
    within = np.where(distances < exact, distances, np.minimum(wide, each_way - 1))
    return np.asarray(within + each_way * (offsets > 0), np.int32)


def scores_by_distance(
    table: Float32[Array, "bucket head"], farthest: int, time: int
) -> Float32[Array, "head distance"]:
    """Looks up each head's score for a key from `time - 1` frames before its query to `time` after it."""
    offsets = jnp.clip(jnp.arange(2 * time) - (time - 1), -farthest, farthest)
    buckets = jnp.asarray(distance_buckets(len(table), farthest))[offsets + farthest]
    return jnp.asarray(table)[buckets].T


def scores_by_key(
    by_distance: Float32[Array, "head distance"], queries: Queries
) -> Float32[Array, "1 head count time"]:
    """Lays out `scores_by_distance` for a block of queries. Shifting rows needs no gather over the square."""
    heads, distances = by_distance.shape
    row = reached(by_distance[None, :, :, None], queries, distances // 2).mT
    return by_key_position(jnp.broadcast_to(row, (1, heads, queries.size, row.shape[-1])))
