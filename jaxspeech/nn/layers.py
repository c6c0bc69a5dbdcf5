"""The small layers. Each takes and returns float32; only matrix products follow the policy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import PolicyModule, parameter
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.product import linear


class Linear(PolicyModule):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.kernel = parameter(inputs, outputs, deviation=(3 * inputs) ** -0.5)
        self.bias = parameter(outputs) if bias else None

    def __call__(self, inputs: Float32[Array, "*batch input"]) -> Float32[Array, "*batch output"]:
        outputs = linear(inputs, self.kernel[...], self.policy)
        return outputs if self.bias is None else outputs + self.bias[...]


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.scale = parameter(width, mean=1.0)
        self.bias = parameter(width)
        self.epsilon = epsilon

    def __call__(self, inputs: Float32[Array, "*batch width"]) -> Float32[Array, "*batch width"]:
        centred = inputs - inputs.mean(axis=-1, keepdims=True)
        return self.rescale(centred, jnp.square(centred).mean(axis=-1, keepdims=True))

    def rescale(
        self, centred: Float32[Array, "*batch width"], variance: Array
    ) -> Float32[Array, "*batch width"]:
        """The second half of the norm, for callers that take their statistics over another axis."""
        return centred * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]


class FeedForward(nnx.Module):
    def __init__(
        self, width: int, hidden: int, activation: Callable[[Array], Array], dropout_rate: float
    ) -> None:
        self.expand = Linear(width, hidden)
        self.contract = Linear(hidden, width)
        self.activation = activation
        self.dropout_rate = dropout_rate

    def __call__(
        self, inputs: Float32[Array, "batch time width"], keys: Keys | None
    ) -> Float32[Array, "batch time width"]:
        return self.contract(dropout(self.activation(self.expand(inputs)), self.dropout_rate, keys))
