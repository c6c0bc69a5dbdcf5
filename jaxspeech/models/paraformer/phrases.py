"""Lists of hotwords as arrays of token ids, padded with -1: drawing them for training, and finding them."""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.models.paraformer.config import HotwordsConfig
from jaxspeech.nn.lstm import Lstm

Entries = Int32[Array, "#batch entry token"]


def shared(hotwords: Array | None) -> Entries:
    """Returns one list, which may be None, as the entries of every row of a batch."""
    return jnp.zeros((1, 0, 1), jnp.int32) if hotwords is None else jnp.asarray(hotwords)[None]


def encoded(
    entries: Entries, no_hotword: int, embed: Callable[[Array], Array], lstms: Iterable[Lstm]
) -> tuple[Float32[Array, "#batch entry width"], Bool[Array, "#batch entry"]]:
    """Returns the last LSTM output for each entry, and a mask of those that are not empty.

    One more entry comes last. It holds the token `no_hotword`, and is where attention rests between hotwords.
    """
    entries = jnp.pad(entries, ((0, 0), (0, 1), (0, 0)), constant_values=-1).at[:, -1, 0].set(no_hotword)
    lengths = (entries >= 0).sum(axis=-1, dtype=jnp.int32)
    spelt = Padded(embed(entries.reshape(lengths.size, -1).clip(0)), lengths.ravel())
    for lstm in lstms:
        spelt = lstm(spelt)
    return spelt.values[:, -1].reshape(*lengths.shape, -1), lengths > 0


def occurrences(entries: Entries, labels: Padded) -> Bool[Array, "batch label entry"]:
    """Tells, for each label and entry, whether the label is part of an occurrence of that entry."""
    slots, longest = labels.values.shape[1], entries.shape[2]
    places, written = jnp.arange(slots)[:, None], entries[:, None] >= 0
    ahead = jnp.pad(labels.filled(-1), ((0, 0), (0, longest)), constant_values=-1)[
        :, places + jnp.arange(longest)
    ]
    begins = ((ahead[:, :, None] == entries[:, None]) | ~written).all(axis=-1)
    behind = jnp.pad(begins, ((0, 0), (longest, 0), (0, 0)))[:, longest + places - jnp.arange(longest)]
    return (behind.swapaxes(2, 3) & written).any(axis=-1)


def draw_hotwords(
    config: HotwordsConfig, labels: Padded, others: Int32[Array, "batch other"] | None, keys: Keys
) -> Int32[Array, "batch entry token"]:
    """Samples a training hotword list for each row: up to two spans of its labels, and distractors.

    The distractors are spans of `others`, which are the labels of other utterances.
    """
    least, most, count = config.shortest, config.longest, labels.lengths
    wanted, doubled, *draws = keys.uniform((6,)).T
    single = (wanted < config.rate) & (count >= least)
    double = single & (doubled < config.double_rate) & (count > least + most + 2)
    first = _between(draws[0], 0, jnp.where(double, count // 3, count - least))
    room = jnp.where(double, jnp.minimum(count // 2, count - least - first), count - first)
    first_size = _between(draws[1], least, jnp.minimum(most, room))
    second = _between(draws[2], first + first_size, count - least)
    second_size = _between(draws[3], least, jnp.minimum(most, count - second))
    index = jnp.stack([first, second], axis=1)[..., None] + jnp.arange(most)
    spans = labels.values[jnp.arange(len(count))[:, None, None], index.clip(0, labels.values.shape[1] - 1)]
    sizes = jnp.stack([first_size * single, second_size * double], axis=1)
    if others is not None and (other_keys := fold(keys, "distractors")):
        spans = jnp.concatenate([spans, others.reshape(len(others), -1, most)], axis=1)
        other_sizes = _between(other_keys.uniform((config.distractors,)), least, most)
        sizes = jnp.concatenate([sizes, other_sizes], axis=1)
    return jnp.where(jnp.arange(most) < sizes[..., None], spans, -1)


def _between(uniform: Array, lowest: Array | int, highest: Array | int) -> Array:
    return lowest + (uniform * (highest - lowest + 1)).astype(jnp.int32)
