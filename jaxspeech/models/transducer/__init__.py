"""The transducer family: a FastConformer encoder with a TDT, RNN-T or CTC head, as in Parakeet."""

from dataclasses import replace

from jaxspeech.core.model import Model
from jaxspeech.models.family import Family
from jaxspeech.models.transducer.config import (
    FastConformerConfig,
    JointConfig,
    PredictorConfig,
    PruningConfig,
    TransducerConfig,
)
from jaxspeech.models.transducer.encoder import FastConformerCtc
from jaxspeech.models.transducer.from_nemo import describe_nemo
from jaxspeech.models.transducer.from_transformers import describe_transformers
from jaxspeech.models.transducer.model import Transducer
from jaxspeech.nn.chunks import Chunks
from jaxspeech.ops.masking import SpecAugment
from jaxspeech.ops.mel import MelSpectrogram

_TDT = TransducerConfig(
    MelSpectrogram(bins=16),
    spec_augment=SpecAugment(frequency_width=2),
    encoder=FastConformerConfig(8, 4, False, 16, 2, 2, 32, 5, False, False, "frozen_batch"),
    predictor=PredictorConfig(width=8),
    joint=JointConfig(12),
)
_STREAMING_RNNT = replace(
    _TDT,
    cmvn="global",
    encoder=FastConformerConfig(4, 4, True, 16, 2, 2, 32, 5),
    streaming=Chunks(True, frames=3, history=6),
    head="rnnt",
    predictor=PredictorConfig("stateless", width=8),
    pruning=PruningConfig(True, band=3),
    ctc_weight=0.3,
)


def _model(config: TransducerConfig, vocabulary_size: int, blank: int) -> Model:
    return (FastConformerCtc if config.head == "ctc" else Transducer)(config, vocabulary_size, blank)


FAMILY = Family(
    "transducer",
    "FastConformer with a TDT, RNN-T or CTC head; reads Parakeet and Nemotron",
    TransducerConfig,
    _model,
    (_TDT, _STREAMING_RNNT, replace(_TDT, head="ctc")),
    adjustable=(
        *("*dropout", "encoder.layer_drop", "spec_augment", "streaming.frames", "streaming.history"),
        *("tdt.sigma", "pruning", "ctc_weight", "search"),
    ),
    optional_parts=("pruning", "ctc_head"),
    describe_folder=lambda path: describe_transformers(path) or describe_nemo(path),
)
