"""What all CTC models share. A family adds only its network."""

from abc import abstractmethod
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Batch, Emissions, Losses, Model, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.term import Term
from jaxspeech.core.types import Count, Lengths
from jaxspeech.decode.align import aligned
from jaxspeech.decode.greedy import greedy_ctc
from jaxspeech.decode.prefix_beam import DEFAULT_BEAM, prefix_beam_search
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.ctc import ctc_feasible, ctc_loss


def frames_kept(frames: Lengths, kept: Bool[Array, " batch"]) -> Term:
    return Term(jnp.where(kept, frames, 0).sum().astype(jnp.float32), frames.sum())


class CtcModel(Model):
    """An encoder and a linear head, trained on the CTC loss a token."""

    search_methods: tuple[str, ...] = ("greedy", "beam")

    def __init__(self, width: int, vocabulary_size: int, blank: int) -> None:
        self.head = Linear(width, vocabulary_size)
        self.vocabulary_size = vocabulary_size
        self.blank = blank

    @abstractmethod
    def encode(self, audio: Padded, keys: Keys | None) -> Padded: ...

    @abstractmethod
    def output_lengths(self, lengths: Lengths) -> Lengths:
        """The number of frames that `encode` gives for each number of samples."""

    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        encoded = self.encode(jax.tree.map(jnp.asarray, audio), keys)
        return encoded.with_values(self.head(encoded.values))

    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        return ctc_feasible(
            self.output_lengths(jnp.asarray(samples)), labels, self.vocabulary_size, self.blank
        )

    def counts(self, batch: Batch) -> dict[str, Count]:
        return {
            "ctc": jnp.where(self.usable(batch.audio.lengths, batch.labels), batch.labels.lengths, 0).sum()
        }

    def loss(self, batch: Batch, keys: Keys | None = None) -> Losses:
        logits, kept = self(batch.audio, keys), self.usable(batch.audio.lengths, batch.labels)
        ctc = Term(ctc_loss(logits, batch.labels, self.blank).sum(), self.counts(batch)["ctc"])
        return Losses({"ctc": ctc}, {"frames_kept": frames_kept(logits.lengths, kept)})

    def decode(self, audio: Padded) -> Emissions:
        return greedy_ctc(self(audio), self.blank)

    def search(self, audio: Padded, search: Search) -> Emissions:
        if (search.method or ("beam" if search.beam else "greedy")) == "greedy":
            return self.decode(audio)
        logits = self(audio)
        best = prefix_beam_search(logits, self.blank, search.beam or DEFAULT_BEAM).best()
        return aligned(logits, best, self.blank)

    def loss_weights(self) -> Mapping[str, float]:
        return {"ctc": 1.0}

    def token_parameters(self) -> tuple[str, ...]:
        return ("head.kernel", "head.bias")
