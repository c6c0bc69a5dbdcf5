"""Turns a user's sequence of examples into batches of `Rows`."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence, Set, Sized
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.padded import Padded
from jaxspeech.core.trainable import Rows
from jaxspeech.io.loading import Position, spaced

_SAMPLED = 256
# This names the array of an example that is nothing but an array.
_WHOLE = "values"


class Source:
    """A user's data set, whose examples are arrays or pytrees of them."""

    def __init__(self, examples: Sequence[Any], name: str) -> None:
        if isinstance(examples, Mapping) or not (
            hasattr(examples, "__getitem__") and isinstance(examples, Sized)
        ):
            raise InputError(f"{name} must be a list of examples, or have __len__ and __getitem__")
        if hasattr(examples, "iloc") and hasattr(examples, "columns"):
            raise InputError(f"{name} is a pandas frame; give its rows, as in frame.to_dict('records')")
        if not len(examples):
            raise InputError(f"{name} is empty")
        self._examples, self.name = examples, name

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, number: int) -> Any:
        def array(leaf: Any) -> np.ndarray:
            try:
                values = np.asarray(leaf)
            except ValueError as error:
                raise InputError(f"{self.name}[{number}] holds lists of uneven lengths") from error
            if values.dtype.kind in "OSU":
                raise InputError(f"{self.name}[{number}] holds a {type(leaf).__name__}, not numbers")
            narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
            if values.dtype.kind in "iu" and (narrow != values).any():
                raise InputError(f"{self.name}[{number}] holds an integer too large for {narrow.dtype}")
            return narrow

        return jax.tree.map(array, self._examples[number], is_leaf=_is_list_of_numbers)

    def sample(self) -> list[int]:
        """Returns every index of a list, tuple or array, and a spaced few of a source that may be slow."""
        in_memory = isinstance(self._examples, list | tuple | np.ndarray)
        return spaced(len(self), len(self) if in_memory else _SAMPLED)


def padded_arrays(sources: Sequence[Source], chosen: Sequence[str]) -> frozenset[str]:
    """Returns the names of the arrays to pad: those `chosen`, and those whose length varies in a source."""
    first: dict[tuple[str, str], int] = {}
    varying = set()
    for source in sources:
        for number in source.sample():
            for name, leaf in _named(source[number]).items():
                if leaf.ndim and first.setdefault((source.name, name), len(leaf)) != len(leaf):
                    varying.add(name)
    lengths = dict.fromkeys(name for _, name in first)
    if unknown := [name for name in chosen if name not in lengths]:
        known = ", ".join(lengths) or "none"
        raise InputError(
            f"data.padded names {unknown[0]!r}, but the examples' arrays with a length are {known}"
        )
    return frozenset({*chosen, *varying})


class Bucket(NamedTuple):
    """Examples of similar length, the length to which each of their arrays is padded, and their batches."""

    members: np.ndarray
    widths: Mapping[str, int]
    batches: int

    @property
    def rows(self) -> int:
        return -(-len(self.members) // self.batches)


class CustomExamples:
    """A data set in batches. The arrays named in `padded` may differ in length, and become `Padded`.

    `buckets` lists the shortest first. Their widths depend on the whole set, and never on one batch.
    """

    def __init__(self, source: Source, batch_rows: int, padded: Set[str], buckets: int) -> None:
        self._source, self._padded = source, padded
        self.form = self._form(source[0])
        self.buckets = self._bucketed(batch_rows, buckets)
        self.batches = sum(bucket.batches for bucket in self.buckets)
        self.rows = max(bucket.rows for bucket in self.buckets)

    def __len__(self) -> int:
        return len(self._source)

    def fingerprint(self) -> str:
        """Returns a hash that identifies the data set, by the examples of its source's `sample`."""
        digest = hashlib.sha256(f"{len(self)} {self.form}".encode())
        for number in self._source.sample():
            for name, leaf in _named(self._example(number)).items():
                digest.update(b"%d " % len(leaf) if name in self._padded else b"")
                digest.update(leaf.tobytes())
        return digest.hexdigest()

    def after(self, start: Position, seed: int) -> Iterator[tuple[tuple[Bucket, np.ndarray], Position]]:
        """Yields batches of shuffled example indices, epoch after epoch, continuing from `start`.

        Each batch comes with its bucket, and with the position from which to resume once it is trained on.
        """
        for epoch in itertools.count(start.epoch):
            generator = np.random.default_rng([seed, epoch])
            batches = [
                (bucket, numbers)
                for bucket in self.buckets
                for numbers in np.array_split(generator.permutation(bucket.members), bucket.batches)
            ]
            if len(self.buckets) > 1:
                batches = [batches[index] for index in generator.permutation(len(batches))]
            first = start.batch if epoch == start.epoch else 0
            for done, batch in enumerate(batches[first:], start=first + 1):
                yield batch, Position(epoch, done)

    def in_order(self, count: int) -> Iterator[tuple[Bucket, np.ndarray]]:
        """Yields the indices of `count` evenly spaced examples, in batches, each with its bucket."""
        chosen = spaced(len(self), count)
        for bucket in self.buckets:
            if len(numbers := np.intersect1d(bucket.members, chosen)):
                yield from (
                    (bucket, part) for part in np.array_split(numbers, -(-len(numbers) // bucket.rows))
                )

    def load(self, bucket: Bucket, numbers: Sequence[int] | np.ndarray, local_rows: Sequence[int]) -> Rows:
        """Loads this host's rows of a batch. `numbers` holds the example index of each row of the batch.

        `local_rows` says which rows to load. A row past the end of `numbers` is padding, and is filled with a
        copy of the bucket's first example, because zeros could give NaN gradients.
        """
        own: Any = np.array([numbers[row] if row < len(numbers) else -1 for row in local_rows], np.int32)
        indices = np.where(own < 0, bucket.members[0], own).tolist()
        examples = {number: self._example(number) for number in dict.fromkeys(indices)}

        def stacked(path: Any, *leaves: np.ndarray) -> Any:
            if (width := bucket.widths.get(name := _name(path))) is None:
                return np.stack(leaves)
            if longer := [number for number, leaf in zip(indices, leaves, strict=True) if len(leaf) > width]:
                raise InputError(
                    f"{self._source.name}[{longer[0]}]: {name} is longer than when it was first read"
                )
            return Padded.from_rows(leaves, width)

        return Rows(jax.tree.map_with_path(stacked, *(examples[number] for number in indices)), own)

    def one_row(self, bucket: Bucket) -> Rows:
        return self.load(bucket, bucket.members[:1], [0])

    def _bucketed(self, batch_rows: int, most: int) -> list[Bucket]:
        batches, names = -(-len(self) // batch_rows), sorted(self._padded)
        if not names:
            return [Bucket(np.arange(len(self)), {}, batches)]
        examples = (_named(self._example(number)) for number in range(len(self)))
        measured = np.array([[(len(each[name]), each[name].size) for name in names] for each in examples])
        lengths, by_size = measured[..., 0], measured[..., 1].sum(axis=1).argsort(kind="stable")
        # Buckets hold whole batches of one size, so that bucketing adds no step to an epoch.
        parts = np.array_split(by_size, batches)
        buckets = []
        for group in np.array_split(np.arange(batches), min(most, batches)):
            members = np.sort(np.concatenate([parts[index] for index in group]))
            widths = np.maximum(lengths[members].max(axis=0), 1).tolist()
            buckets.append(Bucket(members, dict(zip(names, widths, strict=True)), len(group)))
        return buckets

    def _example(self, number: int) -> Any:
        if (form := self._form(example := self._source[number])) != self.form:
            name = self._source.name
            raise InputError(
                f"{name}[{number}] is {form}, but {name}[0] is {self.form}; only an array's first axis may "
                "vary, and if it seldom does, name that array in data.padded"
            )
        return example

    def _form(self, example: Any) -> str:
        def described(path: Any, leaf: np.ndarray) -> str:
            sizes = ["any", *leaf.shape[1:]] if leaf.ndim and _name(path) in self._padded else leaf.shape
            return f"{_name(path) if path else ''} {leaf.dtype}[{', '.join(map(str, sizes))}]".strip()

        return ", ".join(itertools.starmap(described, jax.tree.leaves_with_path(example)))


def _is_list_of_numbers(node: object) -> bool:
    """Returns whether a node is a nested list of numbers, which must be read as one array, not a pytree."""
    return isinstance(node, list) and all(
        isinstance(item, Number) or _is_list_of_numbers(item) for item in node
    )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".") or _WHOLE


def _named(example: Any) -> dict[str, np.ndarray]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(example)}
