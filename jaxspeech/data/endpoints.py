"""Cuts live audio into utterances as it arrives, by detecting where speech starts and ends."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import earshot
import numpy as np

from jaxspeech.data.pieces import LONGEST_PIECE_SECONDS
from jaxspeech.data.speech_finder import HOP, RATE, VOICED

USUAL_PAUSE_SECONDS = 0.5
# The detector takes hiss and hum for a voice, so a frame must also be this many times as powerful as the
# quietest of the last few seconds. Speech has begun after a few such frames in a row.
_ABOVE_FLOOR, _FLOOR_FRAMES, _ONSET_FRAMES = 4.0, 3 * RATE // HOP, 3
# The detector is late on soft sounds, so an utterance starts this many frames before it is noticed.
_LEAD_FRAMES = 20
# Audio may begin in the middle of speech, so in its first half second the floor is taken to be quiet.
_FIRST_FLOOR, _FIRST_FRAMES = 1e-6, RATE // HOP // 2
_LONGEST_FRAMES = int(LONGEST_PIECE_SECONDS * RATE / HOP)
_SILENCE = 1e-10


class Stretch(NamedTuple):
    """Part of an utterance that began at `began` seconds. The parts of one utterance are consecutive."""

    began: float
    samples: np.ndarray
    is_last: bool


class Endpointer:
    """Takes audio at `RATE` in pieces of any size, on which the utterances do not depend.

    An utterance ends after `pause` seconds without speech. One that goes on is ended by ever shorter pauses,
    and at 30 s in any case.
    """

    def __init__(self, pause: float = USUAL_PAUSE_SECONDS) -> None:
        self._detector, self._pause_frames = earshot.Detector(), pause * RATE / HOP
        self._rest, self._lead = np.zeros(0, np.float32), deque[np.ndarray](maxlen=_LEAD_FRAMES)
        self._powers = deque[float](maxlen=_FLOOR_FRAMES)
        self._frames = self._voiced = self._unvoiced = 0
        self._first: int | None = None

    def feed(self, samples: np.ndarray, last: bool = False) -> Iterator[Stretch]:
        """Yields the parts of `samples` that lie in utterances. With `last`, any open utterance ends."""
        samples = np.concatenate([self._rest, samples])
        whole, self._rest = np.split(samples, [len(samples) // HOP * HOP])
        held: list[np.ndarray] = []
        for frame in whole.reshape(-1, HOP):
            self._listen(frame)
            if self._first is None:
                self._lead.append(frame)
                if self._voiced >= _ONSET_FRAMES:
                    self._first, held = self._frames - len(self._lead), list(self._lead)
                    self._lead.clear()
                continue
            held.append(frame)
            if self._has_ended(self._frames - self._first):
                yield Stretch(self._first * HOP / RATE, np.concatenate(held), True)
                self._first, held = None, []
        if self._first is not None and (held or last):
            yield Stretch(
                self._first * HOP / RATE, np.concatenate([*held, self._rest] if last else held), last
            )

    def _listen(self, frame: np.ndarray) -> None:
        self._powers.append(power := float(frame.var()) + _SILENCE)
        is_voice = self._detector.predict_f32(frame.clip(-1, 1)) > VOICED
        floor = min(min(self._powers), _FIRST_FLOOR if self._frames < _FIRST_FRAMES else math.inf)
        if is_voice and power > _ABOVE_FLOOR * floor:
            self._voiced, self._unvoiced = self._voiced + 1, 0
        else:
            self._voiced, self._unvoiced = 0, self._unvoiced + 1
        self._frames += 1

    def _has_ended(self, length: int) -> bool:
        return self._unvoiced >= self._pause_frames * min(3 * (1 - length / _LONGEST_FRAMES), 1)
