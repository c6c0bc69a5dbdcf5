"""Small configs: each family's examples, and with `-m variants` each packaged variant made small."""

import pytest

from jaxspeech.train.config_file import read_config
from jaxspeech.train.start import model_settings
from jaxspeech.zoo import FAMILIES

VARIANTS = [
    "paraformer_online",
    "paraformer_bert",
    "paraformer_bicif",
    "paraformer_contextual",
    "paraformer_neat_contextual",
]
_SMALL = {
    "encoder.width": 16,
    "encoder.layers": 2,
    "encoder.hidden": 32,
    "encoder.subsampling_channels": 4,
    "decoder.hidden": 32,
}


def small_variant(name):
    return model_settings(
        read_config(name, [f"model.{key}={value}" for key, value in _SMALL.items()]).config().model
    )


EXAMPLES = [
    pytest.param((family, config), id=f"{name}{index}")
    for name, family in FAMILIES.items()
    for index, config in enumerate(family.examples)
]
WITH_VARIANTS = EXAMPLES + [
    pytest.param(small_variant(name), id=name, marks=pytest.mark.variants) for name in VARIANTS
]
