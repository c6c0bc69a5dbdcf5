"""Transcribes live speech, an utterance at a time, with any model."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import soxr

from jaxspeech.core.errors import InputError
from jaxspeech.data.endpoints import USUAL_PAUSE_SECONDS, Endpointer, Stretch
from jaxspeech.data.speech_finder import RATE
from jaxspeech.data.waveform import as_waveform
from jaxspeech.decode.streaming import BATCH_SIZES
from jaxspeech.inference.recognizer import Recognizer, can_stream
from jaxspeech.inference.stream import Stream
from jaxspeech.inference.transcript import Transcript, Word


@dataclass(frozen=True)
class Result:
    """The text of one utterance so far, with times from the start of the stream. A final one is its last.

    `failure` says why the text is unsound, if it is.
    """

    type: Literal["partial", "final"]
    text: str
    start: float
    end: float
    words: tuple[Word, ...]
    failure: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


class Listener:
    """Turns a live source's bytes, which are 16-bit little-endian PCM, into stretches of utterances."""

    def __init__(self, sample_rate: int, channels: int = 1, pause: float = USUAL_PAUSE_SECONDS) -> None:
        as_waveform(np.zeros(1, np.float32), sample_rate, sample_rate)  # This refuses a bad rate.
        self._resampler = soxr.ResampleStream(sample_rate, RATE, 1) if sample_rate != RATE else None
        self._endpointer, self._channels, self._rest = Endpointer(pause), channels, b""

    def hear(self, data: bytes, last: bool = False) -> list[Stretch]:
        data, size = self._rest + data, 2 * self._channels
        whole, self._rest = data[: (cut := len(data) // size * size)], data[cut:]
        samples = (
            np.frombuffer(whole, "<i2").reshape(-1, self._channels).mean(axis=1, dtype=np.float32) / 32768
        )
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        return list(self._endpointer.feed(samples, last))


class Utterance:
    """The open utterance of one live source: its samples for a model that waits, or else its stream."""

    def __init__(self) -> None:
        self.stream: Stream | None = None
        self._held: list[np.ndarray] = []
        self._text = ""

    def whole(self, stretch: Stretch) -> np.ndarray | None:
        """Holds the stretch, and returns all of the utterance's samples if it is the last."""
        self._held.append(stretch.samples)
        return np.concatenate(self._held) if stretch.is_last else None

    def result(self, stretch: Stretch, transcript: Transcript) -> Result | None:
        """Returns what is new after `stretch`. A sound in which no words were ever heard gives nothing."""
        text, before, length = transcript.text, self._text, sum(map(len, self._held))
        self._text = text
        if stretch.is_last:
            self.stream, self._held, self._text = None, [], ""
        failure = next((each.reason for each in transcript.notices if each.kind == "failed"), None)
        if not (text or before or failure) or (text == before and not stretch.is_last):
            return None
        start = stretch.began
        words = tuple(
            replace(w, start=round(start + w.start, 3), end=round(start + w.end, 3)) for w in transcript.words
        )
        return Result(
            "final" if stretch.is_last else "partial",
            text,
            start,
            round(start + length / RATE, 3),
            words,
            failure,
        )


def step_together(
    recognizer: Recognizer, stretches: Mapping[Utterance, Stretch]
) -> dict[Utterance, Result | InputError | None]:
    """Feeds each utterance's stream its stretch, and decodes them all as one batch."""
    streams = {}
    for utterance, stretch in stretches.items():
        utterance.whole(stretch)
        streams[utterance] = utterance.stream = utterance.stream or recognizer.stream(RATE)
    pieces = {streams[utterance]: stretch.samples for utterance, stretch in stretches.items()}
    ending = [streams[utterance] for utterance, stretch in stretches.items() if stretch.is_last]
    found = recognizer.feed_streams(pieces, ending)
    return {
        utterance: each
        if isinstance(each := found[stream], InputError)
        else utterance.result(stretches[utterance], each)
        for utterance, stream in streams.items()
    }


def live_results(recognizer: Recognizer, listener: Listener, chunks: Iterable[bytes]) -> Iterator[Result]:
    """Yields the results of one source as its `chunks` arrive."""
    utterance, streams = Utterance(), can_stream(recognizer)
    for chunk in itertools.chain(chunks, [None]):
        for stretch in listener.hear(chunk or b"", last=chunk is None):
            result = None
            if streams:
                result = step_together(recognizer, {utterance: stretch})[utterance]
            elif (samples := utterance.whole(stretch)) is not None:
                result = utterance.result(stretch, recognizer.transcribe([samples], RATE)[0])
            if isinstance(result, InputError):
                raise result
            if result:
                yield result


def warm_up(recognizer: Recognizer, streams: int = 1) -> None:
    """Compiles a streaming model's step for up to so many streams, so that no speaker waits for it."""
    for count in BATCH_SIZES if can_stream(recognizer) else ():
        if count < 2 * streams:
            pieces = {recognizer.stream(RATE): np.zeros(RATE, np.float32) for _ in range(count)}
            recognizer.feed_streams(pieces, finish=pieces)
