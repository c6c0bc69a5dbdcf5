"""Small configs: each family's examples, and each packaged variant made small."""

from dataclasses import replace

import pytest

from jaxspeech.models.criterion import Criterion
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.speech.config import read_config
from jaxspeech.training.speech.start import model_settings

VARIANTS = [
    "paraformer_online",
    "paraformer_bert",
    "paraformer_bicif",
    "paraformer_contextual",
    "paraformer_neat_contextual",
    "paraformer_hotwords",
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
WITH_MMI = {
    f"{name}_mmi": (FAMILIES[name], replace(FAMILIES[name].examples[0], criterion=Criterion("mmi")))
    for name in ("conformer", "wav2vec2")
}
_BASE, _LARGE = FAMILIES["wav2vec2"].examples
RELATIVES = {
    name: (FAMILIES["wav2vec2"], config)
    for name, config in {
        "hubert": replace(_BASE, variant="hubert", projection_norm=False, position_batch_norm=True),
        "wavlm": replace(_BASE, variant="wavlm", relative_buckets=8, relative_distance=10),
        "wavlm_large": replace(_LARGE, variant="wavlm"),
        "mms": replace(_LARGE, adapter_width=4, language="fra"),
    }.items()
}


def first_in_ci():
    """Every example as a pytest parameter: each family's first is slow, and the others are long."""
    return [
        pytest.param(
            case, id=name, marks=pytest.mark.slow if case[1] is case[0].examples[0] else pytest.mark.long
        )
        for name, case in EXAMPLES.items()
    ]


def with_variants(slow, long):
    """Every example and variant as a pytest parameter. The variants, and the examples named, are marked."""
    marks = dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys(
        [*long, *VARIANTS, *WITH_MMI, *RELATIVES], pytest.mark.long
    )
    cases = EXAMPLES | WITH_MMI | RELATIVES | {name: small_variant(name) for name in VARIANTS}
    return [pytest.param(case, id=name, marks=marks.get(name, ())) for name, case in cases.items()]
