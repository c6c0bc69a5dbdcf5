"""Small Conformers with chunked attention, whose random weights write both labels and blanks."""

from dataclasses import replace
from functools import cache

import numpy as np

from jaxspeech import Padded
from jaxspeech.models.transducer.config import PredictorConfig, SearchConfig
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.nn.chunks import Chunks
from jaxspeech.ops.fbank import Fbank
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.normalizer import Normalizer

TOKENIZER = CharacterTokenizer.build(["ab c"], Normalizer())
_CONFORMER = replace(FAMILIES["conformer"].examples[0], cmvn="global", fbank=Fbank(bins=16))
_TDT = replace(
    FAMILIES["transducer"].examples[0], cmvn="global", streaming=Chunks(True, 3, 7), search=SearchConfig(2)
)
_BY_FOUR = replace(_TDT.encoder, subsampling=4, scale_input=True, taps=4, bias=True, convolution_norm="layer")
CONFIGS = {
    "conformer": replace(_CONFORMER, streaming=Chunks(True, 3, 6)),
    "tdt": _TDT,
    "rnnt_without_history": replace(
        _TDT,
        head="rnnt",
        encoder=_BY_FOUR,
        streaming=Chunks(True, 4, 0),
        predictor=PredictorConfig("stateless", 8),
    ),
    "tdt_on_plain_subsampling": replace(_TDT, encoder=replace(_BY_FOUR, separable=False)),
    "ctc_frame_by_frame": replace(
        _TDT, head="ctc", encoder=replace(_BY_FOUR, subsampling=2), streaming=Chunks(True, 1, 5)
    ),
}


def babble(size, seed=0):
    """Noise and tones that change about every 0.1 s, so that the frames differ."""
    generator = np.random.default_rng(seed)
    pitch, tone, noise = np.repeat(generator.random((3, size // 1700 + 1)), 1700, axis=1)[:, :size]
    samples = 0.5 * tone * np.sin(np.cumsum(3 * pitch)) + 0.2 * noise**4 * generator.standard_normal(size)
    return samples.astype(np.float32)


@cache
def chunked_bundle(name):
    seed = {"conformer": 7, "tdt": 7, "tdt_on_plain_subsampling": 5}.get(name, 0)  # Some write nothing.
    family = FAMILIES["conformer" if name == "conformer" else "transducer"]
    bundle, generator = Bundle(family, CONFIGS[name], TOKENIZER, {}), np.random.default_rng(seed)
    structure = bundle.structure()
    for key, value in structure.initialize(seed).items():
        # Large kernels, against small biases, make the tokens depend on the audio.
        scale = 2 if key.endswith("kernel") else 1
        bundle.parameters[key] = scale * value + 0.05 * generator.standard_normal(value.shape, np.float32)
    bundle.parameters.update(structure.model.measure([Padded.from_rows([babble(16000)])]))
    bundle.parameters["head.bias"][TOKENIZER.blank] += 0.3
    return bundle
