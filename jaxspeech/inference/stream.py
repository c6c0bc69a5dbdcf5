"""Transcribes audio while it arrives, one stream at a time or many in a batch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import soxr
from jaxtyping import Array

from jaxspeech.core.capabilities import Streams, offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model, Search
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.waveform import as_waveform
from jaxspeech.decode.streaming import CompiledStreamer, StreamBatcher, joined_rows
from jaxspeech.inference.growing_transcript import GrowingTranscript
from jaxspeech.inference.search.options import AnySearch
from jaxspeech.inference.transcript import Transcript, not_finite
from jaxspeech.text.tokenizer import Tokenizer

_NO_SAMPLES = np.zeros(0, np.float32)


class StreamFunctions:
    """A streaming model's functions, compiled once for all of a recogniser's streams."""

    def __init__(self, structure: Structure[Model], search: AnySearch) -> None:
        self.structure, self._search = structure, search
        self._batcher: StreamBatcher | None = None

    @property
    def can_stream(self) -> bool:
        return (
            offers(self.structure.model, Streams)
            and isinstance(self._search, Search)
            and _is_greedy(self._search)
        )

    @cached_property
    def compiled(self) -> CompiledStreamer:
        model, search = self.structure.model, self._search
        if not offers(model, Streams):
            raise InputError("this model cannot stream; that needs one trained with model.streaming.enabled")
        if not isinstance(search, Search) or not _is_greedy(search):
            raise InputError(
                "a stream decodes greedily, so it cannot use this recogniser's beam, n-gram, lexicon or "
                'hotwords; to stream, load the model with search="greedy" and without those'
            )
        return CompiledStreamer(self.structure, search.hotwords)

    def batcher(self, parameters: Parameters) -> StreamBatcher:
        """Returns the batcher for these weights, which is the same one for as long as they do not change."""
        known = self._batcher
        if known is None or any(known.parameters.get(name) is not new for name, new in parameters.items()):
            known = self._batcher = StreamBatcher(self.compiled, parameters)
        return known


def _is_greedy(search: Search) -> bool:
    return search.method in (None, "greedy") and not (search.beam or search.scorers or search.n_best)


class Stream:
    """Transcribes live audio that is fed in chunks of any size."""

    def __init__(
        self, functions: StreamFunctions, parameters: Parameters, tokenizer: Tokenizer, sample_rate: int
    ) -> None:
        self._model, self._precision = functions.structure.model, functions.structure.precision
        self._streamer, self._sample_rate = functions.compiled.streamer, sample_rate
        as_waveform(np.zeros(1, np.float32), sample_rate, sample_rate)  # refuses a bad rate at once
        self._resampler = None
        if sample_rate != self._model.sample_rate:
            self._resampler = soxr.ResampleStream(sample_rate, self._model.sample_rate, 1)
        self._batcher = functions.batcher(parameters)
        self._buffer = self._batcher.open()
        self._text, self._finished = GrowingTranscript(tokenizer, self._model.frame_seconds), False
        self._held_back = self.step_seconds = 0.0

    @property
    def latency_seconds(self) -> float:
        """The algorithmic latency: how long a sample may wait for later audio before it is decoded."""
        waited = max(self._streamer.span - self._streamer.lead, self._streamer.stride)
        return (waited + self._held_back) / self._model.sample_rate

    def feed(self, samples: np.ndarray | Array) -> Transcript:
        """Decodes the next mono chunk, and returns the transcript so far, whose last word may grow."""
        return self._alone({self: samples}, ())

    def finish(self) -> Transcript:
        """Decodes the remaining audio, ends the stream and returns the whole transcript."""
        return self._alone({}, [self])

    def _alone(self, pieces: Mapping["Stream", np.ndarray | Array], finish: Iterable["Stream"]) -> Transcript:
        result = feed_together(pieces, finish)[self]
        if isinstance(result, InputError):
            raise result
        return result

    def _receive(self, samples: np.ndarray | Array, last: bool) -> None:
        """Buffers a piece of audio. If the piece is refused, the stream stays as it was."""
        if self._finished:
            raise InputError("this stream has ended; start another with recognizer.stream(sample_rate)")
        try:
            piece = np.asarray(samples)
        except ValueError as error:
            raise InputError("a stream takes arrays of samples") from error
        if piece.ndim != 1:
            raise InputError(f"a stream takes mono pieces with one axis, not the shape {piece.shape}")
        piece = as_waveform(piece, self._sample_rate, self._sample_rate) if piece.size else _NO_SAMPLES
        if self._resampler:
            piece = self._resampler.resample_chunk(piece, last)
            self._held_back = max(self._held_back, self._resampler.delay())
        self._buffer.add(piece, last)
        self._finished = last

    def _result(self) -> Transcript | InputError:
        """Adds the newly decoded tokens to the transcript. Output that is not finite ends the stream."""
        buffer = self._buffer
        rows, buffer.decoded, self.step_seconds = buffer.decoded, [], buffer.step_seconds
        if not all(row.finite for row in rows):
            self._finished = True
            return InputError(f"stream: {not_finite(self._precision)}")
        if self._finished or any(row.tokens.lengths for row in rows):
            self._text.extend(joined_rows(rows), buffer.received / self._model.sample_rate)
        return self._text.transcript


def feed_together(
    pieces: Mapping[Stream, np.ndarray | Array], finish: Iterable[Stream]
) -> dict[Stream, Transcript | InputError]:
    """Implements `Recognizer.feed_streams`. Streams share a batch if they share their weights."""
    ending = list(finish) if isinstance(finish, Iterable) else [finish]
    if not isinstance(pieces, Mapping) or not all(isinstance(each, Stream) for each in [*pieces, *ending]):
        raise InputError("write feed_streams({stream: samples}, finish=[stream]), with streams from stream()")
    is_last = dict.fromkeys(pieces, False) | dict.fromkeys(ending, True)
    refused, accepted = {}, defaultdict(list)
    for stream, last in is_last.items():
        try:
            stream._receive(pieces.get(stream, _NO_SAMPLES), last)
            accepted[stream._batcher].append(stream._buffer)
        except InputError as error:
            refused[stream] = error.with_traceback(None)  # A traceback would keep every stream alive.
    for batcher, buffers in accepted.items():
        batcher.advance(buffers)
    return {stream: refused.get(stream) or stream._result() for stream in is_last}
