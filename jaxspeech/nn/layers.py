"""Basic layers. Each takes and returns float32; only matrix products use mixed precision."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jmp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import PolicyModule, parameter, statistic
from jaxspeech.core.policy import always_float32
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.product import linear, stored_dtype, with_narrow_gradient
from jaxspeech.ops.recomputing import WORTH_KEEPING


class LowRank(nnx.Module):
    """LoRA's low-rank addition to a linear layer (Hu et al., 2021), which starts at zero."""

    def __init__(self, kernel_shape: tuple[int, ...], rank: int, scale: float) -> None:
        *layers, inputs, outputs = kernel_shape
        self.down = parameter(*layers, inputs, rank, deviation=(3 * inputs) ** -0.5)
        self.up = parameter(*layers, rank, outputs)
        self.scale = scale

    def __call__(self, inputs: Array, policy: jmp.Policy) -> Array:
        return linear(linear(inputs, self.down[...], policy) * self.scale, self.up[...], policy)


class Linear(PolicyModule):
    lora: LowRank | None = None
    _narrow = False

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.kernel = parameter(inputs, outputs, deviation=(3 * inputs) ** -0.5)
        self.bias = parameter(outputs) if bias else None

    def __call__(self, inputs: Float32[Array, "*batch input"]) -> Float32[Array, "*batch output"]:
        outputs = linear(inputs, self.kernel[...], self.policy, self._narrow)
        if self.lora is not None:
            # Without the name, a stack would save both products for the backward pass, not their sum.
            outputs = checkpoint_name(outputs + self.lora(inputs, self.policy), WORTH_KEEPING)
        if self.bias is None:
            return outputs
        return with_narrow_gradient(outputs + self.bias[...], self.policy)

    def adapter(self) -> tuple[Float32[Array, "input rank"], Float32[Array, "rank output"]] | None:
        """Returns the two matrices whose product LoRA adds to the kernel, scale included, or None."""
        return None if self.lora is None else (self.lora.down[...], self.lora.scale * self.lora.up[...])

    def matrix(self) -> Float32[Array, "input output"]:
        """Returns the weight matrix with any LoRA update added, for ops that multiply by it directly."""
        kernel = self.kernel[...].astype(jnp.float32)
        if self.lora is None:
            return kernel
        with always_float32():
            return kernel + self.lora.scale * self.lora.down[...] @ self.lora.up[...]


class NarrowLinear(Linear):
    """A linear layer inside a block, whose output an accelerator may keep in bfloat16 to save traffic."""

    _narrow = True

    @property
    def stored_dtype(self) -> Any:
        """The dtype in which to cache this layer's outputs, if only products will read them."""
        return stored_dtype(self.policy)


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
        """Divides centred values by their deviation, then applies the learnt scale and bias."""
        return centred * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]


class FrozenBatchNorm(LayerNorm):
    """BatchNorm with fixed statistics, for imported models. Training never updates the statistics."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.mean = statistic(width, value=0.0)
        self.variance = statistic(width, value=1.0)

    def __call__(self, inputs: Float32[Array, "*batch width"]) -> Float32[Array, "*batch width"]:
        return self.rescale(inputs - self.mean[...], self.variance[...])


class Embedding(nnx.Module):
    """Token embeddings, stored as (width, vocabulary).

    An output layer has its vocabulary on the last axis too, so the same code can resize both for new tokens.
    """

    def __init__(self, vocabulary_size: int, width: int, deviation: float = 1.0) -> None:
        self.table = parameter(width, vocabulary_size, deviation=deviation)

    def __call__(self, ids: Int32[Array, "*batch"]) -> Float32[Array, "*batch width"]:
        return jnp.asarray(self.table[...]).T[ids]  # A NumPy table would refuse traced ids.


class FeedForward(nnx.Module):
    def __init__(
        self,
        width: int,
        hidden: int,
        activation: Callable[[Array], Array],
        dropout_rate: float,
        bias: bool = True,
    ) -> None:
        self.expand = NarrowLinear(width, hidden, bias)
        self.contract = NarrowLinear(hidden, width, bias)
        self.activation = activation
        self.dropout_rate = dropout_rate

    def __call__(
        self, inputs: Float32[Array, "batch time width"], keys: Keys | None
    ) -> Float32[Array, "batch time width"]:
        return self.contract(dropout(self.activation(self.expand(inputs)), self.dropout_rate, keys))


def gelu(values: Float32[Array, "..."]) -> Float32[Array, "..."]:
    """Computes the exact GELU with `erf`. `jax.nn.gelu` uses `erfc`, over twice as slow on a CPU."""
    return 0.5 * values * (1 + jax.lax.erf(values * 0.5**0.5))
