"""Contextual Paraformer: the decoder also attends to a list of hotwords."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import parameter
from jaxspeech.models.paraformer import phrases
from jaxspeech.models.paraformer.config import ParaformerConfig
from jaxspeech.models.paraformer.decoder import Bias, SanmDecoder
from jaxspeech.nn.attention import Attention, KeyValues
from jaxspeech.nn.layers import Embedding, LayerNorm, Linear
from jaxspeech.nn.lstm import Lstm
from jaxspeech.nn.transformer import EPSILON
from jaxspeech.ops import LOG_ZERO


class Hotwords(nnx.Module):
    """Encodes a list of hotwords with an LSTM, and lets the decoder attend to them.

    The output projection starts at zero, so adding this module to a trained model leaves its outputs
    unchanged. That is also a saddle point: attention learns nothing until what it reads is used, and what it
    reads is useless until it has learnt. The two losses here each train one half without the other.
    """

    def __init__(self, config: ParaformerConfig, vocabulary_size: int, no_hotword: int) -> None:
        width = config.encoder.width
        self.scale, self.no_hotword = config.hotwords.scale, no_hotword
        self.embedding = Embedding(vocabulary_size, width)
        self.lstm = Lstm(width, width)
        self.norm = LayerNorm(width, EPSILON)
        self.attention = Attention(width, width, config.decoder.heads, config.decoder.attention_dropout)
        self.mix = Linear(2 * width, width, bias=False)
        self.mix.kernel = parameter(2 * width, width)

    def source(self, entries: phrases.Entries) -> KeyValues:
        vectors, listed = phrases.encoded(entries, self.no_hotword, self.embedding, [self.lstm])
        return KeyValues(self.attention.key_value(vectors), listed)

    def __call__(self, source: KeyValues, keys: Keys | None) -> Bias:
        """Returns a function that biases the decoder towards the hotwords in `source`."""

        def bias(stream: Array, attended: Array) -> Array:
            return self._mixed(attended, self.attention(self.norm(stream), source, keys))

        return bias

    def guidance_loss(
        self, queries: Array, source: KeyValues, entries: phrases.Entries, targets: Padded
    ) -> Float32[Array, " batch"]:
        """Sums, over each row's tokens, the cross-entropy of attending to the hotword that holds the token.

        A token in no hotword should attend to the entry for none. `queries` are the last block's.
        """
        inside = phrases.occurrences(entries, targets)
        wanted = jnp.concatenate([inside, ~inside.any(axis=-1, keepdims=True)], axis=-1)
        weights = self.attention.log_weights(self.norm(queries), source)
        found = jax.nn.logsumexp(jnp.where(wanted[:, :, None], weights, LOG_ZERO), axis=-1)
        return targets.with_values(-found.mean(axis=-1)).filled().sum(axis=1)

    def spelling_loss(
        self, decoder: SanmDecoder, source: KeyValues, entries: phrases.Entries
    ) -> Float32[Array, "#batch"]:
        """Returns the mean cross-entropy of a list's tokens, each decoded from its hotword's bias alone.

        Every token of the list trains the path to the logits here, and not only the few that were misheard.
        """
        neutral = decoder.embedding(jnp.full(source.mask.shape, self.no_hotword))
        # This is what attention reads from an entry that gets all its weight.
        found = self.attention.output(jnp.split(source.projected, 2, axis=-1)[1])
        biased = neutral + self._mixed(jnp.zeros_like(found), found)
        logits = decoder.head(decoder.after_blocks(biased, None))
        spelt = jnp.take_along_axis(jax.nn.log_softmax(logits[:, :-1]), entries.clip(0), axis=-1)
        return -jnp.where(entries >= 0, spelt, 0).sum(axis=(1, 2)) / (entries >= 0).sum(axis=(1, 2)).clip(1)

    def _mixed(self, attended: Array, found: Array) -> Array:
        return self.mix(jnp.concatenate([attended, self.scale * found], axis=-1))
