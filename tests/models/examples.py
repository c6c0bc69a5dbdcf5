"""Small configs: each family's examples, and each packaged variant made small."""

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


EXAMPLES = {
    f"{name}{index}": (family, config)
    for name, family in FAMILIES.items()
    for index, config in enumerate(family.examples)
}


def with_variants(slow, long):
    """Every example and variant as a pytest parameter. The variants, and the examples named, are marked."""
    marks = dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys([*long, *VARIANTS], pytest.mark.long)
    cases = EXAMPLES | {name: small_variant(name) for name in VARIANTS}
    return [pytest.param(case, id=name, marks=marks.get(name, ())) for name, case in cases.items()]
