"""The RNN-T (Graves, 2012) and the token-and-duration transducer, or TDT (Xu et al., 2023)."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Int32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Batch, Emissions, Search, Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.term import Term
from jaxspeech.core.trainable import Losses
from jaxspeech.core.types import Count, Lengths
from jaxspeech.decode.chunk_searches import TransducerChunkSearch
from jaxspeech.decode.transducer.align import aligned_on_lattice
from jaxspeech.decode.transducer.beam import beam_search, default_width
from jaxspeech.decode.transducer.greedy import greedy_search
from jaxspeech.decode.transducer.networks import Prediction
from jaxspeech.models.chunk_streamer import ChunkStreamer
from jaxspeech.models.ctc import frames_kept
from jaxspeech.models.transducer.config import TransducerConfig
from jaxspeech.models.transducer.encoder import FastConformer
from jaxspeech.models.transducer.predictors import LstmPredictor, StatelessPredictor
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.ctc import ctc_feasible, ctc_loss
from jaxspeech.ops.labels import are_tokens, only_rows, with_first
from jaxspeech.ops.transducer.exact import Lattice, rnnt_lattice, tdt_lattice
from jaxspeech.ops.transducer.fused_head import Unmultiplied
from jaxspeech.ops.transducer.joint import Logits, is_worth_fusing
from jaxspeech.ops.transducer.pruned import pruned_rnnt_loss

# The pruned loss's terms: each one's weight at the first step, and after the warm-up. These are icefall's.
_PRUNING_WEIGHTS = {"simple": (1.0, 0.5), "pruned": (0.1, 1.0)}


class Projections(nnx.Module):
    """Two linear layers that bring the encoder's frames and the predictor's states to one width."""

    def __init__(self, config: TransducerConfig, width: int) -> None:
        self.frames = Linear(config.encoder.width, width)
        self.states = Linear(config.predictor.width, width)


class Transducer(FastConformer):
    """An encoder, a prediction network over the labels, and a joint network that combines them.

    Calling the model returns each frame's token logits before any label has been written.
    """

    search_methods: tuple[str, ...] = ("greedy", "beam")

    def __init__(self, config: TransducerConfig, vocabulary_size: int, blank: int) -> None:
        super().__init__(config)
        self.vocabulary_size, self.blank = vocabulary_size, blank
        self.durations = config.tdt.durations if config.head == "tdt" else ()
        self.labels_per_frame = config.search.labels_per_frame
        predictor = LstmPredictor if config.predictor.kind == "lstm" else StatelessPredictor
        self.predictor: Any = predictor(config.predictor, vocabulary_size)
        self.joint = Projections(config, config.joint.width)
        self.head = Linear(config.joint.width, vocabulary_size)
        if self.durations:
            self.duration_head = Linear(config.joint.width, len(self.durations))
        if config.pruning.enabled:
            self.pruning = Projections(config, vocabulary_size)
        if config.ctc_weight:
            self.ctc_head = Linear(config.encoder.width, vocabulary_size)

    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        frames = self.for_joint(self.encode(audio, keys))
        logits = self.joint_logits(frames.values, self.first_prediction(1).output)
        return frames.with_values(logits[..., : self.vocabulary_size])

    def for_joint(self, encoded: Padded) -> Padded:
        return encoded.with_values(self.joint.frames(encoded.values))

    def joint_logits(self, frames: Array, outputs: Array) -> Array:
        hidden = jax.nn.relu(frames + outputs)
        if not self.durations:
            return self.head(hidden)
        return jnp.concatenate([self.head(hidden), self.duration_head(hidden)], axis=-1)

    def first_prediction(self, rows: int) -> Prediction:
        return self._prediction(self.predictor.empty_memory(rows), jnp.full(rows, self.blank))

    def next_prediction(self, before: Prediction, labels: Int32[Array, " row"]) -> Prediction:
        return self._prediction(before.memory, labels)

    def decode(self, audio: Padded) -> Emissions:
        return greedy_search(self, self.for_joint(self.encode(audio, None)))[1]

    def search(self, audio: Padded, search: Search) -> Emissions:
        if (search.method or ("beam" if search.beam or search.scorers else "greedy")) == "greedy":
            return self.decode(audio)
        return self.best_texts(audio, search)[0][0]

    def best_texts(self, audio: Padded, search: Search) -> tuple[list[Emissions], Array]:
        frames, count = self.for_joint(self.encode(audio, None)), search.n_best or 1
        return beam_search(self, frames, search.beam or default_width(count), search.scorers, count)

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        states = self.predictor(with_first(tokens, self.blank), None)
        return aligned_on_lattice(self._lattice(self.encode(audio, None), states, tokens, sigma=0.0), tokens)

    def streamer(self) -> Streamer | None:
        search = TransducerChunkSearch(self.joint.frames, self)
        return ChunkStreamer(self.frontend, self.encoder, search) if self.config.streaming.enabled else None

    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        frames, pruning = self.output_lengths(jnp.asarray(samples)), self.config.pruning
        most = frames * (
            min(self.labels_per_frame, pruning.band - 1) if pruning.enabled else self.labels_per_frame
        )
        if self.durations and 0 not in self.durations:
            most = frames - 1
        return (frames > 0) & (labels.lengths <= most) & are_tokens(labels, self.vocabulary_size, self.blank)

    def counts(self, batch: Batch) -> dict[str, Count]:
        labels = only_rows(batch.labels, self.usable(batch.audio.lengths, batch.labels))
        counts = dict.fromkeys(self.loss_weights(), labels.lengths.sum())
        if self.config.ctc_weight:
            fits = ctc_feasible(
                self.output_lengths(batch.audio.lengths), labels, self.vocabulary_size, self.blank
            )
            counts["ctc"] = jnp.where(fits, labels.lengths, 0).sum()
        return counts

    def loss(self, batch: Batch, keys: Keys | None = None) -> Losses:
        kept, whole = self.usable(batch.audio.lengths, batch.labels), self.encode(batch.audio, keys)
        encoded = Padded(whole.values, jnp.where(kept, whole.lengths, 0))
        labels = only_rows(batch.labels, kept)
        states = self.predictor(with_first(labels, self.blank), fold(keys, "predictor"))
        if self.config.pruning.enabled:
            terms = self._pruned_loss(encoded, states, labels)
        else:
            terms = {self.config.head: self._lattice(encoded, states, labels, self.config.tdt.sigma).loss()}
        if self.config.ctc_weight:
            by_row = ctc_loss(encoded.with_values(self.ctc_head(encoded.values)), labels, self.blank)
            terms["ctc"] = Term(by_row.sum(), self.counts(batch)["ctc"])
        return Losses(terms, {"frames_kept": frames_kept(whole.lengths, kept)})

    def loss_in_step(self, batch: Batch, keys: Keys | None, step: Count, survey: None) -> Losses:
        losses, pruning = self.loss(batch, keys), self.config.pruning
        if pruning.enabled:
            # The band means little until the simple loss has learnt to align, so that loss leads at first.
            left = jnp.maximum(pruning.warmup_steps - step, 0) / max(pruning.warmup_steps, 1)
            for name, (first, last) in _PRUNING_WEIGHTS.items():
                losses.terms[name] = _with_scaled_gradient(losses.terms[name], 1 + left * (first / last - 1))
        return losses

    def loss_weights(self) -> Mapping[str, float]:
        config = self.config
        pruned = {name: last for name, (_, last) in _PRUNING_WEIGHTS.items()}
        own = pruned if config.pruning.enabled else {config.head: 1.0}
        weights = {name: (1 - config.ctc_weight) * weight for name, weight in own.items()}
        return weights | ({"ctc": config.ctc_weight} if config.ctc_weight else {})

    def token_parameters(self) -> tuple[str, ...]:
        heads = ["head"]
        heads += ["pruning.frames", "pruning.states"] if self.config.pruning.enabled else []
        heads += ["ctc_head"] if self.config.ctc_weight else []
        return (
            "predictor.embedding.table",
            *(f"{head}.{part}" for head in heads for part in ("kernel", "bias")),
        )

    def _prediction(self, memory: Any, labels: Array) -> Prediction:
        output, memory = self.predictor.step(memory, labels)
        return Prediction(self.joint.states(output), memory)

    def _lattice(self, encoded: Padded, states: Array, labels: Padded, sigma: float) -> Lattice:
        inputs = self.for_joint(encoded), self.joint.states(states), labels, self.blank
        if self.durations:
            return tdt_lattice(self._token_and_duration_logits, *inputs, self.durations, sigma)
        return rnnt_lattice(self._token_logits, *inputs)

    def _token_logits(self, frames: Array, outputs: Array) -> Logits:
        hidden, head = jax.nn.relu(frames + outputs), self.head
        if head.lora is None and head.bias is not None:
            lazy = Unmultiplied(hidden, head.matrix(), head.bias[...], head.policy)
            if is_worth_fusing(lazy):
                return lazy
        return head(hidden)

    def _token_and_duration_logits(self, frames: Array, outputs: Array) -> tuple[Logits, Array]:
        return self._token_logits(frames, outputs), self.duration_head(jax.nn.relu(frames + outputs))

    def _pruned_loss(self, encoded: Padded, states: Array, labels: Padded) -> dict[str, Term]:
        inputs = self.joint_logits, self.for_joint(encoded), self.joint.states(states), labels, self.blank
        simple = self.pruning.frames(encoded.values), self.pruning.states(states)
        return pruned_rnnt_loss(*inputs, *simple, self.config.pruning.band)


def _with_scaled_gradient(term: Term, scale: Array) -> Term:
    """Multiplies a term's gradient by `scale`, and leaves its value, which is logged, as it is."""
    fixed = jax.lax.stop_gradient(term.total)
    return Term(fixed + scale * (term.total - fixed), term.count)
