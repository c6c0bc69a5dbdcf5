"""Paraformer's layers, and the forward pass from audio to logits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Needs
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths, Mask
from jaxspeech.models.encoder_decoder import EncoderDecoder
from jaxspeech.models.paraformer import phrases
from jaxspeech.models.paraformer.chunks import Windows
from jaxspeech.models.paraformer.config import ParaformerConfig
from jaxspeech.models.paraformer.decoder import Bias, SanmDecoder
from jaxspeech.models.paraformer.hotwords import Hotwords
from jaxspeech.models.paraformer.predictor import Predictor, Timestamps
from jaxspeech.models.paraformer.seaco import Seaco
from jaxspeech.nn.attention import KeyValues
from jaxspeech.nn.decoder import DecoderOutput, TransformerDecoder
from jaxspeech.nn.encoders import SanmEncoder
from jaxspeech.nn.layers import Linear
from jaxspeech.ops import cif

# Times are in milliseconds, as the timestamps' steps are finer than a frame.
_TICK_SECONDS = 0.001
# Rescaled CIF weights sum to a whole number. With a threshold of exactly one, rounding would decide in
# which window the last token fires.
_NEARLY_ONE = 0.9999


class Encoded(NamedTuple):
    """The outputs of Paraformer's encoder and predictor. `alphas` are the frames' CIF weights.

    `seen` is what the decoder cross-attends to, and `real` is its padding mask. In an offline model, `seen`
    equals `frames`. In a streaming model, it holds the overlapping windows, concatenated as `windows` says.
    """

    frames: Padded
    alphas: Float32[Array, "batch time"]
    predictor_hidden: Array
    seen: Padded
    real: Mask
    windows: Windows | None = None


class Network(EncoderDecoder):
    """Paraformer's layers and forward pass.

    A call returns logits for each predicted token. The token axis is padded to the number of encoder frames.
    """

    def __init__(self, config: ParaformerConfig, vocabulary_size: int, blank: int) -> None:
        super().__init__(config, vocabulary_size, blank)
        self.config, width, hotwords, teacher = config, config.encoder.width, config.hotwords, config.teacher
        self._ticks_a_frame, self.frame_seconds = self.frame_seconds / _TICK_SECONDS, _TICK_SECONDS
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
        self.seaco = (
            Seaco(config.seaco, width, vocabulary_size, self.start, blank) if config.seaco.enabled else None
        )
        if self.seaco is not None and self.seaco.no_bias >= vocabulary_size:
            raise InputError(f"model.seaco.no_bias_token must be among the {vocabulary_size} tokens")
        self.takes_hotwords = hotwords.enabled or config.seaco.enabled
        other_labels = hotwords.distractors * hotwords.longest if self.takes_hotwords else 0
        self.needs = Needs(other_labels, teacher.name, teacher.width)

    def __call__(self, audio: Padded, keys: Keys | None = None) -> Padded:
        encoded = self.encode(audio, keys)
        return self.label(encoded, encoded.alphas.shape[1], None, keys)

    @property
    def encoder_frame_seconds(self) -> float:
        return self.encoder.factor * self.frontend.frame_seconds

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates:
        if not self.config.streaming.enabled:
            return super().encoder_states(audio, keys)
        windows, features, (joined, by_layer) = self._encode_windows(audio, keys)
        final = features.with_values(windows.own_frames(joined.values))
        return EncoderStates(final, jax.vmap(windows.own_frames)(by_layer))

    def encode(self, audio: Padded, keys: Keys | None) -> Encoded:
        if not self.config.streaming.enabled:
            frames = self.encoder_states(audio, keys).final
            return Encoded(frames, *self.predictor(frames, fold(keys, "predictor")), frames, frames.mask)
        windows, features, (joined, _) = self._encode_windows(audio, keys)
        real = windows.real(joined)
        joined = joined.with_values(jnp.where(real[..., None], joined.values, 0.0))
        by_place = (joined.values, *self.predictor(joined, fold(keys, "predictor")))
        values, alphas, hidden = (
            features.with_values(windows.own_frames(each)).filled() for each in by_place
        )
        return Encoded(features.with_values(values), alphas, hidden, joined, real, windows)

    def _encode_windows(self, audio: Padded, keys: Keys | None) -> tuple[Windows, Padded, EncoderStates]:
        """Runs a streaming model's encoder on the whole utterance, cut into overlapping windows.

        Returns the windows' layout, the uncut input features, and the encoder's states for the concatenated
        windows.
        """
        assert isinstance(self.encoder, SanmEncoder)
        features = self.frontend(jax.tree.map(jnp.asarray, audio), fold(keys, "frontend"))
        time = features.values.shape[1]
        windows = Windows(self.config.streaming, self.config.encoder.taps // 2, time, fold(keys, "chunk"))
        joined = windows.cut(features.with_values(self.encoder.place(features.values, jnp.arange(time))))
        return windows, features, self.encoder.run(joined, fold(keys, "encoder"), windows.for_encoder(joined))

    def bias(self, hotwords: Array | None) -> Bias | None:
        """Returns the function that biases the decoder towards `hotwords`, which the whole batch shares."""
        if self.hotwords is None:
            return None
        return self.hotwords(self.hotwords.source(phrases.shared(hotwords)), None)

    def label(self, encoded: Encoded, slots: int, hotwords: Array | None, keys: Keys | None = None) -> Padded:
        """Returns the logits of the tokens that CIF fires, biased towards any `hotwords`."""
        counts = cif.token_counts(encoded.alphas, self.config.predictor.tail, slots)
        vectors, source = self._gather(encoded, encoded.alphas, counts, slots)
        decoded = self._decode(vectors, source, keys, self.bias(hotwords))
        if self.seaco is None or hotwords is None:
            return vectors.with_values(decoded.logits)
        listed = self.seaco.source(phrases.shared(hotwords), self.decoder.embedding)
        return vectors.with_values(self.seaco.biased(decoded.logits, vectors, decoded.hidden, listed))

    def teach(self, encoded: Encoded, targets: Padded, bias: Bias | None, keys: Keys | None) -> DecoderOutput:
        """Runs the decoder as in training, with CIF weights scaled to fire once for each target token.

        With `keys`, the glancing sampler replaces some of the decoder's inputs with the targets' embeddings.
        """
        vectors, source = self._gather_for(encoded, targets)
        if self.config.sampling_ratio and (drawing := fold(keys, "glances")):
            first = self._decode(vectors, source, fold(keys, "first pass"), bias).logits
            shown = _glances(first, targets, self.config.sampling_ratio, drawing)
            answers = self.decoder.embed(targets.values, fold(keys, "embedding"))
            vectors = vectors.with_values(jnp.where(shown[..., None], answers, vectors.values))
        return self._decode(vectors, source, keys, bias)

    def teach_seaco(
        self, encoded: Encoded, targets: Padded, entries: phrases.Entries, keys: Keys | None
    ) -> Float32[Array, "batch token vocabulary"]:
        """Returns the SeACo branch's logits for each target token. The decoder under it does not glance."""
        assert self.seaco is not None
        vectors, source = self._gather_for(encoded, targets)
        hidden = self._decode(vectors, source, keys, None).hidden
        return self.seaco(vectors, hidden, self.seaco.source(entries, self.decoder.embedding), keys)

    def ticks(self, frames: Array) -> Array:
        return jnp.round(self._ticks_a_frame * frames).astype(jnp.int32)

    def ctc_logits(self, encoded: Encoded) -> Padded:
        assert self.ctc_head is not None
        return encoded.frames.with_values(self.ctc_head(encoded.frames.values))

    def token_parameters(self) -> tuple[str, ...]:
        names = ["decoder.head.kernel", "decoder.head.bias", "decoder.embedding.table"]
        if self.ctc_head is not None:
            names += ["ctc_head.kernel", "ctc_head.bias"]
        if self.hotwords is not None:
            names.append("hotwords.embedding.table")
        if self.seaco is not None:
            names += ["seaco.decoder.head.kernel", "seaco.decoder.head.bias"]
        return tuple(names)

    def _gather_for(self, encoded: Encoded, targets: Padded) -> tuple[Padded, KeyValues]:
        alphas = cif.scaled_to(encoded.alphas, targets.lengths)
        return self._gather(encoded, alphas, targets.lengths, targets.values.shape[1], _NEARLY_ONE)

    def _gather(
        self, encoded: Encoded, alphas: Array, counts: Lengths, slots: int, fires_at: float = 1.0
    ) -> tuple[Padded, KeyValues]:
        """Integrates encoder frames into token vectors by the CIF weights `alphas`, as input for the decoder.

        Row `i` gets `counts[i]` tokens, padded to `slots`. The second result holds the keys and values for
        the decoder's cross-attention.
        """
        source = self.decoder.source(encoded.seen)._replace(mask=encoded.real)
        if encoded.windows is not None:
            fired = cif.crossings(encoded.frames.with_values(alphas), jnp.arange(slots) + fires_at)
            source = source._replace(allowed=encoded.windows.for_decoder(fired))
        return Padded(cif.integrate(encoded.frames, alphas, slots), counts), source

    def _decode(
        self, vectors: Padded, source: KeyValues, keys: Keys | None, bias: Bias | None
    ) -> DecoderOutput:
        if isinstance(self.decoder, SanmDecoder):
            return self.decoder(vectors, source, fold(keys, "decoder"), bias)
        return self.decoder(vectors, source, fold(keys, "decoder"))


def _glances(
    logits: Float32[Array, "batch token vocabulary"], targets: Padded, ratio: float, keys: Keys
) -> Mask:
    """Returns a mask of random target tokens to reveal to the decoder, as Paraformer's glancing sampler does.

    In each row, the number revealed is `ratio` times the number of tokens that `logits` predict wrongly.
    """
    wrong = ((logits.argmax(axis=-1) != targets.values) & targets.mask).sum(axis=1, keepdims=True)
    draws = jnp.where(targets.mask, keys.uniform(targets.mask.shape[1:]), 1.0)
    return draws.argsort(axis=1).argsort(axis=1) < jnp.floor(wrong * ratio)
