"""Whisper's decoder, rearranged for inference, where it takes one token or a few at a time.

Such a pass is bound by memory, as it reads every weight for a few rows. So the layers are taken out of their
stack, because a scan would copy each before using it, and the matrices are transposed, which halves the time
of their products on a CPU.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import jmp
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.parameters import modules_of
from jaxspeech.core.policy import FLOAT32
from jaxspeech.decode.whisper.networks import Memory
from jaxspeech.models.whisper.network import Attention, Decoder, DecoderBlock, Traces
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.forms import tuned_for_cpu
from jaxspeech.ops.product import product, stored_dtype

# These layers take a window's many frames, so they stay as they are.
_TAKE_AUDIO = ("cross_attention.key", "cross_attention.value")


def _step_policy(policy: jmp.Policy) -> jmp.Policy:
    """On a CPU, XLA multiplies one row ten times as slowly in half precision, so steps stay in float32."""
    return FLOAT32 if tuned_for_cpu() and policy.compute_dtype != jnp.float32 else policy


class _FewRowLinear(nnx.Module):
    def __init__(
        self, kernel: Float32[Array, "input output"], bias: Array | None, policy: jmp.Policy
    ) -> None:
        self.policy = _step_policy(policy)
        self.rows = nnx.data(self.policy.cast_to_compute(kernel.T))
        self.bias = nnx.data(bias)
        self.stored_dtype = stored_dtype(policy)

    def __call__(self, inputs: Float32[Array, "slot beam input"]) -> Float32[Array, "slot beam output"]:
        columns = product("oi,ni->on", self.rows, inputs.reshape(-1, inputs.shape[-1]), self.policy)
        outputs = columns.T.reshape(*inputs.shape[:-1], -1)
        return outputs if self.bias is None else outputs + self.bias


class StepDecoder(nnx.Module):
    """A `Stepper` made from a `Decoder`, with any LoRA adapter merged in."""

    def __init__(self, decoder: Decoder, layers: int) -> None:
        embedding = decoder.embedding
        table = jnp.concatenate([embedding.texts[...], embedding.controls[...]], axis=1)
        self.embedding = _FewRowLinear(table, None, embedding.policy)
        self.positions = nnx.data(decoder.positions[...])
        self.blocks = nnx.List(_unstacked(decoder, layer) for layer in range(layers))
        self.norm = decoder.norm

    def __call__(
        self,
        tokens: Int32[Array, "slot beam"],
        positions: Int32[Array, " slot"],
        seen: Bool[Array, "slot beam entry"],
        cache: list[Memory],
        audio: list[Memory],
    ) -> tuple[Float32[Array, "slot beam vocabulary"], list[Memory]]:
        stream, written = self._embedded(tokens) + self.positions[positions, None], []
        for block, own, heard in zip(self._layers(), cache, audio, strict=True):
            stream, memory = _layer_step(block, stream, positions, seen, own, heard)
            written.append(memory)
        return self.embedding(self.norm(stream)), written

    def memory(self, frames: Float32[Array, "batch time width"]) -> list[Memory]:
        """Projects the encoder's output to each layer's keys and values."""
        return [_for_both(block, block.cross_attention.memory(frames)) for block in self._layers()]

    def read(
        self, tokens: Int32[Array, "batch token"], audio: list[Memory]
    ) -> tuple[Float32[Array, "batch token vocabulary"], list[Traces]]:
        """Takes whole sequences in one pass. Returns the logits after each token, and each layer's traces."""
        stream, by_layer = self._embedded(tokens) + self.positions[: tokens.shape[1]], []
        for block, heard in zip(self._layers(), audio, strict=True):
            stream, traces = _layer_pass(block, stream, None, heard)
            by_layer.append(traces)
        return self.embedding(self.norm(stream)), by_layer

    def remembered(self, tokens: Int32[Array, "batch token"], audio: list[Memory]) -> list[Memory]:
        pairs = zip(self.blocks, self.read(tokens, audio)[1], strict=True)
        return [_for_both(block, traces.memory) for block, traces in pairs]

    def _layers(self) -> Iterator[DecoderBlock]:
        for index, block in enumerate(self.blocks):
            if block.on_layer:
                block.on_layer(jnp.int32(index))
            yield block

    def _embedded(self, tokens: Int32[Array, "batch token"]) -> Float32[Array, "batch token width"]:
        return jnp.asarray(self.embedding.rows[tokens], jnp.float32)


# The two functions of a layer are jitted so that they are traced once, and not for each layer.
_layer_pass = jax.jit(DecoderBlock.__call__)


@jax.jit
def _layer_step(
    block: DecoderBlock, stream: Array, positions: Array, seen: Array, cache: Memory, audio: Memory
) -> tuple[Array, Memory]:
    normed = block.attention_norm(stream)
    cache = jax.vmap(_written)(cache, _for_both(block, block.attention.memory(normed)), positions)
    stream += _attended(block.attention, normed, cache, seen[:, None])
    stream += _attended(block.cross_attention, block.cross_attention_norm(stream), audio, None)
    return block.fed(stream, None), cache


def _unstacked(decoder: Decoder, layer: int) -> DecoderBlock:
    block: DecoderBlock = jax.tree.map(lambda stack: stack[layer], decoder.blocks)
    if block.on_layer:
        block.on_layer(jnp.int32(layer))
    for path, each in modules_of(block, Linear).items():
        if path in _TAKE_AUDIO:
            continue
        owner, name = path.split(".")
        bias = None if each.bias is None else each.bias[...]
        setattr(getattr(block, owner), name, _FewRowLinear(each.matrix(), bias, each.policy))
    return block


def _for_both(block: DecoderBlock, memory: Memory) -> Memory:
    """A search makes its cache like the audio's memory, so both get a dtype that suits either attention."""
    pair = block.attention, block.cross_attention
    dtype = jnp.result_type(*(layer.stored_dtype for each in pair for layer in (each.key, each.value)))
    return Memory(*(array.astype(dtype) for array in memory))


def _written(cache: Memory, new: Memory, position: Array) -> Memory:
    entry, update = position * new.key.shape[-1], jax.lax.dynamic_update_slice_in_dim
    return Memory(update(cache.key, new.key, entry, 2), update(cache.value, new.value, entry, 1))


def _attended(attention: Attention, inputs: Array, memory: Memory, seen: Array | None) -> Array:
    """Attends without `ops.attention`, so that the products can be in a step's own precision."""
    policy = _step_policy(attention.policy)
    scores = product("bhqd,bhdt->bhqt", attention.queries(inputs), memory.key, policy)
    return attention.merged(
        product("bhqt,bhtd->bhqd", jax.nn.softmax(scores, where=seen), memory.value, policy)
    )
