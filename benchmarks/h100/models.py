"""Each family at the size of a released model, with no weights."""

from typing import NamedTuple

from jaxspeech.core.model import Model
from jaxspeech.models.paraformer.config import ParaformerConfig, ParallelDecoderConfig
from jaxspeech.models.transducer.config import FastConformerConfig, TransducerConfig
from jaxspeech.models.whisper.config import StackConfig, WhisperConfig
from jaxspeech.models.zoo import find_family
from jaxspeech.nn.encoders import EncoderConfig
from jaxspeech.ops.low_frame_rate import LowFrameRate

ROWS = 32


class Case(NamedTuple):
    model: Model
    seconds: int
    labels: int
    frozen: tuple[str, ...] = ()


def _model(name, tokens, blank, config=None):
    family = find_family(name)
    return family.model(config or family.config(), tokens, blank)


def _parakeet():
    encoder = FastConformerConfig(bias=False, convolution_bias=False, convolution_norm="frozen_batch")
    return Case(_model("transducer", 8193, 8192, TransducerConfig(encoder=encoder)), 15, 64)


def _whisper():
    stack = StackConfig(layers=12, heads=12, hidden=3072)
    config = WhisperConfig(width=768, encoder=stack, decoder=stack, language="en")
    return Case(_model("whisper", 50258, 50257, config), 30, 124, ("encoder.positions",))


def _paraformer():
    encoder = EncoderConfig("sanm", width=512, layers=50, taps=11, attention_dropout=0.1)
    decoder = ParallelDecoderConfig(layers=16, attention_dropout=0.1)
    config = ParaformerConfig(lfr=LowFrameRate(7, 6), encoder=encoder, decoder=decoder, ctc_weight=0.0)
    return Case(_model("paraformer", 8404, 0, config), 15, 64)


MODELS = {
    "wav2vec2-base": lambda: Case(_model("wav2vec2", 32, 0), 15, 224, ("feature_encoder",)),
    "parakeet-tdt-0.6b": _parakeet,
    "whisper-small": _whisper,
    "paraformer-large": _paraformer,
    "conformer": lambda: Case(_model("conformer", 1024, 0), 15, 64),
    "hybrid": lambda: Case(_model("hybrid", 1024, 0), 15, 64),
    "tdnn-lstm": lambda: Case(_model("tdnn_lstm", 87, 0), 15, 160),
}
