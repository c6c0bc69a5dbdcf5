"""The config, folder and `Run` for training a user's own model."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxspeech.core.bounds import Names, Positive
from jaxspeech.core.parameters import Parameters
from jaxspeech.io.loading import LoadedBatch, Position, prefetched
from jaxspeech.training.accumulation import BatchShape, choose_accumulation
from jaxspeech.training.config import Settings
from jaxspeech.training.custom.data import Bucket, CustomExamples
from jaxspeech.training.custom.store import save_weights
from jaxspeech.training.folder import CUSTOM, RunFolder
from jaxspeech.training.loss_meter import LossValidator
from jaxspeech.training.run import Run, Validator

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CustomDataConfig:
    batch_rows: Positive = 32
    workers: Positive = 2
    buckets: Positive = 4
    padded: Names = ()


@dataclass(frozen=True)
class CustomConfig(Settings):
    data: CustomDataConfig = field(default_factory=CustomDataConfig)


class CustomFolder(RunFolder):
    kind, config_type = CUSTOM, CustomConfig


@dataclass(frozen=True)
class CustomRun(Run):
    config: CustomConfig
    train: CustomExamples
    valid: CustomExamples | None

    def announce(self) -> None:
        self.announce_model(type(self.structure.model).__name__)
        _log.info("%d examples, %d in a batch, %d steps", len(self.train), self.train.rows, self.steps)

    def choose_accumulation(self, should_stop: Callable[[], bool]) -> None:
        train = self.train
        shapes = [
            BatchShape(train.one_row(bucket), bucket.rows, "examples", train.form, "use smaller ones")
            for bucket in train.buckets[::-1]
        ]
        choose_accumulation(self, shapes, should_stop)

    def batches(self, after: Position, count: int) -> Generator[LoadedBatch, None, None]:
        trainer, train = self.trainer, self.train
        parts = {id(bucket): trainer.accumulation(train.one_row(bucket)) for bucket in train.buckets}

        def load(planned: tuple[Bucket, np.ndarray], position: Position) -> LoadedBatch:
            bucket, numbers = planned
            rows = trainer.placement.local_rows(bucket.rows, parts[id(bucket)])
            return LoadedBatch(train.load(bucket, numbers, rows), position)

        plan = itertools.islice(self.train.after(after, self.config.seed), count)
        return prefetched(load, plan, self.config.data.workers)

    def ends_epoch(self, position: Position) -> bool:
        return position.batch == self.train.batches

    def validator(self) -> Validator | None:
        if (valid := self.valid) is None:
            return None

        def batches(parts: int) -> Iterator[LoadedBatch]:
            for bucket, numbers in valid.in_order(len(valid)):
                rows = self.trainer.placement.local_rows(bucket.rows, parts)
                yield LoadedBatch(valid.load(bucket, numbers, rows), Position())

        return LossValidator(self.trainer, batches, self.fingerprints["valid"])

    def save_model(self, parameters: Parameters) -> None:
        save_weights(self.folder.model, self.structure.model, parameters, self.adapter)

    def pipeline(self) -> list[tuple[str, str]]:
        return [
            ("examples", f"{len(self.train)} of {self.train.form}"),
            ("validation", f"{len(self.valid or ())} examples"),
            ("shuffle", f"each epoch, with seed {self.config.seed}"),
            ("batches", f"{self.train.batches} an epoch, of up to {self.train.rows} rows"),
            ("read", f"on {self.config.data.workers} threads"),
        ]
