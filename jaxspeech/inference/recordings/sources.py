"""Wraps a user's audio as a named recording that can be read more than once."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxspeech.core.errors import InputError, located
from jaxspeech.data.audio import audio_blocks
from jaxspeech.data.audio_values import AudioInput, Samples, is_one_recording, rows_of, undecoded, unwrapped
from jaxspeech.data.waveform import as_waveform
from jaxspeech.text.quoting import quote


class Recording(NamedTuple):
    name: str
    blocks: Callable[[], Iterable[np.ndarray]]


def open_recording(source: AudioInput | Samples, name: str, array_rate: int | None, rate: int) -> Recording:
    """Opens audio at the sample rate `rate`. Messages call it `name`, unless it has a path."""
    if not isinstance(audio := unwrapped(source, name, array_rate), Samples):
        called = name if audio.content else f"audio {quote(str(audio.path))}"
        return Recording(called, lambda: audio_blocks(audio, rate))
    with located(name):
        samples = as_waveform(audio.values, audio.rate, rate)
    return Recording(name, lambda: [samples])


def as_list(audio: Iterable[AudioInput], function: str) -> Iterable[AudioInput]:
    """Returns the recordings that were given to `function`, which takes several."""
    if is_one_recording(audio) or not (isinstance(audio, Iterable) or hasattr(audio, "__getitem__")):
        raise InputError(f"{function} takes a list; write {function}([audio])")
    return rows_of(undecoded(audio))


def read_audio(audio: AudioInput, rate: int, sample_rate: int | None = None) -> np.ndarray:
    """Returns audio in any form that `transcribe` takes as float32 mono samples, at `rate` hertz.

    `sample_rate` is the rate of an array that is given.
    """
    return np.concatenate(list(open_recording(audio, "audio", sample_rate, rate).blocks()))
