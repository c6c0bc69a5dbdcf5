"""The Paraformer family, whose variants add streaming, timestamps, hotwords or distillation from BERT."""

from dataclasses import replace

from jaxspeech.models.encoder_decoder import ADJUSTABLE
from jaxspeech.models.family import Family
from jaxspeech.models.paraformer import config
from jaxspeech.models.paraformer.model import Paraformer
from jaxspeech.models.paraformer.weights import describe_funasr
from jaxspeech.nn.encoders import EncoderConfig
from jaxspeech.ops.fbank import Fbank
from jaxspeech.ops.low_frame_rate import LowFrameRate
from jaxspeech.ops.masking import SpecAugment

_ENCODER = EncoderConfig("sanm", 16, 3, 2, 32, 5, subsampling_channels=4, attention_dropout=0.1)
_DECODER = config.ParallelDecoderConfig(2, 2, 32, 0.1, 0.1, taps=3, shift=1)
# The default masks would often hide all of these examples' few bins, and leave nothing to test.
_MASKS = SpecAugment(frequency_width=2)
# Between them, the examples have every optional part.
_WITH_SANM = config.ParaformerConfig(
    Fbank(bins=8),
    LowFrameRate(7, 6),
    spec_augment=_MASKS,
    encoder=_ENCODER,
    decoder=_DECODER,
    ctc_weight=0.0,
    sampling_ratio=0.75,
    streaming=config.StreamingConfig(True, (3, 2), (2, 1), (0, 1), (2,), (1,)),
    hotwords=config.HotwordsConfig(
        True, shortest=1, longest=2, double_rate=0.5, distractors=2, guidance_weight=1, spelling_weight=0.3
    ),
)
_WITH_CONFORMER = config.ParaformerConfig(
    Fbank(bins=16),
    spec_augment=_MASKS,
    encoder=replace(_ENCODER, kind="conformer"),
    predictor=config.PredictorConfig("v1", predicts_end=False),
    decoder=replace(_DECODER, kind="san"),
    length_normalized_loss=False,
    sampling_ratio=0.75,
    timestamps=config.TimestampsConfig(True),
    teacher=config.TeacherConfig("example", width=8, layer=0),
)
_WITH_SEACO = replace(
    _WITH_SANM,
    streaming=config.StreamingConfig(),
    hotwords=config.HotwordsConfig(shortest=1, longest=2, double_rate=0.5, distractors=2),
    timestamps=config.TimestampsConfig(True),
    seaco=config.SeacoConfig(True, config.SeacoDecoderConfig(1, 2, 32, taps=3), shortlist=2),
)

FAMILY = Family(
    "paraformer",
    "Paraformer, with streaming, timestamps, hotwords or a text teacher; reads FunASR folders",
    config.ParaformerConfig,
    Paraformer,
    (_WITH_SANM, _WITH_CONFORMER, _WITH_SEACO),
    adjustable=(
        *ADJUSTABLE,
        "sampling_ratio",
        "predictor.tail",
        "streaming",
        "timestamps",
        "hotwords",
        "teacher",
        "seaco",
    ),
    optional_parts=("ctc_head", "timestamps", "hotwords", "teacher", "seaco"),
    for_new_vocabulary=config.ParaformerConfig.for_new_vocabulary,
    describe_folder=describe_funasr,
)
