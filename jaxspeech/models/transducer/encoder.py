"""The FastConformer encoder that all of the family's heads share, and the model with a CTC head."""

import jax
import jax.numpy as jnp

from jaxspeech.core.capabilities import EncoderStates
from jaxspeech.core.keys import Keys, fold
from jaxspeech.core.model import Model, Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths
from jaxspeech.decode.chunk_searches import CtcChunkSearch
from jaxspeech.models.chunk_streamer import ChunkStreamer
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.transducer.config import TransducerConfig
from jaxspeech.nn.conformer import ConformerBlock
from jaxspeech.nn.encoders import SubsampledEncoder
from jaxspeech.nn.frontend import Frontend
from jaxspeech.nn.separable_subsampling import SeparableSubsampling
from jaxspeech.nn.subsampling import Subsampling


class FastConformer(Model):
    """NeMo's front end and a Conformer encoder. A subclass adds the head."""

    def __init__(self, config: TransducerConfig) -> None:
        self.config, sizes, causal = config, config.encoder, config.streaming.enabled
        self.frontend = Frontend(config.fbank, config.cmvn, config.spec_augment)
        shape = self.frontend.width, sizes.subsampling_channels, sizes.width, sizes.subsampling
        subsampling = SeparableSubsampling(*shape, causal) if sizes.separable else Subsampling(*shape)
        block = ConformerBlock(
            sizes.width,
            sizes.heads,
            sizes.hidden,
            sizes.taps,
            sizes.dropout,
            sizes.attention_dropout,
            batch_norm=sizes.convolution_norm == "frozen_batch",
            bias=sizes.bias,
            convolution_bias=sizes.convolution_bias,
            causal=causal,
        )
        self.encoder = SubsampledEncoder(
            subsampling,
            block,
            sizes.layers,
            sizes.dropout,
            sizes.layer_drop,
            scale_input=sizes.scale_input,
            chunks=config.streaming,
        )
        self.sample_rate = config.fbank.sample_rate
        self.frame_seconds = sizes.subsampling * self.frontend.frame_seconds

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return self.encoder.output_lengths(self.frontend.output_lengths(lengths))

    def most_frames(self, samples: int) -> int:
        return (samples // self.config.fbank.hop + self.encoder.subsampling.lead) // self.encoder.factor

    def pack_into(self, capacity: int) -> None:
        self.encoder.capacity = capacity

    def encode(self, audio: Padded, keys: Keys | None) -> Padded:
        return self.encoder_states(audio, keys).final

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates:
        features = self.frontend(jax.tree.map(jnp.asarray, audio), fold(keys, "frontend"))
        return self.encoder.encode_features(features, fold(keys, "encoder"))


class FastConformerCtc(FastConformer, CtcModel):
    def __init__(self, config: TransducerConfig, vocabulary_size: int, blank: int) -> None:
        FastConformer.__init__(self, config)
        CtcModel.__init__(self, config.encoder.width, vocabulary_size, blank)

    def streamer(self) -> Streamer | None:
        search = CtcChunkSearch(self.head, self.blank)
        return ChunkStreamer(self.frontend, self.encoder, search) if self.config.streaming.enabled else None
