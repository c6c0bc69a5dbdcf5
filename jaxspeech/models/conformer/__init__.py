"""Conformer with CTC, trained from scratch."""

from jaxspeech.models.conformer.config import ConformerConfig
from jaxspeech.models.conformer.model import Conformer
from jaxspeech.models.family import Family

_EXAMPLE = ConformerConfig(
    cmvn="utterance",
    subsampling_channels=4,
    width=16,
    layers=2,
    heads=2,
    hidden=32,
    convolution_taps=5,
    layer_drop=0.1,
)

FAMILY = Family(
    "conformer",
    "Conformer with CTC, trained from scratch",
    ConformerConfig,
    Conformer,
    (_EXAMPLE,),
    adjustable=("dropout", "layer_drop", "spec_augment", "criterion"),
    optional_parts=("bigram",),
)
