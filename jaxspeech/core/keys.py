"""Random draws that depend on the utterance, not on how it is batched or padded."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32, Key, UInt32

_IMPLEMENTATION = "threefry2x32"
# Odd, mutually unrelated multipliers: 32 fractional bits of the square roots of the first six primes.
_STRIDES = (np.sqrt([2, 3, 5, 7, 11, 13]) % 1 * 2**32).astype(np.uint32) | np.uint32(1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Keys:
    """PRNG keys for a batch: one for each row, and a `shared` one for decisions about the whole batch.

    Outside training, models get None instead, which switches dropout and augmentation off.
    """

    rows: Key[Array, " batch"]
    shared: Key[Array, ""]

    @classmethod
    def derive(cls, seed: int, step: int | Array, utterances: Int32[Array, " batch"]) -> Self:
        """Makes a step's keys. A row's key depends only on the seed, the step and its utterance number."""
        root = jax.random.fold_in(jax.random.key(seed, impl=_IMPLEMENTATION), step)
        for_rows, shared = jax.random.split(root)
        return cls(jax.vmap(jax.random.fold_in, (None, 0))(for_rows, utterances), shared)

    def bits(self, shape: tuple[int, ...]) -> UInt32[Array, "batch ..."]:
        """Draws an array of random 32-bit integers, shaped `shape`, for each row of the batch.

        Each value is a hash of the row's key and the element's coordinates, so padding does not change it.
        `jax.random` uses the flat index instead, which shifts when an inner axis is padded. XLA can also fuse
        the hash into the operation that uses the values.
        """
        return hashed(counters_of_part(self, shape, (None,) * len(shape)))

    def uniform(self, shape: tuple[int, ...]) -> Float32[Array, "batch ..."]:
        return (self.bits(shape) >> 8).astype(jnp.float32) / 2**24


def counters_of_part(
    keys: Keys, shape: tuple[int, ...], corner: Sequence[Array | None]
) -> UInt32[Array, "batch ..."]:
    """Numbers one block of each row's array of random integers. Each is drawn by hashing its counter.

    The block has `shape`, and starts at the offsets in `corner`, one for each axis (None means 0). A counter
    depends only on the row's key and on its coordinates in the whole array.
    """
    # XLA does not fuse this sum into its users, so it is computed once a row, not once an element.
    counter = hashed(jax.random.key_data(keys.rows)).sum(axis=-1)
    for axis, (size, start) in enumerate(zip(shape, corner, strict=True)):
        counter = counter[..., None] + axis_counters(axis, size, start)
    return counter


def axis_counters(axis: int, size: int, start: Array | None = None) -> UInt32[Array, " size"]:
    """Returns what each place along one of a row's axes adds to a counter."""
    places = jnp.arange(size, dtype=jnp.uint32)
    return (places if start is None else places + jnp.uint32(start)) * np.uint32(_STRIDES[axis])


def fold(keys: Keys | None, label: str | Array) -> Keys | None:
    """Derives independent PRNG keys for the submodule whose name or index is `label`. None stays None."""
    if keys is None:
        return None
    number = np.uint32(zlib.crc32(label.encode())) if isinstance(label, str) else label.astype(jnp.uint32)

    # A linear step is enough, as every draw hashes its key. Hashing here too, at every dropout
    # site, makes a step several times slower to compile.
    def salted(key: Array) -> Array:
        words = jax.random.key_data(key) * _STRIDES[:2] + (number + _STRIDES[2:4]) * _STRIDES[4:]
        wrapped: Array = jax.random.wrap_key_data(words, impl=_IMPLEMENTATION)
        return wrapped

    return Keys(salted(keys.rows), salted(keys.shared))


def hashed(word: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Hashes 32-bit integers with MurmurHash3's finaliser: each input bit affects every output bit."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
