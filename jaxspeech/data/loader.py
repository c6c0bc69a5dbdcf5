"""Turns planned batches into arrays, on background threads."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Batch
from jaxspeech.core.padded import Padded
from jaxspeech.data.audio import change_speed, read_audio
from jaxspeech.data.manifest import Utterance
from jaxspeech.data.plan import PlannedBatch, Position


@dataclass(frozen=True, slots=True)
class Example:
    utterance: Utterance
    labels: np.ndarray


@dataclass(frozen=True)
class LoadedBatch:
    """`unreadable` has a message for each example whose row is empty because its audio failed."""

    batch: Batch
    position: Position
    unreadable: dict[int, str]


@dataclass(frozen=True)
class Loader:
    """Fills each batch with zero-length rows, numbered -1, up to a multiple of `row_multiple`."""

    examples: Sequence[Example]
    sample_rate: int
    row_multiple: int = 1

    def load(self, planned: PlannedBatch, position: Position) -> LoadedBatch:
        bucket = planned.bucket
        rows = -(-bucket.rows // self.row_multiple) * self.row_multiple
        audio, labels = [np.zeros(0, np.float32)] * rows, [np.zeros(0, np.int32)] * rows
        numbers: Any = np.full(rows, -1, np.int32)
        unreadable = {}
        for row, (number, speed) in enumerate(
            zip(planned.utterances.tolist(), planned.speeds.tolist(), strict=True)
        ):
            example = self.examples[number]
            try:
                audio[row] = self._waveform(example.utterance, speed, bucket.samples)
                labels[row], numbers[row] = example.labels, number
            except InputError as error:
                unreadable[number] = f"{example.utterance.where}: {error}"
        batch = Batch(
            Padded.from_rows(audio, bucket.samples), Padded.from_rows(labels, bucket.labels), numbers
        )
        return LoadedBatch(batch, position, unreadable)

    def stream(
        self, plan: Iterable[tuple[PlannedBatch, Position]], workers: int
    ) -> Generator[LoadedBatch, None, None]:
        """In the plan's order, however the threads finish."""
        pool = ThreadPoolExecutor(workers, "jaxspeech-loader")
        pending: deque[Future[LoadedBatch]] = deque()
        try:
            for planned, position in plan:
                pending.append(pool.submit(self.load, planned, position))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            pool.shutdown(cancel_futures=True)

    def _waveform(self, utterance: Utterance, speed: float, room: int) -> np.ndarray:
        samples = change_speed(read_audio(utterance.audio, self.sample_rate), speed)
        if len(samples) > room:
            raise InputError(f"the audio is longer than the {utterance.seconds:.2f} s that its header stated")
        return samples
