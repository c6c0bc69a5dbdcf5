"""Small models of our own to export, with noise on the values that would hide a mistake."""

from dataclasses import replace

import jax
import numpy as np

from jaxspeech import Padded
from jaxspeech.data.formants import DIGITS, Voice, speak
from jaxspeech.models.zoo import Bundle

# The examples whose scores depend on their search, which only transformers takes.
SEARCHED = ("transducer0", "transducer1", "whisper0")
# Longer than the clip with which an export checks itself.
CLIP = speak(DIGITS[3:8], Voice(180, 1, 1), np.random.default_rng(1))


def random_bundle(family, config, tokenizer, adapter=None):
    bundle, generator = Bundle(family, config, tokenizer, {}, adapter=adapter), np.random.default_rng(0)
    parameters = {
        name: np.asarray(value) + 0.1 * generator.standard_normal(value.shape, np.float32)
        for name, value in bundle.structure().initialize(0).items()
    }
    return replace(bundle, parameters=parameters)


def outputs(bundle):
    """The logits for `CLIP`, and the text."""
    structure = bundle.structure()

    def forward(parameters, audio):
        model = structure.bind(parameters)
        return model(audio), model.decode(audio).tokens

    logits, tokens = (
        np.asarray(each.values)[0, : int(each.lengths[0])]
        for each in jax.jit(forward)(bundle.parameters, Padded.from_rows([CLIP]))
    )
    return logits, bundle.tokenizer.decode(tokens)
