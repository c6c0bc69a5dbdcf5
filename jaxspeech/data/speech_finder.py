"""Finds the speech in a recording, and the pauses between its words."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import earshot
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxspeech.data.pieces import Span, Tape

RATE = 16000
HOP = 256
_FRAMES_A_SECOND = RATE / HOP
_BLOCK = 30 * RATE
_SILENCE = 1e-12
# Levels are compared with those within this many frames, which is about a second, on either side.
_NEARBY = 64

VOICED = 0.35
# The spectrum up to 4 kHz, which a telephone keeps too, is split into bands of 125 Hz.
_BANDS, _BINS_A_BAND, _SMOOTHED_FRAMES = 32, 4, 5
_RISE_DB, _RISEN_BANDS = 9, 3
_RANGE_DB, _BROAD_BANDS = 35, 8
_SYLLABLE_FRAMES, _TRIMMED_FRAMES = 7, 24
_MARGIN_SECONDS = 0.3

_ABOVE_FLOOR_DB, _BELOW_PEAK_DB, _SHORTEST_PAUSE_SECONDS = 8, 40, 0.1


class Speech(NamedTuple):
    """The stretches of a recording that hold speech, each with a margin, and the recording's length."""

    spans: list[Span]
    seconds: float


def find_speech(blocks: Iterable[np.ndarray]) -> Speech:
    """Finds the speech in consecutive `blocks` of audio at `RATE`, of which it holds 30 s at a time.

    The detector is earshot's network. It also takes loud hiss, hum and tones for a voice, so it is believed
    only near a moment that is like a syllable. The thresholds were chosen on AN4's and FSDD's training clips.
    """
    tape, detector, voiced, rising, start = Tape(blocks), earshot.Detector(), list[bool](), [], 0
    while len(samples := tape.read(start, start + 2 * _BLOCK)):
        samples = (
            samples[:_BLOCK] if len(samples) == 2 * _BLOCK else samples
        )  # The last block is never short.
        frames = _frames(samples).clip(-1, 1)
        voiced += (detector.predict_f32(frame) > VOICED for frame in frames)
        rising.append(_like_a_syllable(frames))
        start += len(samples)
    if not start:
        return Speech([], 0.0)
    seconds, speech = start / RATE, np.array(voiced) & _nearby(np.concatenate(rising), np.max)
    widened = (Span(max(a - _MARGIN_SECONDS, 0), min(b + _MARGIN_SECONDS, seconds)) for a, b in _runs(speech))
    return Speech(bridged(widened, 0.0), seconds)


def find_sounds(samples: np.ndarray) -> list[Span]:
    """Returns the stretches of a clip at `RATE` that lie between its pauses, with no margin."""
    if not len(samples):
        return []
    levels = _decibels(_frames(samples).var(axis=1))
    floor = np.quantile(levels, 0.05)
    floor += min(_ABOVE_FLOOR_DB, (levels.max() - floor) / 3)
    loud = levels > np.maximum(floor, _nearby(levels, np.max) - _BELOW_PEAK_DB)
    return bridged(_runs(loud), _SHORTEST_PAUSE_SECONDS)


def bridged(spans: Iterable[Span], pause: float) -> list[Span]:
    """Joins ordered spans that lie at most `pause` seconds apart."""
    joined: list[Span] = []
    for span in spans:
        near = joined and span.start - joined[-1].end <= pause
        joined.append(Span(joined.pop().start, span.end) if near else span)
    return joined


def _like_a_syllable(frames: np.ndarray) -> np.ndarray:
    """Marks the frames in which the sound rises above its background, and is broader than a few tones."""
    with_previous = np.hstack([np.vstack([frames[:1], frames[:-1]]), frames])
    power = np.square(abs(np.fft.rfft(with_previous * np.hanning(2 * HOP))))
    bands = power[:, 2 : 2 + _BANDS * _BINS_A_BAND].reshape(-1, _BANDS, _BINS_A_BAND).mean(axis=-1)
    levels, steady = _decibels(bands), _decibels(_sliding(bands, _SMOOTHED_FRAMES).mean(axis=-1))
    # A very short clip may be one word that was trimmed of all its background.
    floor = _nearby(steady, np.min) if len(frames) > _TRIMMED_FRAMES else _decibels(np.zeros(1))
    audible = levels > levels.max(axis=1, keepdims=True) - _RANGE_DB
    risen = audible & (np.minimum(levels, steady) > floor + _RISE_DB)
    peak = np.where(risen, levels, -np.inf).max(axis=1, keepdims=True)
    is_broad = (levels > peak - _RANGE_DB).sum(axis=1) >= _BROAD_BANDS
    # A click is broad too, but brief.
    return np.asarray(_sliding(is_broad & (risen.sum(axis=1) >= _RISEN_BANDS), _SYLLABLE_FRAMES).all(axis=-1))


def _frames(samples: np.ndarray) -> np.ndarray:
    return np.pad(samples, (0, -len(samples) % HOP), "edge").reshape(-1, HOP)


def _decibels(power: np.ndarray) -> np.ndarray:
    return np.asarray(10 * np.log10(power + _SILENCE))


def _sliding(values: np.ndarray, size: int) -> np.ndarray:
    """Returns a view with a last axis that holds the `size` frames around each frame."""
    edges = [(size // 2, size // 2)] + [(0, 0)] * (values.ndim - 1)
    return sliding_window_view(np.pad(values, edges, "edge"), size, axis=0)


def _nearby(values: np.ndarray, extreme: Callable[..., np.ndarray]) -> np.ndarray:
    return extreme(_sliding(values, 2 * _NEARBY + 1), axis=-1)


def _runs(marked: np.ndarray) -> list[Span]:
    edges = (np.flatnonzero(np.diff(marked, prepend=False, append=False)) / _FRAMES_A_SECOND).tolist()
    return list(itertools.starmap(Span, zip(edges[::2], edges[1::2], strict=True)))
