"""The base class of speech models, and the types that they take and return."""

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
    """A training batch: waveforms, token ids, and each row's utterance number, which seeds its PRNG key.

    Two fields are filled only if the model `needs` them. `other_labels` holds token ids from other
    utterances. `teacher` holds a text model's embedding of each label, or zeros where there is none.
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
    """Declares which optional `Batch` fields the data pipeline must fill for a model.

    `other_labels` is how many token ids each row needs from other utterances, as hotword distractors.
    `teacher` names the text model that embeds the labels, and `teacher_width` is the size of its embeddings.
    """

    other_labels: int = 0
    teacher: str | None = None
    teacher_width: int = 0

    def zeros_in(self, batch: Batch) -> Batch:
        """Returns `batch` with zeros in the optional fields that the model needs.

        This gives a dummy batch the right shapes to compile a training step.
        """
        rows, labels = batch.labels.values.shape
        others: Any = np.zeros((rows, self.other_labels), np.int32) if self.other_labels else None
        teacher: Any = np.zeros((rows, labels, self.teacher_width), np.float32) if self.teacher else None
        return replace(batch, other_labels=others, teacher=teacher)


@dataclass(frozen=True)
class Search:
    """Decoding options, where None leaves the choice to the model. Hotwords are token ids, padded with -1.

    `scorers` and `n_best` are only for a transducer's beam search. Each scorer is a pytree of arrays
    that scores hypotheses by hotwords or by an n-gram.
    """

    method: str | None = None
    beam: int | None = None
    hotwords: Int32[Array, "entry token"] | None = None
    scorers: tuple[Any, ...] = ()
    n_best: int | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Emissions:
    """A batch of decoded tokens, each with a confidence and a frame range (`ends` is exclusive).

    `finite` tells for each row whether the model's scores were free of NaN and infinity.
    """

    tokens: Padded
    starts: Int32[Array, "batch token"]
    ends: Int32[Array, "batch token"]
    confidences: Float32[Array, "batch token"]
    finite: Bool[Array, " batch"]


class Streamer(Protocol):
    """The interface of a streaming decoder: pure functions that decode one window and update a state.

    Step `n` reads a window of `span` samples that starts at sample `n * stride - lead`. The window is cut
    short where it passes either end of the stream. `step` takes one stream, and `jax.vmap` batches it.

    A streamer may also define `constants()`, which returns a tuple of arrays that depend only on the weights.
    They are computed once, and passed to `step` as further arguments.
    """

    stride: int
    lead: int
    span: int

    def steps(self, samples: int) -> int:
        """Returns how many calls to `step` it takes to decode a stream of `samples` audio samples."""

    def start(self) -> Any: ...

    def step(self, state: Any, audio: Padded, hotwords: Array | None) -> tuple[Any, Emissions]: ...

    def finish(self, state: Any, hotwords: Array | None) -> Emissions:
        """Returns the tokens that were still pending after the last step."""


class Measured(nnx.Module):
    """A layer with statistics, such as CMVN's, that are measured on the training audio."""

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        raise NotImplementedError


class Model(Trainable):
    """The base class of trainable speech models. Optional abilities are in `core/capabilities.py`.

    Decoded token times, multiplied by `frame_seconds`, give seconds. Only a model with CTC-style frame logits
    needs a `blank`. `search_methods` is empty for a model that cannot transcribe.
    """

    sample_rate: int
    frame_seconds: float
    vocabulary_size: int
    blank: int
    needs: Needs = Needs()
    search_methods: tuple[str, ...] = ("greedy",)
    takes_hotwords: bool = False

    @abstractmethod
    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        """Returns the model's float32 logits, by frame or by token."""

    @abstractmethod
    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        """Tells which rows have enough audio for their labels. The other rows add nothing to the loss."""

    @abstractmethod
    def counts(self, batch: Batch) -> dict[str, Count]:
        """Returns each loss term's denominator, such as its number of tokens, without a forward pass."""

    @abstractmethod
    def loss(self, batch: Batch, keys: Keys | None = None) -> Losses: ...

    @abstractmethod
    def decode(self, audio: Padded) -> Emissions: ...

    @abstractmethod
    def loss_weights(self) -> Mapping[str, float]: ...

    @property
    def encoder_frame_seconds(self) -> float:
        """The time between the encoder's frames, which a model may time its tokens more finely than."""
        return self.frame_seconds

    def counts_in_step(self, batch: Batch, keys: Keys | None) -> dict[str, Count]:
        return self.counts(batch)

    def row_facts(self, batch: Batch) -> dict[str, Array]:
        usable = self.usable(batch.audio.lengths, batch.labels)
        return {"usable": usable, "utterances": batch.utterances, "samples": batch.audio.lengths}

    def search(self, audio: Padded, search: Search) -> Emissions:
        """Decodes `audio` with the method, beam width and hotwords that `search` gives."""
        return self.decode(audio)

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        """Returns the times and confidences of `tokens`, which are known to be spoken in `audio`."""
        raise InputError("this model cannot align a transcript")

    def streamer(self) -> "Streamer | None":
        return None

    def token_parameters(self) -> tuple[str, ...]:
        """Returns the names of the parameters whose last axis is the vocabulary."""
        return ()

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        """Measures statistics such as CMVN's on training audio, and returns them by parameter name."""
        layers = modules_of(self, Measured)
        return {
            f"{path}.{name}": value
            for (path, layer), clips in zip(layers.items(), tee(audio, len(layers)), strict=True)
            for name, value in layer.measure(clips).items()
        }

    def measure_labels(self, labels: Iterable[list[int]]) -> dict[str, Array]:
        """Estimates parameters, such as LF-MMI's bigram, from the training labels when a new run starts."""
        return {}
