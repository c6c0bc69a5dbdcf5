"""A CTC model that needs no training: it reads each frame's loudness as a token."""

import jax.numpy as jnp
import numpy as np

from jaxspeech import CtcModel, Padded, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.inference.search.options import SearchChooser, WordOptions
from jaxspeech.models.family import Family
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer

RATE, HOP = 2000, 40
TOKENIZER = CharacterTokenizer.build(["abcdef"], Normalizer(case="lower"))


class Tones(CtcModel):
    sample_rate, frame_seconds = RATE, HOP / RATE

    def __init__(self, config, vocabulary_size, blank):
        self.vocabulary_size, self.blank = vocabulary_size, blank

    def output_lengths(self, lengths):
        return lengths // HOP

    def encode(self, audio, keys):
        levels = abs(audio.filled())[:, HOP // 2 :: HOP]
        wrong = jnp.round(10 * levels)[..., None] != jnp.arange(self.vocabulary_size)
        return Padded(-8.0 * wrong, self.output_lengths(audio.lengths))

    def __call__(self, audio, keys=None):
        return self.encode(audio, keys)


_FAMILY = Family("tones", "for tests", FAMILIES["conformer"].config, Tones, ())


def recognizer(tokenizer=TOKENIZER, devices=None):
    """The hotwords of a call can outweigh one wrong letter."""
    bundle = Bundle(_FAMILY, None, tokenizer, {})
    return Recognizer(
        bundle,
        Precision.parse("f32"),
        devices=devices,
        chooser=SearchChooser(bundle, words=WordOptions(hotword_score=26)),
    )


def say(words, pauses):
    """The samples, and each word's start and end."""
    levels, times = [], []
    for word, pause in zip(words, pauses, strict=False):
        levels += [0] * round(pause * RATE / HOP)
        start = len(levels)
        levels += [level for token in TOKENIZER.encode(word) for level in (token, token, token, 0)]
        times.append((start * HOP / RATE, (len(levels) - 1) * HOP / RATE))
        levels += [TOKENIZER.word_gap()[0]] * 3
    return (np.repeat(levels, HOP) / 10 * (-1) ** np.arange(len(levels) * HOP)).astype(np.float32), times
