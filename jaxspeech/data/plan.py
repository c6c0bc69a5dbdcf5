"""Plans which utterances form each batch, independently of device count and gradient accumulation."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from jaxspeech.io.loading import Position, thread_count

# Resampling and the change of speed may each round a clip's length up by one sample.
ROUNDING_SAMPLES = 2
_CANDIDATE_WIDTHS = 200
_WIDTH_MULTIPLE = 160


@dataclass(frozen=True)
class Bucket:
    """The padded shape of a length bucket's batches: `rows` utterances of `samples` and `labels` each."""

    rows: int
    samples: int
    labels: int


@dataclass(frozen=True)
class PlannedBatch:
    bucket: Bucket
    utterances: np.ndarray
    speeds: np.ndarray


@dataclass(frozen=True)
class BatchSize:
    """Upper limits on the size of a batch, padding included. Every limit that is given applies."""

    samples: int | None = None
    tokens: int | None = None
    utterances: int | None = None

    def rows(self, samples: int, labels: int) -> int:
        """Returns how many rows of this padded size fit in a batch, and never fewer than one."""
        limits = ((self.samples, samples), (self.tokens, labels), (self.utterances, 1))
        return max(min(limit // each for limit, each in limits if limit is not None), 1)


class Mix:
    """Samples utterances from several data sets in proportion to the sets' weights.

    An epoch draws as many utterances as the sets hold together. Each set is cycled in one fixed shuffled
    order, so none of its utterances repeats before all have been seen.
    """

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        exact = [Fraction(weight) for weight in weights]
        self._per_epoch = [weight / sum(exact) * sum(sizes) for weight in exact]
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1]))
        self._cycles = [
            end - size + generator.permutation(size)
            for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
        ]

    def drawn(self, epoch: int) -> np.ndarray:
        """Returns the indices of the utterances drawn in an epoch, counted across all the data sets."""
        return np.concatenate(
            [
                cycle[np.arange(int(epoch * draws), int((epoch + 1) * draws)) % len(cycle)]
                for cycle, draws in zip(self._cycles, self._per_epoch, strict=True)
            ]
        )

    def most_repeats(self) -> np.ndarray:
        """Returns, for each utterance, the most times that one epoch can draw it."""
        sizes = list(map(len, self._cycles))
        return np.repeat(
            [-(-draws // size) for draws, size in zip(self._per_epoch, sizes, strict=True)], sizes
        )


class BatchPlan:
    """Shuffles utterances into batches of similar length, deterministically, so that a run can resume.

    `samples` and `labels` hold each utterance's number of audio samples and of tokens. `charged`, if given,
    holds other token counts, used only to work out how many rows fit under a batch's token limit.
    """

    def __init__(
        self,
        samples: np.ndarray,
        labels: np.ndarray,
        size: BatchSize,
        buckets: int,
        speeds: Sequence[float],
        seed: int,
        mix: Mix | None = None,
        charged: np.ndarray | None = None,
    ) -> None:
        self._speeds = np.asarray(speeds)
        self._seed, self._mix = seed, mix
        self._batch_counts: dict[int, int] = {}
        lengths = np.ceil(samples[:, None] / self._speeds).astype(np.int64) + ROUNDING_SAMPLES
        widths = _least_padding_widths(-(-lengths.ravel() // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE, buckets)
        self._bucket_of = np.searchsorted(widths, lengths).astype(np.uint8)
        self.buckets = []
        repeats = mix.most_repeats() if mix else np.ones(len(samples), int)
        for index, width in enumerate(widths):
            members = (self._bucket_of == index).any(axis=1)
            longest = max(int(labels[members].max()), 1)
            tokens = longest if charged is None else max(int(charged[members].max()), 1)
            rows = min(size.rows(width, tokens), int(repeats[members].sum()))
            self.buckets.append(Bucket(rows, width, longest))

    def epoch(self, epoch: int, first: int = 0) -> Iterator[PlannedBatch]:
        """Yields an epoch's batches from index `first` on, with a random speed factor per utterance."""
        generator, order, speeds = self._shuffle(epoch)
        bucket_of = self._buckets(order, speeds)
        by_bucket = np.argsort(bucket_of, kind="stable")
        sizes = self._batch_sizes(bucket_of)
        ends = np.cumsum(sizes)
        for index in generator.permutation(len(sizes))[first:]:
            part = by_bucket[ends[index] - sizes[index] : ends[index]]
            yield PlannedBatch(self.buckets[bucket_of[part[0]]], order[part], self._speeds[speeds[part]])

    def batches_in(self, epoch: int) -> int:
        if epoch not in self._batch_counts:
            _, order, speeds = self._shuffle(epoch)
            self._batch_counts[epoch] = sum(
                batches for _, batches in self._shares(self._buckets(order, speeds))
            )
        return self._batch_counts[epoch]

    def batches_in_first(self, epochs: int) -> int:
        """Counts the batches of several epochs in threads, as NumPy shuffles without Python's lock."""
        with ThreadPoolExecutor(thread_count("auto")) as pool:
            return sum(pool.map(self.batches_in, range(epochs)))

    def ends_epoch(self, position: Position) -> bool:
        return position.batch == self.batches_in(position.epoch)

    def after(self, start: Position) -> Iterator[tuple[PlannedBatch, Position]]:
        """Yields batches from `start` on, without end, each with the position that follows it."""
        for epoch in itertools.count(start.epoch):
            first = start.batch if epoch == start.epoch else 0
            for done, batch in enumerate(self.epoch(epoch, first), start=first + 1):
                yield batch, Position(epoch, done)

    def _batch_sizes(self, bucket_of: np.ndarray) -> np.ndarray:
        """Returns the size of every batch, bucket by bucket, given the bucket index of each utterance.

        A bucket is divided evenly among its batches, so that no optimiser step is taken on a tiny remainder.
        """
        shares = self._shares(bucket_of)
        return np.concatenate(
            [members // batches + (np.arange(batches) < members % batches) for members, batches in shares]
        )

    def _shares(self, bucket_of: np.ndarray) -> Iterator[tuple[int, int]]:
        """Yields the numbers of utterances and of batches in each bucket that is not empty."""
        for index, bucket in enumerate(self.buckets):
            if members := int(np.count_nonzero(bucket_of == index)):
                yield members, -(-members // bucket.rows)

    def _buckets(self, order: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        """Returns `_bucket_of[order, speeds]`, through a flat index because that is quicker."""
        return np.asarray(self._bucket_of.take(order * len(self._speeds) + speeds))

    def _shuffle(self, epoch: int) -> tuple[np.random.Generator, np.ndarray, np.ndarray]:
        generator = np.random.default_rng([self._seed, epoch])
        order = generator.permutation(self._mix.drawn(epoch) if self._mix else len(self._bucket_of))
        return generator, order, generator.integers(len(self._speeds), size=len(order))


def _least_padding_widths(lengths: np.ndarray, buckets: int) -> list[int]:
    """Picks the bucket widths that pad least, by dynamic programming over quantiles of the lengths."""
    candidates = np.unique(np.quantile(lengths, np.linspace(0, 1, _CANDIDATE_WIDTHS), method="higher"))
    covered = np.searchsorted(np.sort(lengths), candidates, side="right")
    best = [(int(width * count), [int(width)]) for width, count in zip(candidates, covered, strict=True)]
    for _ in range(min(buckets, len(candidates)) - 1):
        best = [
            min(
                [best[last]]
                + [
                    (cost + int(width * (covered[last] - covered[before])), [*widths, int(width)])
                    for before, (cost, widths) in enumerate(best[:last])
                ]
            )
            for last, width in enumerate(candidates)
        ]
    return best[-1][1]
