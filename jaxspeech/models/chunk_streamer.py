"""Runs a Conformer with chunked attention one chunk at a time, with the same result as on the whole audio."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.chunk_searches import ChunkSearch
from jaxspeech.io.limits import LONGEST_STREAM_HISTORY
from jaxspeech.nn.attention import Past
from jaxspeech.nn.conformer import BlockCache, ConformerBlock
from jaxspeech.nn.encoders import SubsampledEncoder
from jaxspeech.nn.frontend import Frontend
from jaxspeech.nn.stack import scan_layers


class _State(NamedTuple):
    """The state of one stream. `frame` is the number of the next chunk's first encoder frame."""

    frame: Int32[Array, ""]
    caches: BlockCache
    search: Any


class ChunkStreamer:
    """Each step encodes one chunk. Only the few feature frames that two chunks share are computed twice."""

    def __init__(self, frontend: Frontend, encoder: SubsampledEncoder, search: ChunkSearch) -> None:
        self._frontend, self._encoder, self._search = frontend, encoder, search
        self._frames = frames = encoder.chunks.frames
        self._cached = encoder.chunks.history // frames * frames
        hop, (behind, ahead) = frontend.fbank.hop, frontend.fbank.reach
        # A chunk reads `_features` feature frames. Its window starts `_margin` frames before those, since
        # the filterbank pads a window's start as it would the stream's.
        self._features, self._margin = (frames + 1) * encoder.factor - 1, -(-behind // hop)
        self.stride = frames * encoder.factor * hop
        self.lead = (self._margin + encoder.subsampling.lead) * hop
        self.span = (self._margin + self._features - 1) * hop + ahead

    def steps(self, samples: int) -> int:
        # Whole strides are counted apart, as the samples of a stream that lasts days overflow an int32.
        whole = max((samples - self.span) // self.stride, 0)
        features = self._frontend.output_lengths(jnp.array([samples - whole * self.stride]))
        frames: int = self._encoder.subsampling.output_lengths(features).item()
        return whole + -(-frames // self._frames)

    def start(self) -> _State:
        if self._cached > LONGEST_STREAM_HISTORY:
            raise InputError(
                f"model.streaming.history is {self._encoder.chunks.history}, "
                f"but a stream keeps at most {LONGEST_STREAM_HISTORY:,} frames"
            )
        assert isinstance(self._encoder.blocks, ConformerBlock)
        layers, taps, width = self._encoder.blocks.convolution.kernel.shape
        zeros = (jnp.zeros((layers, 1, size, width)) for size in (self._cached, self._cached, taps - 1))
        return _State(jnp.int32(0), BlockCache(*zeros), self._search.start())

    def constants(self) -> tuple[Float32[Array, "layer distance width"]]:
        """Returns each block's relative position embeddings, which can cost more than a short chunk does."""

        def embed(block: ConformerBlock, *_: None) -> tuple[None, Array]:
            return None, block.attention.distance_embeddings(self._frames, self._cached + self._frames)

        return (scan_layers(self._encoder.blocks, embed, None, None)[1],)  # type: ignore[arg-type]

    def step(
        self, state: _State, audio: Padded, hotwords: Array | None, distances: Array | None = None
    ) -> tuple[_State, Emissions]:
        encoded, caches = self._encode(state, self._subsample(state.frame, audio), distances)
        search, emissions = self._search.step(state.search, encoded, state.frame)
        return _State(state.frame + self._frames, caches, search), emissions

    def finish(self, state: _State, hotwords: Array | None) -> Emissions:
        return self._search.finish(state.search)

    def _subsample(self, frame: Array, audio: Padded) -> Padded:
        """Returns the input to the first block for the chunk that starts at encoder frame `frame`."""
        encoder, features = self._encoder, self._frontend.fbank(audio)
        wanted = frame * encoder.factor - encoder.subsampling.lead + jnp.arange(self._features)
        first = jnp.maximum(wanted[0] - self._margin, 0)
        known = first + features.lengths
        real = (wanted >= 0) & (wanted < known[:, None])
        normalized = self._frontend.normalize(features.values[:, wanted - first])
        values = encoder.subsampling.of_window(jnp.where(real[..., None], normalized, 0.0), real)
        lengths = jnp.clip(encoder.subsampling.output_lengths(known) - frame, 0, self._frames)
        return Padded(values * encoder.input_scale, lengths)

    def _encode(self, state: _State, inputs: Padded, distances: Array | None) -> tuple[Padded, BlockCache]:
        written = (jnp.arange(self._cached) >= self._cached - state.frame)[None]

        def layer(block: ConformerBlock, frames: Padded, _: Any, own: Any) -> tuple[Padded, BlockCache]:
            (key, value, gated), embedded = own
            frames, longer = block.after(Past(key, value, written, embedded), gated, frames, None, None)
            return frames, BlockCache(*(each[:, self._frames :] for each in longer))

        return scan_layers(self._encoder.blocks, layer, inputs, None, (state.caches, distances))
