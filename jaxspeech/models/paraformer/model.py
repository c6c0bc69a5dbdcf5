"""Paraformer (Gao et al., 2022), with its variants as optional parts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Batch, Emissions, Search, Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.shown import Images
from jaxspeech.core.trainable import Losses
from jaxspeech.core.types import Lengths
from jaxspeech.decode.align import aligned
from jaxspeech.decode.greedy import best_tokens, with_hotwords
from jaxspeech.models.ctc import frames_kept
from jaxspeech.models.paraformer import phrases
from jaxspeech.models.paraformer.decoder import SanmDecoder
from jaxspeech.models.paraformer.network import Encoded, Network
from jaxspeech.models.paraformer.predictor import token_steps
from jaxspeech.models.paraformer.streamer import ParaformerStreamer
from jaxspeech.nn.decoder import DecoderOutput
from jaxspeech.ops import cif
from jaxspeech.ops.ctc import ctc_feasible, ctc_loss
from jaxspeech.ops.labels import are_tokens, only_rows, smoothed_divergence, with_last
from jaxspeech.ops.windows import resized

# Speech seldom has more than one token in three frames, so the decoder usually runs on a shorter array.
_USUAL_FRAMES_A_TOKEN = 3


class Paraformer(Network):
    def decode(self, audio: Padded) -> Emissions:
        return self.search(audio, Search())

    def search(self, audio: Padded, search: Search) -> Emissions:
        encoded = self.encode(audio, None)
        slots = encoded.alphas.shape[1]
        few = -(-slots // _USUAL_FRAMES_A_TOKEN)
        counts = cif.token_counts(encoded.alphas, self.config.predictor.tail, slots)

        def labelled(size: int) -> tuple[Array, Array, Array]:
            logits, bonus = self.label(encoded, size, search.hotwords), self.config.hotwords.bonus
            chosen = None
            if bonus and search.hotwords is not None:
                chosen = with_hotwords(logits, search.hotwords, bonus)
            tokens, confidences, finite = best_tokens(logits, chosen)
            return resized(tokens, slots), resized(confidences, slots), finite

        ids, confidences, finite = jax.lax.cond(
            counts.max() <= few, partial(labelled, few), partial(labelled, slots)
        )
        tokens = Padded(ids, counts)
        starts, ends = map(self.ticks, self._times(encoded, tokens))
        return Emissions(tokens, starts, ends, confidences, finite & jnp.isfinite(encoded.alphas).all(axis=1))

    def align(self, audio: Padded, tokens: Padded) -> Emissions:
        """Force-aligns tokens to audio, by CTC if there is a CTC head and otherwise by the CIF weights.

        CTC is preferred because one token too many or too few shifts all the later CIF boundaries.
        """
        encoded, tokens = self.encode(audio, None), jax.tree.map(jnp.asarray, tokens)
        if self.ctc_head is not None:
            found = aligned(self.ctc_logits(encoded), tokens, self.blank)
            return replace(found, starts=self.ticks(found.starts), ends=self.ticks(found.ends))
        targets = with_last(tokens, self.end) if self.config.predictor.predicts_end else tokens
        logits = targets.with_values(self.teach(encoded, targets, self.bias(None), None).logits)
        _, confidences, finite = best_tokens(logits, targets.filled(self.blank))
        scaled = encoded._replace(alphas=cif.scaled_to(encoded.alphas, targets.lengths))
        starts, ends = map(self.ticks, self._times(scaled, targets))
        slots = tokens.values.shape[1]
        return Emissions(tokens, starts[:, :slots], ends[:, :slots], confidences[:, :slots], finite)

    def streamer(self) -> Streamer | None:
        return ParaformerStreamer(self) if self.config.streaming.enabled else None

    def usable(self, samples: Lengths, labels: Padded) -> Bool[Array, " batch"]:
        frames = self.output_lengths(samples)
        fits = (frames > 0) & (self._target_lengths(labels) <= frames)
        if self.ctc_head is not None:
            return fits & ctc_feasible(frames, labels, self.vocabulary_size, self.blank)
        return fits & are_tokens(labels, self.vocabulary_size, self.blank)

    def row_counts(self, batch: Batch) -> dict[str, Lengths | int]:
        by_token = self.config.length_normalized_loss
        tokens = self._target_lengths(batch.labels) if by_token else 1
        counts: dict[str, Lengths | int] = dict.fromkeys(self.loss_weights(), tokens)
        counts |= dict.fromkeys(counts.keys() & {"ctc", "spelling"}, 1)
        if "embedding" in counts and by_token:
            counts["embedding"] = _taught(batch).any(axis=-1).sum(axis=1)
        if "seaco" in counts:
            counts["seaco"] = batch.labels.lengths if self.config.seaco.length_normalized_loss else 1
        return counts

    def loss_weights(self) -> Mapping[str, float]:
        config, hotwords = self.config, self.config.hotwords
        if self.seaco is not None and (weight := config.seaco.decoder_weight) is not None:
            return {"seaco": 1.0} | ({"attention": weight} if weight else {})
        optional = {
            "seaco": (self.seaco, 1.0),
            "ctc": (self.ctc_head, config.ctc_weight),
            "timestamps": (self.timestamps, config.length_weight / 2),
            "embedding": (self.teacher, config.teacher.weight),
            "guidance": (self.hotwords if hotwords.guidance_weight else None, hotwords.guidance_weight),
            "spelling": (self.hotwords if hotwords.spelling_weight else None, hotwords.spelling_weight),
        }
        present = {name: weight for name, (part, weight) in optional.items() if part is not None}
        return {"attention": 1 - config.ctc_weight, "length": config.length_weight, **present}

    def loss(self, batch: Batch, keys: Keys | None = None, hotwords: Array | None = None) -> Losses:
        """Returns the loss terms.

        With `keys`, as in training, the glancing sampler shows the decoder some target tokens. A hotword
        model then also trains on random spans of the labels as its hotwords, unless `hotwords` are given.
        """
        config, kept = self.config, self.usable(batch.audio.lengths, batch.labels)
        labels, encoded = only_rows(batch.labels, kept), self.encode(batch.audio, keys)
        targets = with_last(labels, self.end) if config.predictor.predicts_end else labels
        targets = only_rows(targets, kept)
        entries = phrases.shared(hotwords)
        if self.takes_hotwords and hotwords is None and (drawing := fold(keys, "spans")):
            entries = phrases.draw_hotwords(config.hotwords, labels, batch.other_labels, drawing)
        decoded, by_row = self._teach_with(entries, encoded, targets, keys)
        by_row["attention"] = smoothed_divergence(decoded.logits, targets, config.label_smoothing)
        by_row["length"] = abs(targets.lengths - encoded.alphas.sum(axis=1))
        if self.ctc_head is not None:
            by_row["ctc"] = ctc_loss(self.ctc_logits(encoded), labels, self.blank)
        if self.timestamps is not None:
            finer = self.timestamps(encoded.frames, encoded.predictor_hidden)
            by_row["timestamps"] = abs(targets.lengths - finer.values.sum(axis=1))
        if self.teacher is not None:
            taught = _taught(batch)
            guessed = self.teacher(decoded.by_layer[config.teacher.layer, :, : taught.shape[1]])
            distances = optax.losses.cosine_distance(guessed, taught, epsilon=1e-6)
            by_row["embedding"] = jnp.where(taught.any(axis=-1), distances, 0.0).sum(axis=1)
        if self.seaco is not None:
            logits = self.teach_seaco(encoded, targets, entries, fold(keys, "seaco"))
            by_row["seaco"] = self.seaco.loss(logits, labels, entries)
        by_row = {name: by_row[name] for name in self.loss_weights()}
        diagnostics = {"frames_kept": frames_kept(encoded.frames.lengths, kept)}
        return Losses(self.terms(batch, kept, by_row), diagnostics)

    def pictures(self, batch: Batch) -> Mapping[str, Images]:
        encoded, slots = self.encode(batch.audio, None), batch.labels.values.shape[1] + 2
        return {"cif": Images(cif.token_weights(encoded.frames.with_values(encoded.alphas), slots), "NHW")}

    def _teach_with(
        self, entries: phrases.Entries, encoded: Encoded, targets: Padded, keys: Keys | None
    ) -> tuple[DecoderOutput, dict[str, Array]]:
        """Runs the decoder as in training, and returns its output with the losses of any contextual bias."""
        if self.hotwords is None:
            return self.teach(encoded, targets, None, keys), {}
        source, weights, by_row = self.hotwords.source(entries), self.loss_weights(), {}
        decoded = self.teach(encoded, targets, self.hotwords(source, fold(keys, "hotwords")), keys)
        assert decoded.queries is not None and isinstance(self.decoder, SanmDecoder)
        if "guidance" in weights:
            by_row["guidance"] = self.hotwords.guidance_loss(decoded.queries[-1], source, entries, targets)
        if "spelling" in weights:
            spelling = self.hotwords.spelling_loss(self.decoder, source, entries)
            by_row["spelling"] = jnp.broadcast_to(spelling, targets.lengths.shape)
        return decoded, by_row

    def _target_lengths(self, labels: Padded) -> Lengths:
        return labels.lengths + 1 if self.config.predictor.predicts_end else labels.lengths

    def _times(self, encoded: Encoded, tokens: Padded) -> tuple[Array, Array]:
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
