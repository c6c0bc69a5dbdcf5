"""A transducer's prediction networks, which read the labels written so far. The first input is the blank."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import parameter
from jaxspeech.models.transducer.config import PredictorConfig
from jaxspeech.nn.layers import Embedding
from jaxspeech.nn.lstm import Lstm
from jaxspeech.ops.convolution import depthwise_convolution
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.lstm import LstmState


class LstmPredictor(nnx.Module):
    def __init__(self, config: PredictorConfig, vocabulary_size: int) -> None:
        self.config = config
        self.embedding = Embedding(vocabulary_size, config.width)
        self.layers = nnx.List(Lstm(config.width, config.width) for _ in range(config.layers))

    def __call__(self, labels: Padded, keys: Keys | None) -> Float32[Array, "batch position width"]:
        states = labels.with_values(self.embedding(labels.values))
        for index, layer in enumerate(self.layers):
            states = states.with_values(
                dropout(layer(states).values, self.config.dropout, fold(keys, f"layer {index}"))
            )
        return states.values

    def empty_memory(self, rows: int) -> list[LstmState]:
        zeros = jnp.zeros((rows, self.config.width))
        return [(zeros, zeros)] * self.config.layers

    def step(self, memory: list[LstmState], labels: Int32[Array, " row"]) -> tuple[Array, list[LstmState]]:
        output, after = self.embedding(labels), []
        for layer, state in zip(self.layers, memory, strict=True):
            after.append(layer.step(state, output))
            output = after[-1][0]
        return output, after


class StatelessPredictor(nnx.Module):
    """A causal convolution over the last few labels' embeddings (Ghodsi et al., 2020)."""

    def __init__(self, config: PredictorConfig, vocabulary_size: int) -> None:
        self.config = config
        self.embedding = Embedding(vocabulary_size, config.width)
        self.kernel = parameter(config.taps, config.width, deviation=config.taps**-0.5)

    def __call__(self, labels: Padded, keys: Keys | None) -> Float32[Array, "batch position width"]:
        embedded = labels.with_values(self.embedding(labels.values))
        mixed = depthwise_convolution(embedded, self.kernel[...], shift=(self.config.taps - 1) // 2)
        return dropout(jax.nn.relu(mixed.values), self.config.dropout, keys)

    def empty_memory(self, rows: int) -> list[Array]:
        return [jnp.zeros((rows, self.config.width))] * (self.config.taps - 1)

    def step(self, memory: list[Array], labels: Int32[Array, " row"]) -> tuple[Array, list[Array]]:
        recent = [*memory, self.embedding(labels)]
        return jax.nn.relu((jnp.stack(recent, axis=1) * self.kernel[...]).sum(axis=1)), recent[1:]
