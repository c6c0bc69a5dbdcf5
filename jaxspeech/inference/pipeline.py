"""The three stages of transcription: reading a recording into work, decoding it, and joining the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio_values import AudioInput, Samples, unwrapped
from jaxspeech.data.pieces import Piece, cut_at_pauses, cut_spans, piece_seconds
from jaxspeech.data.speech_finder import RATE as SPEECH_RATE, Speech, bridged, find_speech
from jaxspeech.inference.recordings.batches import Batcher
from jaxspeech.inference.recordings.joins import Decoded, Heard, joined
from jaxspeech.inference.recordings.pauses import skipped_stretches
from jaxspeech.inference.recordings.sources import Recording, open_recording
from jaxspeech.inference.search.options import AnySearch, hotword_list
from jaxspeech.inference.search.running import BatchDecoder, Decoders
from jaxspeech.inference.transcript import (
    DecodedRow,
    Notice,
    Transcript,
    not_finite,
    timed_tokens,
    timed_words,
)
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch
from jaxspeech.inference.windows.reader import WindowReader
from jaxspeech.inference.windows.slots import Job
from jaxspeech.models.zoo import Bundle

_READ_AHEAD_SECONDS = 1200
# A model that takes pieces of any length hears shorter pauses than this, as it did in training.
_SHORTEST_SKIPPED_SECONDS = 1.0
_CACHED_HOTWORD_LISTS = 16

# How a recording is decoded: in Whisper's windows, or else in batches of pieces.
Method = WindowSearch | BatchDecoder


class Task(NamedTuple):
    """A piece of a recording that waits to be decoded. Only tasks with the same decoder share a batch."""

    piece: Piece
    decoder: BatchDecoder


class Pipeline:
    """Transcribes with `search`, or with what `with_hotwords` makes of another list of hotwords."""

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision,
        by_row: jax.NamedSharding | None,
        search: AnySearch,
        with_hotwords: Callable[[Sequence[str]], AnySearch],
        finds_speech: bool | None,
    ) -> None:
        if isinstance(search, WindowSearch):
            bundle = replace(bundle, config=search.config)
            finds_speech = search.config.search.find_speech if finds_speech is None else finds_speech
        self.structure, self.tokenizer = bundle.structure(precision), bundle.tokenizer
        self.sample_rate, self.piece_seconds = (
            self.structure.model.sample_rate,
            piece_seconds(bundle.longest_seconds),
        )
        self.windows = WindowReader(self.structure, search) if isinstance(search, WindowSearch) else None
        self.batches = Batcher(self.structure.model, by_row)
        self._family, self._finds_speech = bundle.family.name, finds_speech
        self._n_best = None if isinstance(search, WindowSearch) else search.n_best
        decoders = Decoders(self.structure, self.tokenizer)

        def method(search: AnySearch) -> Method:
            return search if isinstance(search, WindowSearch) else decoders.for_search(search)

        self._own = method(search)
        self._others = lru_cache(_CACHED_HOTWORD_LISTS)(lambda hotwords: method(with_hotwords(hotwords)))

    def method(self, hotwords: Iterable[str] | None) -> Method:
        """Returns how to decode with `hotwords` in place of those that the model was loaded with, if any."""
        return self._own if hotwords is None else self._others(tuple(hotword_list(hotwords)))

    def read(
        self,
        parameters: Parameters,
        audio: AudioInput | Samples,
        name: str,
        sample_rate: int | None,
        options: WindowOptions,
        method: Method,
    ) -> Iterator[Task | Job | Decoded]:
        """Yields a recording's tasks, or Whisper's jobs, among the items that `Decoded` describes."""
        if not self.windows:
            options.refuse(self._family)
        try:
            # Opening an array resamples it, so the detector shares the model's copy if their rates agree.
            opened = cache(partial(open_recording, unwrapped(audio, name, sample_rate), name, None))
            recording = opened(self.sample_rate)
            speech = find_speech(opened(SPEECH_RATE).blocks()) if self._finds_speech else None
            if isinstance(method, WindowSearch):
                assert self.windows
                yield from self.windows.jobs(parameters, recording, speech, method, options)
            else:
                yield from self._tasks(recording, speech, method)
        except InputError as error:
            yield error

    def decode(self, parameters: Parameters, items: Iterable[Any]) -> Iterator[Decoded]:
        """Yields the `items` that were read in order, with each task or job replaced by what it decodes."""
        if self.windows:
            yield from self.windows(parameters, items)
            return
        for group in _groups(items, _READ_AHEAD_SECONDS * self.sample_rate):
            heard = iter(self.hear(parameters, [item for item in group if isinstance(item, Task)]))
            yield from (next(heard) if isinstance(item, Task) else item for item in group)

    def hear(self, parameters: Parameters, tasks: Sequence[Task]) -> list[Heard | None]:
        """Decodes tasks that share a decoder, in batches. None means that the output is not finite."""
        decoded: dict[int, DecodedRow] = {}
        for chosen, batch in self.batches([task.piece.samples for task in tasks]):
            decoded.update(zip(chosen, tasks[0].decoder(parameters, batch), strict=False))
        return [self._heard(task.piece, decoded[index]) for index, task in enumerate(tasks)]

    def transcripts(self, decoded: Iterable[Decoded]) -> Iterator[Transcript | InputError]:
        """Joins what was decoded of each recording, whose last item is its name or its error."""
        heard, notices = list[Heard | None](), list[Notice]()
        for item in decoded:
            if isinstance(item, Notice):
                notices.append(item)
            elif not isinstance(item, str | InputError):
                heard.append(item)
            else:
                yield self._result(item, heard, notices)
                heard, notices = [], []

    def _tasks(
        self, recording: Recording, speech: Speech | None, decoder: BatchDecoder
    ) -> Iterator[Task | Decoded]:
        if speech is None:
            pieces = cut_at_pauses(recording.blocks(), self.sample_rate, self.piece_seconds)
        else:
            speech = speech._replace(spans=bridged(speech.spans, _SHORTEST_SKIPPED_SECONDS))
            yield from skipped_stretches(speech)
            pieces = cut_spans(recording.blocks(), speech.spans, self.sample_rate, self.piece_seconds)
        yield from (Task(piece, decoder) for piece in pieces)
        yield recording.name

    def _heard(self, piece: Piece, decoded: DecodedRow) -> Heard | None:
        if not decoded.emissions.finite:
            return None
        start, end = piece.start / self.sample_rate, (piece.start + len(piece.samples)) / self.sample_rate
        timing = (self.tokenizer, self.structure.model.frame_seconds, end - start, start)
        texts = [(text.score, [span.word for span in text.spans]) for text in decoded.texts]
        tokens = None if texts else partial(timed_tokens, decoded.emissions, *timing)
        return Heard(start, end, timed_words(decoded, *timing), texts, tokens)

    def _result(
        self, last: str | InputError, heard: list[Heard | None], notices: list[Notice]
    ) -> Transcript | InputError:
        if isinstance(last, InputError):
            return last
        if None in heard:
            return InputError(f"{last}: {not_finite(self.structure.precision)}")
        return joined(list(filter(None, heard)), self.tokenizer, self._n_best, notices)


def _groups(items: Iterable[Task | Decoded], samples: int) -> Iterator[list[Task | Decoded]]:
    """Splits `items` into consecutive lists that each hold about `samples` samples of audio.

    This bounds how much audio is held in memory while clips are sorted by length into batches.
    """
    group: list[Task | Decoded] = []
    held = 0
    for item in items:
        group.append(item)
        if (held := held + (len(item.piece.samples) if isinstance(item, Task) else 0)) > samples or not held:
            yield group
            group, held = [], 0
    yield group
