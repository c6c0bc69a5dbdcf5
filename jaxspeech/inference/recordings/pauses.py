"""Deals with the parts of a recording that hold no speech: notes them, and keeps words out of them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxspeech.data.pieces import Span
from jaxspeech.data.speech_finder import Speech, find_sounds
from jaxspeech.inference.transcript import Notice, Word

NOTHING_FOUND = "no speech was found"
_SHORTEST_NOTED_SECONDS = 2.0
# A word that shares less than this with a sound has only strayed into it.
_SLIVER_SECONDS = 0.04


def skipped_stretches(speech: Speech) -> list[Notice]:
    """Returns a notice for each long stretch without speech, or for the whole recording if it has none."""
    edges = [0.0, *itertools.chain(*speech.spans), speech.seconds]
    return [
        Notice(round(start, 3), round(end, 3), "skipped", NOTHING_FOUND)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if end - start >= _SHORTEST_NOTED_SECONDS or not speech.spans
    ]


def without_pauses(words: Sequence[Word], samples: np.ndarray, offset: float) -> list[Word]:
    """Fits words to the sounds between the pauses of `samples`, which start at `offset` seconds.

    Whisper's attention moves on before a word is over, so the next word would get its tail and any pause
    after it. Both are taken from that word, and the tail is given back.
    """
    sounds = [Span(offset + start, offset + end) for start, end in find_sounds(samples)]
    fitted: list[Word] = []
    for word in words:
        own = [each for each in sounds if _shared(each, word.start, word.end) > _SLIVER_SECONDS]
        tail = next((each for each in sounds if each.start + _SLIVER_SECONDS < word.start < each.end), None)
        if fitted and tail and (later := [each for each in own if each != tail]):
            own, fitted[-1] = later, replace(fitted[-1], end=round(tail.end, 3))
        # Even a word that is spelt out has no more sounds than letters. Any before those were not written.
        if own := own[-max(sum(map(str.isalnum, word.word)), 1) :]:
            start, end = max(word.start, own[0].start), min(word.end, own[-1].end)
            word = replace(word, start=round(start, 3), end=round(end, 3))
        fitted.append(word)
    return fitted


def _shared(sound: Span, start: float, end: float) -> float:
    return min(sound.end, end) - max(sound.start, start)
