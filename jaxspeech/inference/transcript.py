"""The types of a transcript, and the conversion of a model's tokens to timed words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Literal

from jaxspeech.core.model import Emissions
from jaxspeech.core.policy import Precision
from jaxspeech.decode.lexicon_search import Found
from jaxspeech.text.marks import spoken_length
from jaxspeech.text.markup import joined, table, tag
from jaxspeech.text.tokenizer import Tokenizer, WordSpan

NOT_FINITE = "the model's output is not finite"


@dataclass(frozen=True)
class Word:
    """A word with its times in seconds from the start of the audio, and its confidence from 0 to 1.

    In a transcription, the confidence is the lowest among the word's tokens and adjacent delimiters.
    """

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Alternative:
    """One n-best hypothesis. `score` is its acoustic log score plus the language-model and word scores."""

    text: str
    score: float


@dataclass(frozen=True)
class Notice:
    """A stretch of a recording, in seconds, that was skipped as silent, or whose text is unsound."""

    start: float
    end: float
    kind: Literal["skipped", "failed"]
    reason: str


@dataclass(frozen=True)
class Transcript:
    """The text and timed words of a recording, and its n-best `alternatives` if they were requested.

    Only forced alignment fills `untranscribed`. It has one `Word` for each stretch of speech that the given
    text omits, holding all that the model recognised in that stretch.

    `notices` says what was skipped or failed. Only Whisper gives the spoken `language` and, if asked for
    timestamps, `segments`, each a `Word` that holds the text between two of them.
    """

    text: str
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...] = ()
    untranscribed: tuple[Word, ...] = ()
    notices: tuple[Notice, ...] = ()
    language: str | None = None
    segments: tuple[Word, ...] = ()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython shows each transcript of a list with this, so that word times do not bury the texts."""
        facts = [repr(self.text), f"{len(self.words)} words", *([self.language] if self.language else [])]
        printer.text(f"<Transcript {', '.join(facts)}>")

    def _repr_html_(self) -> str:
        rows = [
            (each.word, f"{each.start:.2f}", f"{each.end:.2f}", f"{each.confidence:.2f}")
            for each in self.words
        ]
        times = table(("Word", "Start", "End", "Confidence"), rows)
        notices = (
            f"{each.start:.1f} to {each.end:.1f} s {each.kind}: {each.reason}" for each in self.notices
        )
        details = tag(
            "details", tag("summary", f"{len(rows)} words"), times, *(tag("p", each) for each in notices)
        )
        return str(joined([tag("p", self.text, attributes={"dir": "auto"}), details]))


@dataclass(frozen=True)
class DecodedRow:
    """One utterance's decoded tokens in host memory, with its n-best texts if the search listed any."""

    emissions: Emissions
    texts: Sequence[Found] = ()


def timed_words(
    decoded: DecodedRow, tokenizer: Tokenizer, frame_seconds: float, seconds: float, offset: float = 0.0
) -> list[Word]:
    """Converts decoded tokens to timed words, for audio that starts at `offset` and lasts `seconds`."""
    row = decoded.emissions
    spans = decoded.texts[0].spans if decoded.texts else tokenizer.words(_ids(row))
    return _timed(row, spans, tokenizer, frame_seconds, seconds, offset)


def timed_tokens(
    row: Emissions, tokenizer: Tokenizer, frame_seconds: float, seconds: float, offset: float
) -> list[list[Word]]:
    """Returns the decoded tokens grouped by word, each token as a `Word` with its own times."""
    ids = _ids(row)
    words = (
        [WordSpan(tokenizer.spelling(ids[at]).strip(), at, at) for at in range(span.first, span.last + 1)]
        for span in tokenizer.words(ids)
    )
    return [_timed(row, spans, tokenizer, frame_seconds, seconds, offset) for spans in words]


def consecutive_times(
    frames: Iterable[tuple[int, int]], frame_seconds: float, seconds: float
) -> list[tuple[float, float]]:
    """Converts each word's start and end frame to times that do not overlap, in audio that lasts `seconds`.

    A transducer can end several words on one frame. They then share it, so that each has some duration.
    """
    ordered, latest = [], 0.0
    for first, last in frames:
        start = min(max(frame_seconds * first, latest), seconds)
        latest = min(max(frame_seconds * last, start), seconds)
        ordered.append((start, latest))
    times: list[tuple[float, float]] = []
    for end, run in groupby(ordered, key=lambda pair: pair[1]):
        start, *others = (pair[0] for pair in run)
        share = min(frame_seconds, end - start) / (len(others) + 1)
        times += pairwise([start, *(end - later * share for later in range(len(others), -1, -1))])
    return times


def _ids(row: Emissions) -> list[int]:
    return list(row.tokens.values[: row.tokens.lengths].tolist())


def _timed(
    row: Emissions,
    spans: Sequence[WordSpan],
    tokenizer: Tokenizer,
    frame_seconds: float,
    seconds: float,
    offset: float,
) -> list[Word]:
    def frames(span: WordSpan) -> tuple[int, int]:
        # A model may write a full stop long after the word that it follows.
        spoken = spoken_length(span.word, row.tokens.values[span.first : span.last + 1].tolist(), tokenizer)
        return int(row.starts[span.first]), int(row.ends[span.first + max(spoken, 1) - 1])

    words, times = [], consecutive_times(map(frames, spans), frame_seconds, seconds)
    for index, (span, (start, end)) in enumerate(zip(spans, times, strict=True)):
        # A doubtful delimiter means that a word may have been split in two.
        first = min(spans[index - 1].last + 1, span.first) if index else span.first
        last = max(spans[index + 1].first - 1, span.last) if index + 1 < len(spans) else span.last
        confidence = round(float(row.confidences[first : last + 1].min()), 4)
        words.append(Word(span.word, round(offset + start, 3), round(offset + end, 3), confidence))
    return words


def transcript_of(words: Iterable[Word], tokenizer: Tokenizer) -> Transcript:
    words = tuple(words)
    return Transcript(tokenizer.join(word.word for word in words), words)


def not_finite(precision: Precision) -> str:
    audit = "jaxspeech audit finds the cause and a cure"
    return f"{NOT_FINITE} in {precision}; {audit if precision.needs_loss_scale else 'check its weights'}"
