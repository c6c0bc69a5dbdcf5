"""Finds the start, end and confidence of each word of a known transcript."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import jax
import numpy as np

from jaxspeech.core.capabilities import offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Emissions, Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.pieces import Tape
from jaxspeech.decode.whisper.networks import ReadsWindows
from jaxspeech.inference.alignment.anchors import Boundary, boundaries
from jaxspeech.inference.alignment.completion import completed
from jaxspeech.inference.alignment.restyling import restyled
from jaxspeech.inference.alignment.spelling import SpeltWord, spell
from jaxspeech.inference.alignment.stand_ins import written_words
from jaxspeech.inference.recordings.batches import padded_seconds
from jaxspeech.inference.recordings.pauses import without_pauses
from jaxspeech.inference.recordings.sources import Recording
from jaxspeech.inference.transcript import Transcript, Word, consecutive_times, not_finite
from jaxspeech.text.quoting import quote
from jaxspeech.text.scripts import join_words
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

DOUBTFUL = 0.1
_SHORT_SECONDS = 10
_USUAL_LETTERS_A_SECOND = 25
_MOST_TOKENS_A_SECOND = 100
_MOST_DOUBTFUL_SHARE = 0.3
_MOST_NAMED = 5


class Aligner:
    """Aligns transcripts with recordings, cutting long ones into pieces of about `longest` seconds."""

    def __init__(self, structure: Structure[Model], tokenizer: Tokenizer, longest: float) -> None:
        self._structure, self._tokenizer, model = structure, tokenizer, structure.model
        self._window = model.window_samples if offers(model, ReadsWindows) else None
        # A piece may last twice `longest`, and must still fit in the window.
        self._longest = self._window / model.sample_rate / 2 if self._window else longest
        self._align = jax.jit(lambda parameters, audio, ids: structure.bind(parameters).align(audio, ids))

    def __call__(
        self, parameters: Parameters, recording: Recording, text: str, hear: Callable[[], Sequence[Word]]
    ) -> Transcript:
        """Returns `text` with the time and confidence of each word in `recording`.

        `hear()` must return the words that the model recognises in the recording. They show where to cut a
        long recording, and which speech is missing from `text`.
        """
        said = spell(text, self._tokenizer)
        seconds = sum(map(len, recording.blocks())) / self._structure.model.sample_rate
        _check_text(said, recording.name, seconds)
        heard = hear()
        passages = completed(restyled(said, heard, self._tokenizer), heard, self._tokenizer)
        spoken = [word for passage in passages for word in passage.aligned]
        spoken[-1] = replace(spoken[-1], gap=())
        edges = [Boundary(0.0, 0), Boundary(seconds, len(spoken))]
        if seconds > min(_SHORT_SECONDS, 2 * self._longest):
            edges = boundaries([word.spoken for word in spoken], heard, seconds, self._longest)
        words, omitted = written_words(passages, self._timed(parameters, recording, spoken, edges))
        _warn_of_doubts(words, recording.name)
        _warn_of_omissions(omitted, recording.name)
        return Transcript(join_words(word.word for word in words), tuple(words), untranscribed=tuple(omitted))

    @cached_property
    def _usual_tokens_a_second(self) -> int:
        """The rate to which tokens are padded. It is lower for subwords, as a transducer pays for padding."""
        spellings = filter(None, map(self._tokenizer.spelling, range(len(self._tokenizer))))
        return math.ceil(_USUAL_LETTERS_A_SECOND / fmean(map(len, spellings)))

    def _timed(
        self, parameters: Parameters, recording: Recording, said: list[SpeltWord], edges: list[Boundary]
    ) -> list[Word]:
        """Aligns the transcript's words, `said`, with a recording piece by piece, and returns them timed.

        Two consecutive `edges` give a piece's span of audio and its range of words.
        """
        rate = self._structure.model.sample_rate
        tape, words = Tape(recording.blocks()), []
        for first, last in itertools.pairwise(edges):
            start = round(first.seconds * rate)
            samples = tape.read(start, round(last.seconds * rate))[: int(2 * self._longest * rate)]
            part = said[first.words : last.words]
            times = self._times(parameters, samples, part, recording.name)
            placed = _placed(part, times, start / rate, (start + len(samples)) / rate)
            words += without_pauses(placed, samples, start / rate) if self._window else placed
        return words

    def _times(
        self, parameters: Parameters, samples: np.ndarray, said: Sequence[SpeltWord], name: str
    ) -> dict[int, tuple[float, float, float]]:
        """Force-aligns the words `said` with `samples`, and returns (start, end, confidence) by word index.

        Times are in seconds. Words without tokens are left out, and the result is empty if the audio is too
        short for the tokens. `name` identifies the recording in errors.
        """
        model = self._structure.model
        by_word = [word.tokens + word.marks + word.gap for word in said]
        ids, firsts = list(itertools.chain(*by_word)), itertools.accumulate(map(len, by_word), initial=0)
        if not 0 < len(ids) <= _MOST_TOKENS_A_SECOND * len(samples) / model.sample_rate:
            return {}
        size = self._window or padded_seconds(len(samples), model.sample_rate) * model.sample_rate
        usual = math.ceil(size / model.sample_rate) * self._usual_tokens_a_second
        tokens = Padded.from_rows([np.array(ids, np.int32)], -(-len(ids) // usual) * usual)
        batch = self._align(parameters, Padded.from_rows([samples], size), tokens)
        row: Emissions = jax.tree.map(lambda leaf: leaf[0], jax.device_get(batch))
        if not row.finite:
            raise InputError(f"{name}: {not_finite(self._structure.precision)}")
        spans = {
            index: slice(first, first + len(word.tokens))
            for index, (word, first) in enumerate(zip(said, firsts, strict=False))
            if word.tokens
        }
        frames = [(int(row.starts[span][0]), int(row.ends[span][-1])) for span in spans.values()]
        times = consecutive_times(frames, model.frame_seconds, len(samples) / model.sample_rate)
        return {
            index: (start, end, float(row.confidences[span].mean()) if said[index].whole else 0.0)
            for (index, span), (start, end) in zip(spans.items(), times, strict=True)
        }


def _placed(
    said: Sequence[SpeltWord], times: dict[int, tuple[float, float, float]], start: float, end: float
) -> list[Word]:
    """Returns the words `said` with times in the recording, for a piece from `start` to `end` seconds.

    `times` maps a word's index to its (start, end, confidence), measured from the piece's start. Words that
    are not in `times` share the gap between their neighbours equally, with a confidence of 0.
    """
    words, latest = [], start
    for timed, group in itertools.groupby(range(len(said)), times.__contains__):
        run = list(group)
        limit = start + times[run[-1] + 1][0] if run[-1] + 1 in times else end
        step, origin = max(limit - latest, 0) / len(run), latest - start
        for place, index in enumerate(run):
            guess = (origin + place * step, origin + (place + 1) * step, 0.0)
            first, last, confidence = times[index] if timed else guess
            begins = min(max(start + first, latest), end)
            latest = min(max(start + last, begins), end)
            words.append(Word(said[index].word, round(begins, 3), round(latest, 3), round(confidence, 4)))
    return words


def _check_text(said: Sequence[SpeltWord], name: str, seconds: float) -> None:
    if not said:
        raise InputError("the transcript has no words")
    if not (tokens := sum(len(word.tokens) for word in said)):
        raise InputError(f"{name}: the model can spell no word of the transcript")
    if tokens > _MOST_TOKENS_A_SECOND * seconds:
        raise InputError(f"{name} lasts {seconds:.2f} s, too short for a transcript of {len(said)} words")
    if lost := [word.word for word in said if not word.whole]:
        some = ", ".join(map(quote, list(dict.fromkeys(lost))[:_MOST_NAMED]))
        _log.warning(
            f"the model cannot spell {len(lost)} of {len(said)} words, such as {some}; their confidence is 0 "
            "and they take the time of the speech in their place. Write them as they are said"
        )


def _warn_of_doubts(words: Sequence[Word], name: str) -> None:
    doubtful = [word for word in words if word.confidence < DOUBTFUL]
    if len(doubtful) > _MOST_DOUBTFUL_SHARE * len(words):
        _log.warning(
            f"{name}: {len(doubtful)} of {len(words)} words were hardly heard, the first at "
            f"{doubtful[0].start:.1f} s; check that the transcript belongs to it"
        )


def _warn_of_omissions(omitted: Sequence[Word], name: str) -> None:
    if omitted:
        some = ", ".join(f"{each.start:.1f} to {each.end:.1f} s" for each in omitted[:_MOST_NAMED])
        more = f", and in {len(omitted) - _MOST_NAMED} more places" if len(omitted) > _MOST_NAMED else ""
        _log.warning(f"{name}: the transcript has no words for the speech at {some}{more}")
