"""The interface between the training loop and each kind of run (speech, or a user's own model)."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax

from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.core.shown import Images, Shown, Table
from jaxspeech.io.loading import LoadedBatch, Position
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.nn.lora import is_low_rank
from jaxspeech.training.config import Settings
from jaxspeech.training.folder import RunFolder
from jaxspeech.training.scores import ValidationScore
from jaxspeech.training.trainer import Trainer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationResult:
    """The result of one validation. `score` ranks the checkpoint, and is None if nothing could be scored.

    `record` holds the metrics for metrics.jsonl, and `summary` is a line for the log. `examples` holds sample
    transcripts for TensorBoard, and `worst` the utterances with the most errors, for the report.
    """

    score: ValidationScore | None
    record: dict[str, Any]
    summary: str = ""
    examples: Table | None = None
    worst: list[dict[str, Any]] = field(default_factory=list)


class Validator(Protocol):
    """Scores the model being trained on a validation set. `fingerprint` is a hash of that set."""

    fingerprint: str

    def validate(self, should_stop: Callable[[], object]) -> ValidationResult | None:
        """Returns the same result on every host, or None if `should_stop` cut the validation short."""


@dataclass(frozen=True)
class Run(ABC):
    config: Settings
    folder: RunFolder
    trainer: Trainer
    steps: int
    adapter: Adapter | None
    size_keys: str  # the config keys that set the batch size, for messages
    fingerprints: dict[str, str]  # a hash of each data set, keyed by "train" and "valid"

    @property
    def structure(self) -> Structure[Any]:
        return self.trainer.structure

    @abstractmethod
    def announce(self) -> None: ...

    @abstractmethod
    def choose_accumulation(self, should_stop: Callable[[], bool]) -> None:
        """Decides how many micro-batches each shape of batch is split into."""

    @abstractmethod
    def batches(self, after: Position, count: int) -> Generator[LoadedBatch, None, None]:
        """Yields this host's rows of the `count` batches that follow the position `after`."""

    @abstractmethod
    def ends_epoch(self, position: Position) -> bool: ...

    @abstractmethod
    def validator(self) -> Validator | None:
        """Returns the run's validator, or None if there is no validation data."""

    @abstractmethod
    def save_model(self, parameters: Parameters) -> None:
        """Saves the model to the run's folder. In a LoRA run, `parameters` holds only the adapter's."""

    @abstractmethod
    def pipeline(self) -> list[tuple[str, str]]:
        """Returns the name and a description of each stage of the data pipeline, for TensorBoard."""

    def step_facts(self, loaded: LoadedBatch, metrics: dict[str, Any]) -> dict[str, Any]:
        """Returns extra metrics that this kind of run adds to a step's line of metrics.jsonl."""
        return {}

    def tolerates(self, unreadable: Iterable[str]) -> bool:
        return True

    def leave_out(self, unreadable: Iterable[str]) -> None:
        """Records rows that failed to load, given a message for each, and raises if too many have failed."""
        return

    def conclude(self) -> None:
        """Logs any closing warnings once the run has finished."""
        return

    def why_nothing_to_learn(self) -> str:
        return "every term of the loss had a count of zero"

    def overflow_advice(self) -> str:
        return "lower optimizer.learning_rate"

    def shown_inputs(self, batch: Any) -> Mapping[str, Shown]:
        return dict(self.structure.model.shown_inputs(batch))

    def picture_function(self, batch: Any) -> Callable[[Parameters], Mapping[str, Images]]:
        """Returns a function that, given parameters, computes the model's images for TensorBoard.

        The images are computed from the first few rows of `batch`.
        """
        paint = jax.jit(lambda parameters, rows: self.structure.bind(parameters).pictures(rows))
        first = jax.tree.map(lambda leaf: leaf[:4], batch)
        return lambda parameters: paint(parameters, first)

    def announce_model(self, name: str) -> None:
        trained = sum(value.size for value in self.trainer.state.trained.values())
        total = sum(map(math.prod, self.structure.shapes.values()))
        if not self.adapter and self.config.lora != Lora():
            _log.warning("lora.rank is 0, so the other lora keys have no effect and no adapter is made")
        if self.adapter and not any(map(is_low_rank, self.trainer.state.trained)):
            _log.warning(
                "train.freeze covers every adapter, so LoRA does nothing; the base is frozen without it"
            )
        lora = f" ({trained / total:.2%}, LoRA of rank {self.config.lora.rank})" if self.adapter else ""
        processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
        spread = f"{processes}, sharded" if self.config.train.sharding == "fsdp" else processes
        _log.info(
            f"{name}: training {trained:,} of {total:,} parameters{lora} in "
            f"{self.structure.precision} on {jax.device_count()} {jax.default_backend()} device(s){spread}"
        )
