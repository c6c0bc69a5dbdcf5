"""WavLM's self-attention (Chen et al., 2022), in which each frame gates a relative position bias."""

import jax
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import parameter
from jaxspeech.nn.attention import SelfAttention
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.attention.buckets import scores_by_key
from jaxspeech.ops.attention.scores import Queries

# Released weights have this many outputs for each of the two gates, which are summed.
_OUTPUTS_A_GATE = 4


class GatedAttention(SelfAttention):
    def __init__(self, width: int, heads: int, dropout_rate: float) -> None:
        super().__init__(width, heads, dropout_rate)
        self.gate = Linear(width // heads, 2 * _OUTPUTS_A_GATE)
        self.gate_scale = parameter(heads, mean=1.0)

    def with_positions(
        self, inputs: Padded, keys: Keys | None, by_distance: Float32[Array, "head distance"]
    ) -> Float32[Array, "batch time width"]:
        """Attends with the scores `by_distance` added, each query's scaled by its own gate."""
        gates = self._gates(inputs.filled())

        def by_key(these: Queries) -> Array:
            return these.of(gates) * scores_by_key(by_distance, these)

        return self.after(None, inputs, keys, None, by_key)[0]

    def _gates(self, values: Float32[Array, "batch time width"]) -> Float32[Array, "batch head time 1"]:
        outputs = self.gate(self._by_head(values))
        both = jax.nn.sigmoid(outputs.reshape(*outputs.shape[:-1], 2, _OUTPUTS_A_GATE).sum(axis=-1))
        return both[..., :1] * (both[..., 1:] * self.gate_scale[...][:, None, None] - 1) + 2
