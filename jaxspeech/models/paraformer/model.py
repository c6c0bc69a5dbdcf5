"""Paraformer (Gao et al., 2022), with its variants as optional parts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Batch, Emissions, Needs, Search, Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.shown import Images
from jaxspeech.core.trainable import Losses
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.decode.align import aligned
from jaxspeech.decode.favour import with_hotwords
from jaxspeech.decode.greedy import best_tokens
from jaxspeech.models.ctc import frames_kept
from jaxspeech.models.encoder_decoder import EncoderDecoder
from jaxspeech.models.paraformer.chunks import Windows
from jaxspeech.models.paraformer.config import ParaformerConfig
from jaxspeech.models.paraformer.decoder import Bias, SanmDecoder
from jaxspeech.models.paraformer.hotwords import Hotwords, draw_hotwords
from jaxspeech.models.paraformer.predictor import Predictor
from jaxspeech.models.paraformer.sampler import glances
from jaxspeech.models.paraformer.streamer import ParaformerStreamer
from jaxspeech.models.paraformer.timestamps import Timestamps, token_steps
from jaxspeech.nn.attention import Source
from jaxspeech.nn.decoder import Decoded, TransformerDecoder
from jaxspeech.nn.encoders import SanmEncoder
from jaxspeech.nn.layers import Linear
from jaxspeech.ops import cif
from jaxspeech.ops.ctc import ctc_feasible, ctc_loss
from jaxspeech.ops.labels import are_tokens, only_rows, smoothed_divergence, with_last
from jaxspeech.ops.windows import resized

# Times are in milliseconds, as the timestamps' steps are finer than a frame.
_TICK_SECONDS = 0.001
# Speech seldom has more than a token in three frames, and the decoder then needs no more slots.
_USUAL_FRAMES_A_TOKEN = 3
# Rescaled alphas sum to a whole number, so at exactly one, rounding would choose the last token's window.
_NEARLY_ONE = 0.9999


class Encoded(NamedTuple):
    """`seen` and `real` are what the decoder attends to: the frames, or a streaming model's windows."""

    frames: Padded
    alphas: Float32[Array, "batch time"]
    predictor_hidden: Array
    seen: Padded
    real: Mask
    windows: Windows | None = None


class Paraformer(EncoderDecoder):
    """Calling it gives the logits of the tokens that it predicts, in one slot for each frame."""

    def __init__(self, config: ParaformerConfig, vocabulary_size: int, blank: int) -> None:
        super().__init__(config, vocabulary_size, blank)
        self.config, width, hotwords, teacher = config, config.encoder.width, config.hotwords, config.teacher
        self.ticks_a_frame, self.frame_seconds = self.frame_seconds / _TICK_SECONDS, _TICK_SECONDS
        self.predictor = Predictor(config.predictor, width)
        self.decoder = (
            SanmDecoder(config.decoder, width, vocabulary_size)
            if config.decoder.kind == "sanm"
            else TransformerDecoder(config.decoder, width, vocabulary_size, causal=False)
        )
        self.ctc_head = Linear(width, vocabulary_size) if config.ctc_weight else None
        self.timestamps = Timestamps(config.timestamps, width) if config.timestamps.enabled else None
        self.hotwords = Hotwords(config, vocabulary_size, self.start) if hotwords.enabled else None
        self.teacher = Linear(width, teacher.width) if teacher.name else None
        self.takes_hotwords = hotwords.enabled
        self.needs = Needs(
            hotwords.enabled * hotwords.distractors * hotwords.longest, teacher.name, teacher.width
        )

    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        encoded = self.encode(audio, keys)
        return self.label(encoded, encoded.alphas.shape[1], self.bias(None), keys)

    def encode(self, audio: Padded, keys: Keys | None) -> Encoded:
        features = self.frontend(jax.tree.map(jnp.asarray, audio), fold(keys, "frontend"))
        if not (self.config.streaming.enabled and isinstance(self.encoder, SanmEncoder)):
            frames = self.encoder(features, fold(keys, "encoder"))
            return Encoded(frames, *self.predictor(frames, fold(keys, "predictor")), frames, frames.mask)
        time = features.values.shape[1]
        windows = Windows(self.config.streaming, self.config.encoder.taps // 2, time, fold(keys, "chunk"))
        joined = windows.cut(features.with_values(self.encoder.place(features.values, jnp.arange(time))))
        joined = self.encoder.run(joined, fold(keys, "encoder"), windows.for_encoder(joined))
        real = windows.real(joined)
        joined = joined.with_values(jnp.where(real[..., None], joined.values, 0.0))
        by_place = (joined.values, *self.predictor(joined, fold(keys, "predictor")))
        values, alphas, hidden = (
            features.with_values(windows.own_frames(each)).filled() for each in by_place
        )
        return Encoded(features.with_values(values), alphas, hidden, joined, real, windows)

    def bias(self, hotwords: Array | None) -> Bias | None:
        """For one list that the whole batch shares."""
        if self.hotwords is None:
            return None
        entries = jnp.zeros((0, 1), jnp.int32) if hotwords is None else jnp.asarray(hotwords)
        return self.hotwords(entries[None], None)

    def label(self, encoded: Encoded, slots: int, bias: Bias | None, keys: Keys | None = None) -> Padded:
        counts = cif.token_counts(encoded.alphas, self.config.predictor.tail, slots)
        vectors, source = self._gather(encoded, encoded.alphas, counts, slots)
        return vectors.with_values(self._decode(vectors, source, keys, bias).logits)

    def decode(self, audio: Padded) -> Emissions:
        return self.search(audio, Search())

    def search(self, audio: Padded, search: Search) -> Emissions:
        encoded, bias = self.encode(audio, None), self.bias(search.hotwords)
        slots = encoded.alphas.shape[1]
        few = -(-slots // _USUAL_FRAMES_A_TOKEN)
        counts = cif.token_counts(encoded.alphas, self.config.predictor.tail, slots)

        def labelled(size: int) -> tuple[Array, Array, Array]:
            logits, bonus = self.label(encoded, size, bias), self.config.hotwords.bonus
            chosen = (
                with_hotwords(logits, search.hotwords, bonus)
                if bonus and search.hotwords is not None
                else None
            )
            tokens, confidences, finite = best_tokens(logits, chosen)
            return resized(tokens, slots), resized(confidences, slots), finite

        ids, confidences, finite = jax.lax.cond(
            counts.max() <= few, partial(labelled, few), partial(labelled, slots)
        )
        tokens = Padded(ids, counts)
        starts, ends = map(self._ticks, self._times(encoded, tokens))
        return Emissions(tokens, starts, ends, confidences, finite & jnp.isfinite(encoded.alphas).all(axis=1))

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        """By CTC where there is a head for it, since one token too many or few shifts all later alphas."""
        encoded, tokens = self.encode(audio, None), jax.tree.map(jnp.asarray, tokens)
        if self.ctc_head is not None:
            logits = encoded.frames.with_values(self.ctc_head(encoded.frames.values))
            found = aligned(logits, tokens, self.blank)
            return replace(found, starts=self._ticks(found.starts), ends=self._ticks(found.ends))
        targets = with_last(tokens, self.end) if self.config.predictor.predicts_end else tokens
        logits = targets.with_values(self._teach(encoded, targets, self.bias(None), None).logits)
        _, confidences, finite = best_tokens(logits, targets.filled(self.blank))
        scaled = encoded._replace(alphas=cif.scaled_to(encoded.alphas, targets.lengths))
        starts, ends = map(self._ticks, self._times(scaled, targets))
        slots = tokens.values.shape[1]
        return Emissions(tokens, starts[:, :slots], ends[:, :slots], confidences[:, :slots], finite)

    def streamer(self) -> Streamer | None:
        return ParaformerStreamer(self) if self.config.streaming.enabled else None

    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        frames = self.output_lengths(samples)
        fits = (frames > 0) & (labels.lengths + self.config.predictor.predicts_end <= frames)
        if self.ctc_head is not None:
            return fits & ctc_feasible(frames, labels, self.vocabulary_size, self.blank)
        return fits & are_tokens(labels, self.vocabulary_size, self.blank)

    def row_counts(self, batch: Batch) -> dict[str, Lengths | int]:
        by_token = self.config.length_normalized_loss
        tokens = batch.labels.lengths + self.config.predictor.predicts_end if by_token else 1
        counts: dict[str, Lengths | int] = dict.fromkeys(self.loss_weights(), tokens)
        if self.ctc_head is not None:
            counts["ctc"] = 1
        if self.teacher is not None and by_token:
            counts["embedding"] = _taught(batch).any(axis=-1).sum(axis=1)
        return counts

    def loss_weights(self) -> Mapping[str, float]:
        config = self.config
        optional = {
            "ctc": (self.ctc_head, config.ctc_weight),
            "timestamps": (self.timestamps, config.length_weight / 2),
            "embedding": (self.teacher, config.teacher.weight),
        }
        present = {name: weight for name, (part, weight) in optional.items() if part is not None}
        return {"attention": 1 - config.ctc_weight, "length": config.length_weight, **present}

    def loss(self, batch: Batch, keys: Keys | None = None, hotwords: Array | None = None) -> Losses:
        """Without keys there is no glancing. `hotwords` stand in for those that each row would draw."""
        config, kept = self.config, self.usable(batch.audio.lengths, batch.labels)
        labels, encoded = only_rows(batch.labels, kept), self.encode(batch.audio, keys)
        targets = with_last(labels, self.end) if config.predictor.predicts_end else labels
        targets = only_rows(targets, kept)
        bias = self.bias(hotwords)
        if self.hotwords is not None and hotwords is None and (drawing := fold(keys, "spans")):
            bias = self.hotwords(
                draw_hotwords(config.hotwords, labels, batch.other_labels, drawing), fold(keys, "hotwords")
            )
        decoded = self._teach(encoded, targets, bias, keys)
        by_row = {
            "attention": smoothed_divergence(decoded.logits, targets, config.label_smoothing),
            "length": abs(targets.lengths - encoded.alphas.sum(axis=1)),
        }
        if self.ctc_head is not None:
            by_row["ctc"] = ctc_loss(
                encoded.frames.with_values(self.ctc_head(encoded.frames.values)), labels, self.blank
            )
        if self.timestamps is not None:
            finer = self.timestamps(encoded.frames, encoded.predictor_hidden)
            by_row["timestamps"] = abs(targets.lengths - finer.values.sum(axis=1))
        if self.teacher is not None:
            taught = _taught(batch)
            guessed = self.teacher(decoded.by_layer[config.teacher.layer, :, : taught.shape[1]])
            distances = optax.losses.cosine_distance(guessed, taught, epsilon=1e-6)
            by_row["embedding"] = jnp.where(taught.any(axis=-1), distances, 0.0).sum(axis=1)
        diagnostics = {"frames_kept": frames_kept(encoded.frames.lengths, kept)}
        return Losses(self.terms(batch, kept, by_row), diagnostics)

    def pictures(self, batch: Batch) -> Mapping[str, Images]:
        encoded, slots = self.encode(batch.audio, None), batch.labels.values.shape[1] + 2
        return {"cif": Images(cif.token_weights(encoded.frames.with_values(encoded.alphas), slots), "NHW")}

    def token_parameters(self) -> tuple[str, ...]:
        names = ["decoder.head.kernel", "decoder.head.bias", "decoder.embedding.table"]
        names += ["ctc_head.kernel", "ctc_head.bias"] * (self.ctc_head is not None)
        return (*names, *["hotwords.embedding.table"] * (self.hotwords is not None))

    def _gather(
        self, encoded: Encoded, alphas: Array, counts: Lengths, slots: int, fires_at: float = 1.0
    ) -> tuple[Padded, Source]:
        """A vector for each token, and what it may attend to."""
        source = self.decoder.source(encoded.seen)._replace(mask=encoded.real)
        if encoded.windows is not None:
            fired = cif.crossings(encoded.frames.with_values(alphas), jnp.arange(slots) + fires_at)
            source = source._replace(allowed=encoded.windows.for_decoder(fired))
        return Padded(cif.integrate(encoded.frames, alphas, slots), counts), source

    def _decode(self, vectors: Padded, source: Source, keys: Keys | None, bias: Bias | None) -> Decoded:
        if isinstance(self.decoder, SanmDecoder):
            return self.decoder(vectors, source, fold(keys, "decoder"), bias)
        return self.decoder(vectors, source, fold(keys, "decoder"))

    def _teach(self, encoded: Encoded, targets: Padded, bias: Bias | None, keys: Keys | None) -> Decoded:
        """Decodes as many tokens as there are targets, after a glance at some of them."""
        alphas = cif.scaled_to(encoded.alphas, targets.lengths)
        vectors, source = self._gather(encoded, alphas, targets.lengths, targets.values.shape[1], _NEARLY_ONE)
        if self.config.sampling_ratio and (drawing := fold(keys, "glances")):
            first = self._decode(vectors, source, fold(keys, "first pass"), bias).logits
            shown = glances(first, targets, self.config.sampling_ratio, drawing)
            answers = self.decoder.embed(targets.values, fold(keys, "embedding"))
            vectors = vectors.with_values(jnp.where(shown[..., None], answers, vectors.values))
        return self._decode(vectors, source, keys, bias)

    def _ticks(self, frames: Array) -> Array:
        return jnp.round(self.ticks_a_frame * frames).astype(jnp.int32)

    def _times(self, encoded: Encoded, tokens: Padded) -> tuple[Array, Array]:
        """Where each token starts and ends, in frames."""
        slots = tokens.values.shape[1]
        if self.timestamps is None:
            return cif.token_frames(encoded.frames.with_values(encoded.alphas), slots)
        last = tokens.values[jnp.arange(len(tokens.lengths)), tokens.lengths - 1]
        closed = (tokens.lengths > 0) & (last == self.end)
        finer, config = self.timestamps(encoded.frames, encoded.predictor_hidden), self.config.timestamps
        starts, ends = token_steps(config, finer, tokens.lengths - closed, slots)
        return starts / config.upsampling, ends / config.upsampling


def _taught(batch: Batch) -> Float32[Array, "batch token width"]:
    if batch.teacher is None:
        raise TypeError("this model has a teacher, so `Batch.teacher` must hold a vector for each label")
    return batch.labels.with_values(batch.teacher).filled()
