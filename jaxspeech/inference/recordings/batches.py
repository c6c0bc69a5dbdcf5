"""Groups clips into batches of only a few shapes, to limit the number of compilations."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxspeech.core.capabilities import PacksFrames, offers
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.data.pieces import LONGEST_PIECE_SECONDS

_log = logging.getLogger(__name__)

_PADDED_SECONDS = (1, 2, 3, 4, 6, 8, 12, 16, 22, 30, 42, int(2 * LONGEST_PIECE_SECONDS))
_BATCH_SECONDS = {"cpu": 16}
_ACCELERATOR_BATCH_SECONDS = 128
# A packed batch has as many frames as those seconds hold at this rate, or one of these shares of them.
_FRAMES_A_SECOND = 50
_CAPACITY_SHARES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16]) / 16
# Attention and the search still pay for padding, so a packed batch's rows hold at most this many capacities.
_MOST_PADDING = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClipBatch:
    """Padded waveforms and, if the model is to pack them, an upper bound on their frames in all."""

    audio: Padded
    capacity: int | None = field(default=None, metadata={"static": True})


class _Shape(NamedTuple):
    rows: int
    seconds: int
    capacity: int | None = None


def padded_seconds(samples: int, sample_rate: int) -> int:
    return next(limit for limit in _PADDED_SECONDS if samples <= limit * sample_rate)


class Batcher:
    def __init__(self, model: Model, by_row: jax.NamedSharding | None) -> None:
        self._model, self._sample_rate, self._by_row = model, model.sample_rate, by_row
        self._devices = by_row.num_devices if by_row else 1
        self._seconds = _BATCH_SECONDS.get(jax.default_backend(), _ACCELERATOR_BATCH_SECONDS)
        self._shapes: set[_Shape] = set()

    def shapes_used(self) -> int:
        return len(self._shapes)

    def __call__(self, clips: Sequence[np.ndarray]) -> Iterator[tuple[list[int], ClipBatch]]:
        """Groups clips into padded batches, and yields each with the indices of its clips."""
        sizes = [len(clip) for clip in clips]
        if self._devices == 1 and offers(self._model, PacksFrames):
            groups = self._packed(sizes, self._model.most_frames)
        else:
            groups = self._by_length(sizes)
        for chosen, shape in groups:
            if shape not in self._shapes:
                self._shapes.add(shape)
                _log.debug("compilation %d: decoding %d rows of %d s", len(self._shapes), *shape[:2])
            filler = [np.zeros(0, np.float32)] * (shape.rows - len(chosen))
            audio = Padded.from_rows(
                [clips[index] for index in chosen] + filler, shape.seconds * self._sample_rate
            )
            yield chosen, ClipBatch(jax.device_put(audio, self._by_row), shape.capacity)

    def with_first(self, sizes: Sequence[int]) -> list[int]:
        """Returns the indices of the first clip and of the earliest others that share a batch with it.

        Unless the batch is packed, it has no empty row, as the clips that are left can wait for company.
        """
        if self._devices == 1 and offers(self._model, PacksFrames):
            return next(
                chosen for chosen, _ in self._packed(list(sizes), self._model.most_frames) if 0 in chosen
            )
        chosen, shape = next(self._by_length(list(sizes)))
        return chosen if len(chosen) == shape.rows else chosen[: _power_of_two(len(chosen) + 1) // 2]

    def _by_length(self, sizes: list[int]) -> Iterator[tuple[list[int], _Shape]]:
        """Batches only clips that are padded to the same length."""
        by_seconds = defaultdict(list)
        for index, size in enumerate(sizes):
            by_seconds[padded_seconds(size, self._sample_rate)].append(index)
        for seconds, members in by_seconds.items():
            per_device = _power_of_two(-(-len(members) // self._devices))
            rows = self._devices * min(max(self._seconds // seconds, 1), per_device)
            for first in range(0, len(members), rows):
                yield members[first : first + rows], _Shape(rows, seconds)

    def _packed(
        self, sizes: list[int], most_frames: Callable[[int], int]
    ) -> Iterator[tuple[list[int], _Shape]]:
        """Starts each batch with the longest clip that is left, and fills it with the longest that fit."""
        frames, budget = list(map(most_frames, sizes)), self._seconds * _FRAMES_A_SECOND
        waiting = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
        while waiting:
            seconds = padded_seconds(sizes[waiting[0]], self._sample_rate)
            width = max(most_frames(seconds * self._sample_rate), 1)
            most_rows = max(_MOST_PADDING * budget // width, 1)
            chosen, total, others = waiting[:1], frames[waiting[0]], []
            for index in waiting[1:]:
                if len(chosen) < most_rows and total + frames[index] <= budget:
                    chosen.append(index)
                    total += frames[index]
                else:
                    others.append(index)
            rows, waiting = min(most_rows, _power_of_two(len(chosen))), others
            capacities = (int(share * budget) for share in _CAPACITY_SHARES)
            capacity = next((size for size in capacities if total <= size < rows * width), None)
            yield chosen, _Shape(rows, seconds, capacity)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
