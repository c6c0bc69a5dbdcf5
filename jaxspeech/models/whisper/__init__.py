"""The Whisper family: a Transformer encoder and decoder on windows of 30 s."""

from dataclasses import replace

from jaxspeech.models.family import Family
from jaxspeech.models.whisper.config import SearchConfig, StackConfig, TokensConfig, WhisperConfig
from jaxspeech.models.whisper.from_transformers import describe_transformers
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.models.whisper.weights import PEFT_NAMES
from jaxspeech.ops.masking import SpecAugment

_EXAMPLE = WhisperConfig(
    bins=16,
    frames=100,
    width=16,
    encoder=StackConfig(2, 2, 32),
    decoder=StackConfig(2, 2, 32),
    tokens=TokensConfig(positions=32, languages=3),
    dropout=0.1,
    spec_augment=SpecAugment(frequency_width=2),
    search=SearchConfig(find_speech=False, temperatures=(0.0, 0.5)),
)


def _for_new_vocabulary(config: WhisperConfig) -> WhisperConfig:
    return replace(config, tokens=replace(config.tokens, suppressed=(), suppressed_first=()))


FAMILY = Family(
    "whisper",
    "Transformer encoder and decoder on 30 s windows; reads Whisper of any size",
    WhisperConfig,
    Whisper,
    (_EXAMPLE,),
    adjustable=(
        *("language", "task", "dropout", "label_smoothing", "spec_augment", "windows", "search"),
        *("tokens.suppressed*", "alignment_heads"),
    ),
    for_new_vocabulary=_for_new_vocabulary,
    describe_folder=describe_transformers,
    peft_names=PEFT_NAMES,
)
