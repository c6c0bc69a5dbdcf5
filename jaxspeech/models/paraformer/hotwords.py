"""Contextual Paraformer: the decoder also attends to a list of hotwords."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import parameter
from jaxspeech.models.paraformer import phrases
from jaxspeech.models.paraformer.config import ParaformerConfig
from jaxspeech.models.paraformer.decoder import Bias
from jaxspeech.nn.attention import Attention, KeyValues
from jaxspeech.nn.layers import Embedding, LayerNorm, Linear
from jaxspeech.nn.lstm import Lstm
from jaxspeech.nn.transformer import EPSILON


class Hotwords(nnx.Module):
    """Encodes a list of hotwords with an LSTM, and lets the decoder attend to them.

    The output projection starts at zero, so adding this module to a trained model leaves its outputs
    unchanged.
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
            found = self.scale * self.attention(self.norm(stream), source, keys)
            return self.mix(jnp.concatenate([attended, found], axis=-1))

        return bias
