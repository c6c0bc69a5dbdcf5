"""CLIP's text encoder: a causal Transformer that gives a vector for each token of a caption."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from pydantic import PositiveFloat, PositiveInt

from jaxspeech import DotProductAttention, Embedding, LayerNorm, Linear, gelu


@dataclass(frozen=True)
class TextEncoderConfig:
    """The keys of transformers' CLIPTextModel, with its defaults."""

    vocab_size: PositiveInt = 49408
    hidden_size: PositiveInt = 512
    intermediate_size: PositiveInt = 2048
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 8
    max_position_embeddings: PositiveInt = 77
    hidden_act: Literal["gelu", "quick_gelu"] = "quick_gelu"
    layer_norm_eps: PositiveFloat = 1e-5


class SelfAttention(nnx.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (Linear(width, width) for _ in range(4))
        self.attend = DotProductAttention(heads, causal=True)

    def __call__(self, values: Array) -> Array:
        return self.out_proj(self.attend(self.q_proj(values), self.k_proj(values), self.v_proj(values)))


class Layer(nnx.Module):
    def __init__(self, config: TextEncoderConfig) -> None:
        width, hidden = config.hidden_size, config.intermediate_size
        self.layer_norm1, self.layer_norm2 = (LayerNorm(width, config.layer_norm_eps) for _ in range(2))
        self.self_attn = SelfAttention(width, config.num_attention_heads)
        self.fc1, self.fc2 = Linear(width, hidden), Linear(hidden, width)
        self.quick = config.hidden_act == "quick_gelu"

    def __call__(self, stream: Array) -> Array:
        stream += self.self_attn(self.layer_norm1(stream))
        hidden = self.fc1(self.layer_norm2(stream))
        return stream + self.fc2(hidden * jax.nn.sigmoid(1.702 * hidden) if self.quick else gelu(hidden))


class TextEncoder(nnx.Module):
    def __init__(self, config: TextEncoderConfig) -> None:
        self.token_embedding = Embedding(config.vocab_size, config.hidden_size)
        self.position_embedding = Embedding(config.max_position_embeddings, config.hidden_size, 0.1)
        self.layers = nnx.List([Layer(config) for _ in range(config.num_hidden_layers)])
        self.final_layer_norm = LayerNorm(config.hidden_size, config.layer_norm_eps)

    def __call__(self, tokens: Array) -> Array:
        """Encodes captions with no mask, as Stable Diffusion was trained to attend to their padding too."""
        stream = self.token_embedding(tokens) + self.position_embedding(jnp.arange(tokens.shape[1]))
        for layer in self.layers:
            stream = layer(stream)
        return self.final_layer_norm(stream)
