"""Turns a recording into jobs that decode its windows, retry those that fail, and skip silent ones."""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.core.errors import InputError, located
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.pieces import Piece, Span, Tape, cut_spans
from jaxspeech.data.speech_finder import Speech, bridged
from jaxspeech.decode.whisper.networks import Listened
from jaxspeech.decode.whisper.search import Outcome, Request, Result
from jaxspeech.inference.recordings.joins import Decoded, Heard
from jaxspeech.inference.recordings.pauses import skipped_stretches, without_pauses
from jaxspeech.inference.recordings.sources import Recording
from jaxspeech.inference.transcript import DecodedRow, Notice, Word, timed_words
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch
from jaxspeech.inference.windows.packing import Splice, packed
from jaxspeech.inference.windows.slots import Attempt, Job, Programs, run_jobs
from jaxspeech.models.whisper.model import FRAME_SAMPLES

# A text whose mean log probability is under this is decoded again, or skipped if the window may be silent.
_DOUBTFUL, _MAYBE_SILENT = -1.0, 0.6
_SURELY_SILENT = 0.9
# A text sampled at a higher temperature is too wild to be the next window's prompt.
_HOTTEST_HISTORY = 0.5
# In sequence, a window goes on through pauses of up to this many seconds.
_BRIDGED_SECONDS = 2.0
# A window's last moments are not worth a window of their own.
_SHORTEST_REST_SECONDS = 0.3
_NO_SPEECH = "the model hears no speech"
_FAILURES = {
    Outcome.ENDED: "the model doubts its text",
    Outcome.LOOPED: "the model repeats itself; the repeats and what follows them are left out",
    Outcome.RAN_OUT: "the text does not fit in the decoder; its end is left out",
}


@dataclass
class _Reading:
    """What the windows of one recording share."""

    parameters: Parameters
    search: WindowSearch
    history: list[int] = field(default_factory=list)


class _Text(NamedTuple):
    """A window's tokens after the prefix, and the temperature and outcome of the search that wrote them."""

    tokens: list[int]
    probabilities: np.ndarray
    temperature: float
    outcome: Outcome
    mean: float


class WindowReader:
    def __init__(self, structure: Structure[Any], search: WindowSearch) -> None:
        model = structure.model
        self._rate, self._frame_seconds = model.sample_rate, model.frame_seconds
        self._size = model.window_samples
        self._programs, self._controls = Programs(structure, search.beam), search.controls

    def __call__(self, parameters: Parameters, items: Iterable[Job | Decoded]) -> Iterator[Decoded]:
        return run_jobs(self._programs, parameters, items)

    def jobs(
        self,
        parameters: Parameters,
        recording: Recording,
        speech: Speech | None,
        search: WindowSearch,
        options: WindowOptions,
    ) -> Iterator[Job | Decoded]:
        """Yields the jobs that decode the `speech` in a recording, or all of it, and lastly its name."""
        with located(recording.name):
            search = search.for_recording(options)
        reading, seconds = _Reading(parameters, search), self._size / self._rate
        if speech and speech.spans and speech.seconds <= seconds:
            speech = None  # Cutting the pauses out of one window saves nothing.
        yield from skipped_stretches(speech) if speech else ()
        spans = [Span(0.0, math.inf)] if speech is None else speech.spans
        if search.sequential:
            yield self._in_sequence(reading, recording, bridged(spans, _BRIDGED_SECONDS))
            return
        pieces = cut_spans(recording.blocks(), spans, self._rate, seconds, fills_windows=True)
        yield from (self._spliced(reading, splice) for splice in packed(pieces, self._size, self._rate))
        yield recording.name

    def _spliced(self, reading: _Reading, splice: Splice) -> Job:
        found = yield from self._stretch(reading, Tape([splice.samples]), Span(0.0, math.inf), splice.start)
        return [heard and splice.in_recording(heard) for heard in found]

    def _in_sequence(self, reading: _Reading, recording: Recording, spans: list[Span]) -> Job:
        found: list[Heard | None] = []
        try:
            tape = Tape(recording.blocks())
            for span in spans:
                found += yield from self._stretch(reading, tape, span, 0)
        except InputError as error:
            return [error]
        return [*found, recording.name]

    def _stretch(
        self, reading: _Reading, tape: Tape, span: Span, origin: int
    ) -> Generator[Attempt, Result, list[Heard | None]]:
        """Decodes a span of a tape that starts at the recording's sample `origin`, window after window."""
        start, end = span.in_samples(self._rate)
        found: list[Heard | None] = []
        while len(samples := tape.read(start, min(start + self._size, end))) >= FRAME_SAMPLES:
            heard = yield from self._window(reading, Piece(start, samples), origin + start)
            found.append(heard)
            if heard is None:
                break
            start = round(heard.end * self._rate)
        return found

    def _window(
        self, reading: _Reading, piece: Piece, place: int
    ) -> Generator[Attempt, Result, Heard | None]:
        """Decodes one window, up to where the next should start. Returns None if the output is not finite."""
        listened = self._programs.listen(reading.parameters, piece.samples)
        start, end = piece.start / self._rate, (piece.start + len(piece.samples)) / self._rate
        skipped = Heard(start, end, (), notices=[Notice(start, end, "skipped", _NO_SPEECH)])
        if (no_speech := float(np.asarray(listened.no_speech)[0])) > _SURELY_SILENT:
            return skipped
        listened, may_be_silent = self._in_language(reading, listened, no_speech), no_speech > _MAYBE_SILENT
        text = yield from self._best_text(reading, listened, place, may_be_silent)
        if text is None or text.outcome == Outcome.NOT_FINITE:
            return None if text else skipped
        count, seconds = self._settled(text, end - start)
        if reading.search.sequential:
            is_usable = text.outcome == Outcome.ENDED and text.temperature <= _HOTTEST_HISTORY
            history = reading.history + text.tokens[:count] if is_usable else []
            reading.history = history[-self._controls.longest_prompt :]
        listened = listened._replace(frames=np.minimum(listened.frames, round(seconds / self._frame_seconds)))
        samples = piece.samples[: round(seconds * self._rate)]
        words, end = self._words(reading, listened, text, count, samples, start), start + seconds
        # The next window decodes a tail that is not final, so a loop there costs nothing.
        failed = text.mean < _DOUBTFUL if text.outcome == Outcome.ENDED else count == len(text.tokens)
        return Heard(
            start,
            end,
            words,
            language=self._controls.language_of(int(listened.language[0])),
            segments=self._segments(reading.search, text, count, Span(start, end)),
            notices=[Notice(start, end, "failed", _FAILURES[text.outcome])] if failed else [],
        )

    def _in_language(self, reading: _Reading, listened: Listened, no_speech: float) -> Listened:
        """Gives a window the recording's language. Until one surely has speech, each keeps its own guess."""
        language: Any = np.array([reading.search.language], np.int32)
        if reading.search.language == self._controls.unknown_language:
            language = np.asarray(listened.language)
            if no_speech <= _MAYBE_SILENT:
                reading.search = replace(reading.search, language=int(language[0]))
        return listened._replace(language=language)

    def _best_text(
        self, reading: _Reading, listened: Listened, place: int, may_be_silent: bool
    ) -> Generator[Attempt, Result, _Text | None]:
        """Tries each temperature until a text passes, or else returns the best. None means silence."""
        search, controls = reading.search, self._controls
        temperatures = search.config.search.temperatures
        prompt = [*search.hotwords, *search.prompt]
        prompt += reading.history[max(len(prompt) + len(reading.history) - controls.longest_prompt, 0) :]
        prompt = [controls.previous, *prompt] if prompt else []
        memory = self._programs.remember(reading.parameters, listened.memory, prompt) if prompt else None
        prefix, tried = prompt + controls.prefix(int(listened.language[0]), search.task, search.timed), []
        padded = Padded.from_rows([np.array(prefix, np.int32)], controls.positions)
        for number, temperature in enumerate(temperatures):
            seed = (place * len(temperatures) + number) % 2**31
            settings = (np.int32(len(prompt)), search.timed, np.float32(temperature), np.int32(seed))
            row: list[Any] = [np.array([setting]) for setting in settings]
            result = yield Attempt(Request(padded.values, padded.lengths, *row), listened.memory, memory)
            written, outcome = slice(len(prefix), int(result.stop)), Outcome(int(result.outcome))
            probabilities = np.asarray(result.probabilities[written])
            text = _Text(
                result.tokens[written].tolist(), probabilities, temperature, outcome, float(result.mean)
            )
            if outcome == Outcome.NOT_FINITE or (outcome == Outcome.ENDED and text.mean >= _DOUBTFUL):
                return text
            if may_be_silent and text.mean < _DOUBTFUL:
                return None
            tried.append(text)
        return max(tried, key=lambda text: (text.outcome == Outcome.ENDED, text.mean))

    def _settled(self, text: _Text, seconds: float) -> tuple[int, float]:
        """Returns how many tokens and seconds of a window are final.

        A segment that is opened and never closed runs past the window, so the next window starts with it.
        """
        times = [token - self._controls.first_time for token in text.tokens]
        closed = [at for at, pair in enumerate(itertools.pairwise(times), 1) if min(pair) >= 0]
        ends_closed = len(times) > 1 and times[-2] < 0 <= times[-1]
        if closed and not ends_closed:
            closing = times[closed[-1] - 1] * self._frame_seconds
            if closing < seconds - _SHORTEST_REST_SECONDS:
                return closed[-1], closing
        return len(times), seconds

    def _words(
        self,
        reading: _Reading,
        listened: Listened,
        text: _Text,
        count: int,
        samples: np.ndarray,
        start: float,
    ) -> list[Word]:
        places = [at for at, token in enumerate(text.tokens[:count]) if token < self._controls.start]
        if not places:
            return []
        ids = [text.tokens[at] for at in places]
        row = self._programs.time(reading.parameters, listened, ids, text.probabilities[places])
        timing = (self._frame_seconds, len(samples) / self._rate, start)
        return without_pauses(timed_words(DecodedRow(row), reading.search.tokenizer, *timing), samples, start)

    def _segments(self, search: WindowSearch, text: _Text, count: int, span: Span) -> list[Word]:
        """Returns the stretches of text between the model's own timestamps."""
        tokens, first_time, segments = text.tokens[:count], self._controls.first_time, []
        times = {at: token - first_time for at, token in enumerate(tokens) if token >= first_time}
        times[count] = self._controls.frames
        for (opening, start), (closing, end) in itertools.pairwise(times.items()):
            if words := search.tokenizer.decode(tokens[opening + 1 : closing]):
                edges = (
                    round(min(span.start + time * self._frame_seconds, span.end), 3) for time in (start, end)
                )
                confidence = round(float(text.probabilities[opening + 1 : closing].min()), 4)
                segments.append(Word(words, next(edges), next(edges), confidence))
        return segments
