"""The wav2vec2 family, which includes HuBERT, WavLM and MMS, with a CTC head or with the pretraining task."""

from dataclasses import replace

from jaxspeech.core.model import Model
from jaxspeech.models.family import Family, Languages
from jaxspeech.models.wav2vec2.model import Wav2Vec2, Wav2Vec2Config
from jaxspeech.models.wav2vec2.pretraining import Wav2Vec2Pretraining
from jaxspeech.models.wav2vec2.tensor_names import peft_names
from jaxspeech.models.wav2vec2.weights import describe_transformers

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


def _model(config: Wav2Vec2Config, vocabulary_size: int, blank: int) -> Model:
    return (Wav2Vec2Pretraining if config.pretraining.enabled else Wav2Vec2)(config, vocabulary_size, blank)


def _languages(config: Wav2Vec2Config) -> Languages | None:
    return (
        Languages(config.language, config.base_language or config.language) if config.adapter_width else None
    )


FAMILY = Family(
    "wav2vec2",
    "wav2vec2, HuBERT, WavLM, XLS-R and MMS with CTC or pretraining; reads transformers folders",
    Wav2Vec2Config,
    _model,
    (_BASE, _LARGE),
    adjustable=(
        "*dropout",
        "layer_drop",
        "*_mask_*",
        "criterion",
        "pretraining",
        "language",
        "base_language",
    ),
    optional_parts=("bigram", "head", "pretraining"),
    describe_folder=describe_transformers,
    for_fine_tuning=lambda config: replace(config, pretraining=replace(config.pretraining, enabled=False)),
    peft_names=peft_names,
    languages=_languages,
)
