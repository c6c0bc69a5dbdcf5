"""Whisper as a `Model`: its loss, its plain searches, and the times of its tokens."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Batch, Emissions, Model, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.core.term import Term
from jaxspeech.core.trainable import Losses
from jaxspeech.core.types import Count, Lengths
from jaxspeech.decode.whisper.controls import Controls
from jaxspeech.decode.whisper.networks import Listened, Memory
from jaxspeech.decode.whisper.search import Outcome, Request, beam_width, searched, started
from jaxspeech.models.whisper.config import WhisperConfig
from jaxspeech.models.whisper.network import Decoder, Encoder
from jaxspeech.models.whisper.stepper import StepDecoder
from jaxspeech.ops.labels import are_tokens, only_rows, smoothed_divergence, with_last
from jaxspeech.ops.mel import WHISPER_HOP, whisper_spectrogram
from jaxspeech.ops.warping import first_frames, median_filtered
from jaxspeech.ops.windows import resized

FRAME_SAMPLES = 2 * WHISPER_HOP
_TINY = 1e-20


class Whisper(Model):
    """A row's labels are either text, or a whole sequence with its own control tokens and its end."""

    search_methods = ("greedy", "beam")

    def __init__(self, config: WhisperConfig, vocabulary_size: int, blank: int) -> None:
        self.config, self.vocabulary_size, self.blank = config, vocabulary_size, blank
        self.sample_rate, self.frame_seconds = config.sample_rate, FRAME_SAMPLES / config.sample_rate
        self.window_samples = config.window_frames * FRAME_SAMPLES
        self.controls = Controls(vocabulary_size, blank, frames=config.frames, **vars(config.tokens))
        self.language = self.controls.language_token(config.language)
        self.encoder = Encoder(config)
        self.decoder = Decoder(config, vocabulary_size, self.controls.size - vocabulary_size)

    def token_parameters(self) -> tuple[str, ...]:
        return ("decoder.embedding.texts",)

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates:
        features = whisper_spectrogram(audio, self.window_samples, self.config.bins)
        features = self.config.spec_augment(features, fold(keys, "spec_augment"))
        return self.encoder(features.values, fold(keys, "encoder"))

    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        """Returns the logits of the first text token. A row that is empty or too long has none."""
        frames = self.encoder_states(audio).final.values
        logits = self.decoder(self._prefix(self._languages(frames)), frames, None)[
            :, -1:, : self.vocabulary_size
        ]
        return Padded(logits, self._fits(audio.lengths).astype(jnp.int32))

    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        controls = self.controls
        is_text = are_tokens(labels, self.vocabulary_size, self.blank) & (
            labels.lengths <= controls.longest_text
        )
        is_whole = self._is_whole(labels) & are_tokens(labels, controls.size, -1)
        return self._fits(samples) & (is_text | (is_whole & (labels.lengths <= controls.positions)))

    def counts(self, batch: Batch) -> dict[str, Count]:
        return {"attention": self._sequences(batch)[1].sum(dtype=jnp.int32)}

    def loss_weights(self) -> Mapping[str, float]:
        return {"attention": 1.0}

    def loss(self, batch: Batch, keys: Keys | None = None) -> Losses:
        frames = self.encoder_states(batch.audio, keys).final.values
        tokens, scored = self._sequences(batch)
        tokens = jnp.where(tokens == self.language, self._languages(frames)[:, None], tokens)
        logits = self.decoder(tokens[:, :-1], frames, fold(keys, "decoder"))
        # Each token is a row of its own here, because a prompt leaves a gap among those that are scored.
        targets = Padded(tokens[:, 1:].reshape(-1, 1), scored.ravel().astype(jnp.int32))
        by_token = logits.reshape(-1, 1, logits.shape[-1])
        total = smoothed_divergence(by_token, targets, self.config.label_smoothing).sum()
        return Losses({"attention": Term(total, scored.sum(dtype=jnp.int32))})

    def decode(self, audio: Padded) -> Emissions:
        return self.search(audio, Search())

    def search(self, audio: Padded, search: Search) -> Emissions:
        """Decodes each row once, as one window. The recogniser adds the guards against invented text."""
        stepper, controls = self.stepper(), self.controls
        listened = self._listened(stepper, audio)
        prefix, rows = self._prefix(listened.language), jnp.zeros_like(listened.frames)
        first = prefix.shape[1]
        requests = Request(
            resized(prefix, controls.positions), rows + first, rows, rows > 0, 0.0 * rows, rows
        )
        searches = started(requests, listened.memory, None, beam_width(search.method, search.beam))
        best = searched(searches, stepper, controls, stops_loops=False, until_all=True).slots.best
        tokens = Padded(best.tokens[:, first:], jnp.where(listened.frames > 0, best.stop - first, 0))
        finite = (best.outcome != Outcome.NOT_FINITE) & (audio.lengths <= self.window_samples)
        timed = self.timed(stepper, listened, tokens)
        return replace(timed, confidences=best.probabilities[:, first:], finite=finite)

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        """Tokens for which the decoder has no room get the audio's end as their time, and no confidence."""
        stepper, width = self.stepper(), tokens.values.shape[1]
        listened = self._listened(stepper, audio)
        room = min(width, self.controls.longest_text)
        fitting = Padded(tokens.values[:, :room], jnp.minimum(tokens.lengths, room))
        found = self.timed(stepper, listened, fitting)
        starts, ends = (
            jnp.where(jnp.arange(width) < room, resized(times, width), listened.frames[:, None])
            for times in (found.starts, found.ends)
        )
        finite = found.finite & (audio.lengths <= self.window_samples)
        return Emissions(tokens, starts, ends, resized(found.confidences, width), finite)

    def listen(self, stepper: StepDecoder, audio: Padded) -> tuple[list[Memory], Int32[Array, " batch"]]:
        frames = jnp.minimum(jnp.asarray(audio.lengths) // FRAME_SAMPLES, self.config.window_frames)
        return stepper.memory(self.encoder_states(audio).final.values), frames

    def first_impression(self, stepper: StepDecoder, memory: list[Memory]) -> tuple[Array, Array]:
        logits = stepper.read(jnp.full((len(memory[0].key), 1), self.controls.start), memory)[0][:, 0]
        return self._likeliest_language(logits), jax.nn.softmax(logits)[:, self.controls.no_speech]

    def stepper(self) -> StepDecoder:
        return StepDecoder(self.decoder, self.config.decoder.layers)

    def timed(self, stepper: StepDecoder, listened: Listened, tokens: Padded) -> Emissions:
        prefix, text = self._prefix(listened.language), tokens.filled()
        logits, traces = stepper.read(jnp.concatenate([prefix, text], axis=1), listened.memory)
        # The attention at each position times the token that is predicted there, which is the next.
        first, frames = prefix.shape[1] - 1, jnp.maximum(listened.frames, 1)
        heads = self.config.timing_heads
        queries = jnp.stack([traces[layer].queries[:, head] for layer, head in heads], axis=1)
        keys = jnp.stack([listened.memory[layer].key[:, head] for layer, head in heads], axis=1)
        weights = jax.vmap(_alignment)(queries, keys, prefix.shape[1] + tokens.lengths, frames)
        edges = jax.vmap(first_frames)(-weights[:, first:], tokens.lengths + 1, frames)
        scores = jax.nn.softmax(logits[:, first:-1, : self.vocabulary_size])
        confidences = jnp.take_along_axis(scores, text[..., None], axis=-1)[..., 0]
        finite = jnp.isfinite(logits).all(axis=(1, 2))
        return Emissions(tokens, edges[:, :-1], edges[:, 1:], confidences, finite)

    def _languages(self, frames: Float32[Array, "batch time width"]) -> Int32[Array, " batch"]:
        """Returns the token of each row's language: the model's own, or else the one that it detects."""
        if self.language != self.controls.unknown_language:
            return jnp.full(len(frames), self.language)
        starts = jnp.full((len(frames), 1), self.controls.start)
        return self._likeliest_language(self.decoder(starts, jax.lax.stop_gradient(frames), None)[:, 0])

    def _likeliest_language(self, logits: Float32[Array, "batch vocabulary"]) -> Int32[Array, " batch"]:
        first = self.controls.start + 1
        end = self.controls.translate if self.controls.multilingual else first + 1
        return first + logits[:, first:end].argmax(axis=1)

    def _listened(self, stepper: StepDecoder, audio: Padded) -> Listened:
        memory, frames = self.listen(stepper, audio)
        listened = Listened(memory, frames, *self.first_impression(stepper, memory))
        if self.language == self.controls.unknown_language:
            return listened
        return listened._replace(language=jnp.full_like(listened.language, self.language))

    def _prefix(self, languages: Int32[Array, " batch"]) -> Int32[Array, "batch token"]:
        tokens = self.controls.prefix(languages, self.config.task)
        return jnp.stack([jnp.broadcast_to(token, languages.shape) for token in tokens], axis=1)

    def _fits(self, samples: Lengths) -> Bool[Array, " batch"]:
        return (jnp.asarray(samples) > 0) & (samples <= self.window_samples)

    def _is_whole(self, labels: Padded) -> Bool[Array, " batch"]:
        ids = labels.filled(-1)
        return (ids == self.controls.start).any(axis=1) & (ids == self.blank).any(axis=1)

    def _sequences(self, batch: Batch) -> tuple[Int32[Array, "batch token"], Bool[Array, "batch target"]]:
        """Returns each row's whole sequence, and which of its tokens after the first are to be learnt."""
        usable = self.usable(batch.audio.lengths, batch.labels)
        labels, whole = only_rows(batch.labels, usable), self._is_whole(batch.labels)
        prefix = self._prefix(jnp.full_like(labels.lengths, self.language))
        ended = with_last(labels, self.blank)
        framed = jnp.concatenate([prefix, ended.values], axis=1)[:, : self.controls.positions]
        tokens = jnp.where(whole[:, None], resized(labels.values, framed.shape[1]), framed)
        lengths = jnp.where(whole, labels.lengths, prefix.shape[1] + ended.lengths) * usable
        places, start = jnp.arange(1, tokens.shape[1]), (tokens == self.controls.start).argmax(axis=1)
        return tokens, (places > start[:, None]) & (places < lengths[:, None])


def _alignment(
    queries: Float32[Array, "head token depth"],
    keys: Float32[Array, "head depth time"],
    tokens: Array,
    frames: Array,
) -> Float32[Array, "token time"]:
    """Averages the alignment heads' attention in one row, which has that many real tokens and frames."""
    real, time = (jnp.arange(queries.shape[1]) < tokens)[:, None], keys.shape[-1]

    def add(total: Array, head: tuple[Array, Array]) -> tuple[Array, None]:
        with always_float32():
            weights = jax.nn.softmax(head[0] @ head[1], where=jnp.arange(time) < frames)
        centred = weights - weights.mean(axis=0, where=real)
        standard = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=0, where=real) + _TINY)
        return total + jnp.where(real, median_filtered(standard, frames), 0.0), None

    total, _ = jax.lax.scan(add, jnp.zeros((len(real), time)), (queries, keys))
    return total / len(keys)
