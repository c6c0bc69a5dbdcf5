"""What the trainer, the recogniser and the model contract ask of a model."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.term import Term
from jaxspeech.core.types import Count, Lengths


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Waveforms, token ids, and the number of each row's utterance, from which its key is derived."""

    audio: Padded
    labels: Padded
    utterances: Int32[Array, " batch"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Losses:
    """The terms to minimise, and others only to log."""

    terms: dict[str, Term]
    diagnostics: dict[str, Term]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Emissions:
    """Decoded tokens, the frames that each spans (`ends` is exclusive), and if the scores were finite."""

    tokens: Padded
    starts: Int32[Array, "batch token"]
    ends: Int32[Array, "batch token"]
    confidences: Float32[Array, "batch token"]
    finite: Bool[Array, " batch"]


class Model(nnx.Module):
    """Methods are pure functions of the parameters and their arguments. No keys means no randomness."""

    sample_rate: int
    frame_seconds: float
    vocabulary_size: int
    blank: int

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

    def token_parameters(self) -> tuple[str, ...]:
        """The parameters whose last axis is the vocabulary."""
        return ()

    def measure(self, audio: Iterable[Padded]) -> dict[str, Array]:
        """Statistics of the training audio, by parameter name, for a model that starts from scratch."""
        return {}
