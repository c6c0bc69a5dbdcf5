"""Checks a folder of another toolkit by reading it back."""

import logging
from pathlib import Path

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.data.formants import DIGITS, Voice, speak
from jaxspeech.zoo import Bundle, open_unmerged

_log = logging.getLogger(__name__)

# As a share of the largest logit. Only the order of sums, and the rounding of statistics, may differ.
_TOLERANCE = 1e-3


def check_round_trip(source: Bundle, folder: Path) -> None:
    """`source` has no adapter."""
    copy = open_unmerged(str(folder))
    if _spellings(copy) != _spellings(source):
        raise InputError("its export would spell the tokens differently, so none was written")
    expected, found = _logits(source), _logits(copy)
    if not np.isfinite(expected).all():
        raise InputError("its outputs are not finite, so no export was written")
    if found.shape != expected.shape or not np.allclose(
        found, expected, rtol=0, atol=_TOLERANCE * abs(expected).max(initial=0)
    ):
        raise InputError("its export would give other logits, so none was written")
    left = {name.partition(".")[0] for name in source.parameters.keys() - copy.parameters.keys()}
    if left := left | ({"n-gram"} if source.lm else set()):
        _log.warning("the format has no place for the model's %s", " or ".join(sorted(left)))


def _spellings(bundle: Bundle) -> tuple[int, list[str]]:
    return bundle.tokenizer.blank, list(map(bundle.tokenizer.spelling, range(len(bundle.tokenizer))))


def _logits(bundle: Bundle) -> np.ndarray:
    clip = speak(DIGITS[:3], Voice(130, 1, 1), np.random.default_rng(0)).astype(np.float32)
    structure = bundle.structure()
    with always_float32():
        forward = jax.jit(lambda parameters, audio: structure.bind(parameters)(audio))
        logits = forward(bundle.parameters, Padded.from_rows([clip]))
    return np.asarray(logits.values)[0, : int(logits.lengths[0])]
