"""SeACo (Shi et al., 2024): a branch beside the decoder, which writes hotwords and is silent elsewhere."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.models.paraformer import phrases
from jaxspeech.models.paraformer.config import SeacoConfig
from jaxspeech.models.paraformer.decoder import SanmLayers
from jaxspeech.nn.attention import KeyValues
from jaxspeech.nn.lstm import Lstm
from jaxspeech.ops.labels import smoothed_divergence

# FunASR ranks hotwords by the attention of the sixth block, however many there are.
RANKING_LAYER = 5


class Seaco(nnx.Module):
    """A second decoder, which attends to a list of hotwords instead of the audio.

    At each position it predicts a token of a hotword, or `no_bias`, which leaves the choice to the decoder.
    """

    def __init__(
        self, config: SeacoConfig, width: int, vocabulary_size: int, no_hotword: int, blank: int
    ) -> None:
        self.config, self.no_hotword = config, no_hotword
        self.no_bias = blank if config.no_bias_token is None else config.no_bias_token
        self.lstms = nnx.List([Lstm(width, width) for _ in range(2)])
        self.decoder = SanmLayers(config.decoder, width, vocabulary_size)

    def source(self, entries: phrases.Entries, embed: Callable[[Array], Array]) -> KeyValues:
        vectors, listed = phrases.encoded(entries, self.no_hotword, embed, self.lstms)
        whole = Padded(vectors, jnp.full(len(vectors), vectors.shape[1], jnp.int32))
        return self.decoder.source(whole)._replace(mask=listed)

    def __call__(
        self, vectors: Padded, hidden: Array, source: KeyValues, keys: Keys | None
    ) -> Float32[Array, "batch token vocabulary"]:
        """Returns the branch's logits, from CIF's token `vectors` and the decoder's `hidden` states."""
        acoustic = self.decoder(vectors, source, fold(keys, "acoustic"))
        semantic = self.decoder(vectors.with_values(hidden), source, fold(keys, "semantic"))
        return self.decoder.head(acoustic.hidden + semantic.hidden)

    def loss(self, logits: Array, labels: Padded, entries: phrases.Entries) -> Float32[Array, " batch"]:
        """Returns each row's loss. The targets are the labels within hotwords, and `no_bias` elsewhere."""
        targets = jnp.where(phrases.occurrences(entries, labels).any(axis=-1), labels.values, self.no_bias)
        own = logits[:, : targets.shape[1]]
        return smoothed_divergence(own, labels.with_values(targets), self.config.label_smoothing)

    def biased(self, logits: Array, vectors: Padded, hidden: Array, source: KeyValues) -> Array:
        """Returns the decoder's `logits`, with the branch's in their place wherever it writes a token."""
        own = self(vectors, hidden, self._shortlisted(vectors.with_values(hidden), source), None)
        return jnp.where(own.argmax(axis=-1, keepdims=True) == self.no_bias, logits, own)

    def _shortlisted(self, hidden: Padded, source: KeyValues) -> KeyValues:
        """Cuts a long list to the entries to which each row attends most, then the one for no hotword."""
        entries = source.mask.shape[1]
        if entries <= self.config.shortlist:
            return source
        layer = min(RANKING_LAYER, self.config.decoder.layers - 1)
        _, best = jax.lax.top_k(self.decoder.attention_received(hidden, source, layer), self.config.shortlist)
        kept = jnp.pad(best, ((0, 0), (0, 1)), constant_values=entries - 1)
        # A list that is long only by its padding has been kept whole, so it needs no further entry.
        listed = source.mask[0, kept].at[:, -1].set(source.mask.sum() > self.config.shortlist)
        return KeyValues(source.projected[:, 0, kept], listed)
