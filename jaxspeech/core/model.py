"""What the trainer, the recogniser and the model contract ask of a speech model."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import tee
from typing import Any, Protocol

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import modules_of
from jaxspeech.core.trainable import Losses, Trainable
from jaxspeech.core.types import Count, Lengths


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Waveforms, token ids, and the number of each row's utterance, from which its key is derived.

    The rest come only to a model that asks: a run of other utterances' labels, and a text model's vector
    for each label, which is zero where it has none.
    """

    audio: Padded
    labels: Padded
    utterances: Int32[Array, " batch"]
    other_labels: Int32[Array, "batch other"] | None = None
    teacher: Float32[Array, "batch token width"] | None = None

    @property
    def numbers(self) -> Int32[Array, " batch"]:
        return self.utterances


@dataclass(frozen=True)
class Needs:
    """How many `Batch.other_labels` a model wants, and whose vectors, of what width, as `Batch.teacher`."""

    other_labels: int = 0
    teacher: str | None = None
    teacher_width: int = 0

    def zeros_in(self, batch: Batch) -> Batch:
        """The batch in the shape that the model will get."""
        rows, labels = batch.labels.values.shape
        others: Any = np.zeros((rows, self.other_labels), np.int32) if self.other_labels else None
        teacher: Any = np.zeros((rows, labels, self.teacher_width), np.float32) if self.teacher else None
        return replace(batch, other_labels=others, teacher=teacher)


@dataclass(frozen=True)
class Search:
    """How to decode. None leaves the choice to the model. Hotwords are padded with -1."""

    method: str | None = None
    beam: int | None = None
    hotwords: Int32[Array, "entry token"] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Emissions:
    """Decoded tokens, the frames that each spans (`ends` is exclusive), and if the scores were finite."""

    tokens: Padded
    starts: Int32[Array, "batch token"]
    ends: Int32[Array, "batch token"]
    confidences: Float32[Array, "batch token"]
    finite: Bool[Array, " batch"]


class Streamer(Protocol):
    """Decodes one stream, a step at a time. Step `n` reads `span` samples from `n * stride - lead`.

    It is given those of them that exist.
    """

    stride: int
    lead: int
    span: int

    def steps(self, samples: int) -> int:
        """How many a whole stream of this length takes."""

    def start(self) -> Any: ...

    def step(self, state: Any, audio: Padded, hotwords: Array | None) -> tuple[Any, Emissions]: ...

    def finish(self, state: Any, hotwords: Array | None) -> Emissions:
        """What was still pending after the last step."""


class Measured(nnx.Module):
    """A layer whose statistics come from the training audio."""

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        raise NotImplementedError


class Model(Trainable):
    """From audio to tokens."""

    sample_rate: int
    frame_seconds: float
    vocabulary_size: int
    blank: int
    needs: Needs = Needs()
    search_methods: tuple[str, ...] = ("greedy",)
    takes_hotwords: bool = False

    @abstractmethod
    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        """Float32 logits."""

    @abstractmethod
    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        """Which rows have enough audio for their labels. The others count for nothing."""

    @abstractmethod
    def counts(self, batch: Batch) -> dict[str, Count]:
        """The count that each term of `loss` will have, without a forward pass."""

    @abstractmethod
    def loss(self, batch: Batch, keys: Keys | None = None) -> Losses: ...

    @abstractmethod
    def decode(self, audio: Padded) -> Emissions: ...

    @abstractmethod
    def loss_weights(self) -> Mapping[str, float]: ...

    def counts_in_step(self, batch: Batch, keys: Keys | None) -> dict[str, Count]:
        return self.counts(batch)

    def row_facts(self, batch: Batch) -> dict[str, Array]:
        usable = self.usable(batch.audio.lengths, batch.labels)
        return {"usable": usable, "utterances": batch.utterances, "samples": batch.audio.lengths}

    def search(self, audio: Padded, search: Search) -> Emissions:
        """`decode` by one of `search_methods`, with hotwords if it `takes_hotwords`."""
        return self.decode(audio)

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        """The times and confidences of tokens that are known to be said."""
        raise InputError("this model cannot align a transcript")

    def streamer(self) -> "Streamer | None":
        return None

    def token_parameters(self) -> tuple[str, ...]:
        """The parameters whose last axis is the vocabulary."""
        return ()

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        """Statistics of the training audio, by parameter name, for a model that starts from scratch."""
        layers = modules_of(self, Measured)
        return {
            f"{path}.{name}": value
            for (path, layer), clips in zip(layers.items(), tee(audio, len(layers)), strict=True)
            for name, value in layer.measure(clips).items()
        }

    def measure_labels(self, labels: Iterable[list[int]]) -> dict[str, Array]:
        """Parameters that each new run estimates from its training labels, whatever it starts from."""
        return {}
