"""Turns planned batches into arrays, on background threads."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError, OutOfReach
from jaxspeech.core.model import Batch
from jaxspeech.core.padded import Padded
from jaxspeech.data.audio import probe, read_start
from jaxspeech.data.examples import Examples
from jaxspeech.data.plan import Bucket, PlannedBatch
from jaxspeech.data.spare_memory import SpareMemory
from jaxspeech.data.utterance import Utterance
from jaxspeech.data.waveform import change_speed
from jaxspeech.io.loading import LoadedBatch, Position, prefetched

# This is no token's id, so a model finds the row unusable, just as it would with the row's own labels.
_UNUSABLE = np.array([-1], np.int32)


@dataclass(frozen=True)
class Loader:
    """Reads the audio and labels of planned batches into padded arrays.

    `own_rows` gives the rows of a batch that this host loads. Padding rows have length 0 and example index
    -1. Labels that exceed the batch's padded length are replaced by the invalid token id -1, so that the
    model treats the row as unusable. `complete` adds the extra inputs that only some models need.
    """

    examples: Examples
    sample_rate: int
    own_rows: Callable[[Bucket], Sequence[int]]
    complete: Callable[[Batch, Position], Batch] = lambda batch, position: batch
    _memory: SpareMemory = field(default_factory=SpareMemory, init=False)

    def load(self, planned: PlannedBatch, position: Position) -> LoadedBatch:
        bucket, rows = planned.bucket, self.own_rows(planned.bucket)
        audio: Any = self._memory.empty(len(rows), bucket.samples)
        lengths: Any = np.zeros(len(rows), np.int32)
        labels = [np.zeros(0, np.int32)] * len(rows)
        numbers: Any = np.full(len(rows), -1, np.int32)
        unreadable: list[str] = []
        warnings: list[str] = []
        for slot, row in enumerate(rows):
            if row >= len(planned.utterances):
                continue
            example = self.examples[number := int(planned.utterances[row])]
            try:
                speed = float(planned.speeds[row])
                lengths[slot] = self._read(example.utterance, speed, audio[slot], warnings)
                labels[slot] = example.labels if len(example.labels) <= bucket.labels else _UNUSABLE
                numbers[slot] = number
            except OutOfReach:
                raise  # The storage failed, not the row, and skipping the row would change the result.
            except InputError as error:
                unreadable.append(f"{example.utterance.where}: {error}")
        for values, length in zip(audio, lengths, strict=True):
            values[length:] = 0
        batch = Batch(Padded(audio, lengths), Padded.from_rows(labels, bucket.labels), numbers)
        return LoadedBatch(self.complete(batch, position), position, unreadable, warnings)

    def stream(
        self, plan: Iterable[tuple[PlannedBatch, Position]], workers: int
    ) -> Generator[LoadedBatch, None, None]:
        return prefetched(self.load, plan, workers)

    def _read(self, utterance: Utterance, speed: float, row: np.ndarray, warnings: list[str]) -> int:
        """Writes an utterance's audio to the start of a batch's `row`, and returns its length."""
        clip = utterance.clip
        samples = read_start(clip, self.sample_rate, math.ceil((len(row) + 1) * speed), row)
        changed, seconds = change_speed(samples, speed), len(samples) / self.sample_rate
        if len(changed) > len(row):
            if clip.end is None:
                seconds = max(seconds, probe(clip).seconds - clip.start)
            raise InputError(
                f"the audio lasts {seconds:.2f} s, not the {utterance.seconds:.2f} s stated for it"
            )
        if warning := utterance.duration_warning(seconds):
            warnings.append(warning)
        row[: len(changed)] = changed  # NumPy skips this copy if the audio was decoded in place.
        return len(changed)
