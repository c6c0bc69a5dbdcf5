"""Hashes of texts and of id sequences, and a hash table that is built on the host and read on the device.

A hash is a polynomial in the symbols, so appending several symbols takes one multiplication and one addition.
It has two 32-bit halves, since JAX has no 64-bit integers by default. The empty sequence hashes to zero.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32, UInt32

_BASES = np.array([0x9E3779B1, 0x85EBCA6B], np.uint32)
_FEWEST_BITS, _MOST_PADDED_BITS = 8, 12


def with_id(hashes: Any, ids: Any) -> Any:
    """Appends one id to each hashed sequence. The arrays may be NumPy's or JAX's."""
    return (hashes + ids[..., None].astype(np.uint32) + np.uint32(1)) * _BASES


class HashedText(NamedTuple):
    """The hashes of texts. `shift` multiplies another text's hash to make room for this text after it."""

    hashes: UInt32[np.ndarray, "*text 2"]
    shift: UInt32[np.ndarray, "*text 2"]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        sizes = np.array([len(text) for text in texts], np.int64)
        ends, codes = sizes.cumsum(), np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
        factors = np.tile(_BASES, (sizes.max(initial=0) + 1, 1))
        factors[0] = 1
        powers = factors.cumprod(axis=0, dtype=np.uint32)
        terms = (codes[:, None] + 1) * powers[ends.repeat(sizes) - np.arange(len(codes))]
        sums = np.pad(terms, ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.uint32)
        return cls(sums[ends] - sums[ends - sizes], powers[sizes])

    def appended_to(self, hashes: Array) -> Array:
        return hashes * self.shift + self.hashes


class HashTable(NamedTuple):
    """Maps hashes to rows of numbers.

    The entries are sorted into buckets by their leading bits. A look-up reads one `window` of entries from
    its bucket's start, and the window is at least as long as the fullest bucket.
    """

    hashes: UInt32[Array, "entry 2"]
    values: Float32[Array, "entry column"]
    starts: Int32[Array, " bucket"]
    window: Int32[Array, " offset"]

    @classmethod
    def of(cls, hashes: np.ndarray, values: np.ndarray) -> Self:
        bits, order = max(len(hashes).bit_length(), _FEWEST_BITS), hashes[:, 0].argsort()
        sizes = np.bincount(hashes[:, 0] >> (32 - bits), minlength=1 << bits)
        window = sizes.max()
        if bits <= _MOST_PADDED_BITS:  # Lists of hotwords then share a few shapes, and so a few compilations.
            order, window = np.pad(order, (0, len(sizes) - len(order)), "edge"), -(-window // 8) * 8
        arrays = hashes[order], values[order].astype(np.float32), (sizes.cumsum() - sizes).astype(np.int32)
        return cls(*jax.device_put((*arrays, np.arange(window, dtype=np.int32))))

    def find(self, hashes: Array) -> tuple[Bool[Array, "*query"], Float32[Array, "*query column"]]:
        """Returns whether each hash is in the table, and its row, which is zeros if it is not."""
        bits = len(self.starts).bit_length() - 1
        first = self.starts[hashes[..., 0] >> (32 - bits)]
        places = jnp.minimum(first[..., None] + self.window, len(self.hashes) - 1)
        place = jnp.where((self.hashes[places] == hashes[..., None, :]).all(axis=-1), places, -1).max(axis=-1)
        return place >= 0, jnp.where(place[..., None] >= 0, self.values[place], 0)
