"""wav2vec2 with CTC."""

from dataclasses import replace

from jaxspeech.models.family import Family
from jaxspeech.models.wav2vec2.config import Wav2Vec2Config
from jaxspeech.models.wav2vec2.model import Wav2Vec2
from jaxspeech.models.wav2vec2.weights import import_transformers

_BASE = Wav2Vec2Config(
    feature_channels=(8, 8, 8),
    feature_taps=(10, 3, 32),
    feature_strides=(5, 2, 32),
    width=16,
    layers=2,
    heads=2,
    hidden=32,
    position_taps=8,
    position_groups=2,
    time_mask_share=0.3,
    time_mask_span=3,
)
_LARGE = replace(
    _BASE,
    feature_norm="layer",
    feature_bias=True,
    norm_first=True,
    channel_mask_share=0.2,
    channel_mask_span=2,
)

FAMILY = Family(
    "wav2vec2",
    "wav2vec2 with CTC, base and large; reads transformers folders",
    Wav2Vec2Config,
    Wav2Vec2,
    (_BASE, _LARGE),
    adjustable=("*dropout", "layer_drop", "*_mask_*", "criterion"),
    optional_parts=("bigram",),
    import_folder=import_transformers,
)
