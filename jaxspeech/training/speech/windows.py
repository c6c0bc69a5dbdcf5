"""Makes Whisper's training windows from a data set's rows.

A model that is fine-tuned only on single clips without times forgets how to write times, to use a prompt, to
go on after a pause and to stay silent. So some windows practise each of these. A window depends only on the
seed, the epoch and its row, and not on the rest of its batch.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxspeech.core.errors import InputError, OutOfReach
from jaxspeech.core.model import Batch, Model
from jaxspeech.core.padded import Padded
from jaxspeech.data.audio import read_start
from jaxspeech.data.examples import Example, Examples, Objection
from jaxspeech.data.speech_finder import find_sounds
from jaxspeech.data.utterance import Utterance
from jaxspeech.decode.whisper.controls import LATEST_FIRST_TIME
from jaxspeech.io.loading import Position
from jaxspeech.models.whisper.model import FRAME_SAMPLES, Whisper
from jaxspeech.text.languages import DETECT
from jaxspeech.text.quoting import quote_some

_log = logging.getLogger(__name__)

# Beyond the longest row's own, a window has room for this many tokens of prompt, times and other rows.
_SPARE_TOKENS = 96
# Rows are joined with others at most this far away in the data, which are likelier to be of one speaker.
_NEAR_ROWS = 16
_LONGEST_PAUSE_SECONDS = 1.0
_MOST_NAMED = 5


def window_labels(model: Whisper, examples: Examples) -> int:
    """Returns the number of tokens to which every window's labels are padded."""
    return min(int(examples.label_counts().max()) + _SPARE_TOKENS, model.controls.positions)


def window_objection(model: Model, speeds: Sequence[float]) -> Objection | None:
    return partial(_unfit, model, speeds) if isinstance(model, Whisper) else None


def _unfit(model: Whisper, speeds: Sequence[float], row: Utterance, tokens: int) -> str | None:
    seconds = model.window_samples / model.sample_rate
    advice = "cut it up with jaxspeech align AUDIO TEXT --cut DIR"
    if row.seconds > seconds * min(speeds):
        slowed = " once slowed by data.speeds" if row.seconds <= seconds else ""
        return f"lasts {row.seconds:.2f} s, over the model's window of {seconds:g} s{slowed}; {advice}"
    if (excess := tokens - model.controls.longest_text) > 0:
        positions = model.controls.positions
        return f"its text needs {positions + excess} tokens, over the model's limit of {positions}; {advice}"
    try:
        _language_token(model, row.language)
    except InputError as error:
        return str(error)
    return None


def _language_token(model: Whisper, named: str | None) -> int:
    return model.controls.language_token(model.config.language_of_row(named))


class WindowFiller:
    """Replaces each row of a loaded batch with a window that starts with it, and with the window's tokens."""

    def __init__(self, model: Whisper, examples: Examples, seed: int) -> None:
        self._model, self._examples, self._seed = model, examples, seed
        self._controls, self._shares = model.controls, model.config.windows
        named = {row.language for row in examples.utterances}
        if any(_language_token(model, each) == self._controls.unknown_language for each in named):
            _log.info(
                "each row's language is detected; it is safer to set model.language or a language column"
            )
        if lent := [each for each in named - {DETECT} if each and model.config.language_of_row(each) != each]:
            names = quote_some(sorted(lent), _MOST_NAMED)
            _log.warning(f"the model has no token for {names}, so model.language is used")

    def __call__(self, batch: Batch, position: Position) -> Batch:
        audio, labels = (
            [np.asarray(row[:size]) for row, size in zip(each.values, each.lengths, strict=True)]
            for each in (batch.audio, batch.labels)
        )
        room = batch.labels.values.shape[1]
        for row, number in enumerate(batch.utterances.tolist()):
            if number >= 0 and len(audio[row]):
                generator = np.random.default_rng([self._seed, position.epoch, number + 1])
                audio[row], tokens = self._window(number, audio[row], room, generator)
                labels[row] = np.array(tokens, np.int32)
        return replace(
            batch,
            audio=Padded.from_rows(audio, batch.audio.values.shape[1]),
            labels=Padded.from_rows(labels, room),
        )

    def _window(
        self, number: int, samples: np.ndarray, room: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, list[int]]:
        controls, shares, own = self._controls, self._shares, self._examples[number]
        chances = shares.silent, shares.joined, shares.timed, shares.prompted
        silent, joined, timed, prompted = generator.random(len(chances)) < chances
        if silent or not len(own.labels):
            audio = self._noise(generator) if silent else samples
            return audio, [controls.start, controls.no_speech, controls.end]
        edges = self._edges(samples) if timed and len(own.labels) < controls.longest_text else None
        # The search allows no first time after a second, so speech that starts later is not timed.
        timed = edges is not None and edges[0] <= LATEST_FIRST_TIME
        tokens = controls.prefix(self._language(own), self._model.config.task, timed)
        tokens += self._segment(own, edges if timed else None, 0)
        others = self._neighbours(number, generator)
        if prompted and (spare := min(room - len(tokens) - 2, controls.longest_prompt)) > 0:
            prompt: list[int] = next((other.labels[-spare:].tolist() for other in others), [])
            tokens = [controls.previous, *prompt, *tokens] if prompt else tokens
        if joined:
            samples, tokens = self._joined(samples, tokens, others, timed, room - 1, generator)
        return samples, [*tokens, controls.end]

    def _joined(
        self,
        samples: np.ndarray,
        tokens: list[int],
        others: Iterator[Example],
        timed: bool,
        room: int,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, list[int]]:
        """Appends rows until the window, the `room` for tokens or a random number of rows is reached."""
        size, rate = self._model.window_samples, self._model.sample_rate
        for _, other in zip(range(generator.integers(1, _NEAR_ROWS)), others, strict=False):
            start = len(samples) + int(generator.uniform(0, _LONGEST_PAUSE_SECONDS) * rate)
            try:
                clip = read_start(other.utterance.clip, rate, size)
            except OutOfReach:
                raise
            except InputError:  # The loader names this row when its own turn comes.
                continue
            segment = self._segment(other, self._edges(clip) if timed else None, start)
            if overruns := start + len(clip) > size:
                # A segment that the window cuts off has only its opening time, from which decoding resumes.
                last_time = self._controls.first_time + size // FRAME_SAMPLES
                is_cut = timed and segment[0] <= last_time < segment[-1]
                segment = segment[:1] if is_cut else []
            if not segment or len(tokens) + len(segment) > room:
                break
            samples = np.concatenate([np.pad(samples, (0, start - len(samples))), clip])[:size]
            tokens = tokens + segment
            if overruns:
                break
        return samples, tokens

    def _segment(self, example: Example, edges: tuple[int, int] | None, start: int) -> list[int]:
        """Returns the tokens of a row that begins at the window's sample `start`, timed if it has `edges`."""
        text: list[int] = example.labels.tolist()
        first = self._controls.first_time + start // FRAME_SAMPLES
        return [first + edges[0], *text, first + edges[1]] if edges else text

    def _edges(self, samples: np.ndarray) -> tuple[int, int]:
        """Returns the frames at which a clip's sound starts and ends."""
        frames, seconds = -(-len(samples) // FRAME_SAMPLES), self._model.frame_seconds
        if not (sounds := find_sounds(samples)):
            return 0, frames
        return int(sounds[0].start / seconds), min(math.ceil(sounds[-1].end / seconds), frames)

    def _neighbours(self, number: int, generator: np.random.Generator) -> Iterator[Example]:
        """Yields nearby rows that have text in the same language, in random order."""
        near = range(max(number - _NEAR_ROWS, 0), min(number + _NEAR_ROWS + 1, len(self._examples)))
        language = self._language(self._examples[number])
        for other in generator.permutation([each for each in near if each != number]).tolist():
            if len((example := self._examples[other]).labels) and self._language(example) == language:
                yield example

    def _language(self, example: Example) -> int:
        return _language_token(self._model, example.utterance.language)

    def _noise(self, generator: np.random.Generator) -> np.ndarray:
        """Returns hiss and a tone, each at a random level that may be too low to hear."""
        times = np.arange(generator.integers(self._model.window_samples) + 1) / self._model.sample_rate
        hiss, tone = 10 ** generator.uniform(-6, -1, 2)
        pitch = 50 * 40 ** generator.random()
        sound = hiss * generator.standard_normal(len(times)) + tone * np.sin(2 * np.pi * pitch * times)
        return np.asarray(sound, np.float32)
