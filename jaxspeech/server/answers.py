"""Writes a transcript in each of the response formats of OpenAI's API."""

import json
import math
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import JSONResponse, PlainTextResponse, Response

from jaxspeech.inference.subtitles import subtitles
from jaxspeech.inference.subtitles.cues import Style, text_of
from jaxspeech.inference.transcript import Transcript, Word
from jaxspeech.server.refusals import Refusal
from jaxspeech.text.languages import language_name
from jaxspeech.text.quoting import quote
from jaxspeech.text.sentences import ends_sentence

_FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
_GRANULARITIES = ("word", "segment")
_SEGMENT_PAUSE_SECONDS, _LONGEST_SEGMENT_SECONDS = 1.0, 30.0
# Confidences are rounded to four places, so a lower one is zero and has no logarithm.
_LEAST_CONFIDENCE = 1e-4


@dataclass(frozen=True)
class Wanted:
    """The form of answer that a caller asks for."""

    format: str
    with_words: bool
    as_events: bool

    @classmethod
    def of(cls, fields: ImmutableMultiDict[str, str]) -> Self:
        if (kind := fields.get("response_format", "").strip().lower() or "json") not in _FORMATS:
            message = f"response_format {quote(kind[:40])} is none of {', '.join(_FORMATS)}"
            raise Refusal(400, message, "unsupported_value", "response_format")
        grains = {
            each.strip().lower()
            for end in ("", "[]")
            for each in fields.getlist(f"timestamp_granularities{end}")
        }
        if not grains <= {*_GRANULARITIES}:
            raise Refusal(
                400, "a granularity is word or segment", "unsupported_value", "timestamp_granularities"
            )
        as_events = fields.get("stream", "").lower() == "true"
        if as_events and kind not in ("json", "text"):
            raise Refusal(400, "stream needs the response_format json or text", "unsupported_value", "stream")
        return cls(kind, "word" in grains, as_events)

    def answer(self, transcript: Transcript, seconds: float, task: str, style: Style | None) -> Response:
        text = transcript.text
        if self.as_events:
            events = (
                {"type": "transcript.text.delta", "delta": text},
                {"type": "transcript.text.done", "text": text},
            )
            return Response(
                "".join(f"data: {json.dumps(each)}\n\n" for each in events), media_type="text/event-stream"
            )
        if self.format == "text":
            return PlainTextResponse(text + "\n")
        if self.format in ("srt", "vtt"):
            kind = "text/vtt" if self.format == "vtt" else "text/plain"
            return Response(subtitles(transcript.words, self.format, style), media_type=kind)
        body: dict[str, Any] = {"text": text, "usage": {"type": "duration", "seconds": math.ceil(seconds)}}
        if self.format == "verbose_json":
            language = "en" if task == "translate" else transcript.language
            body |= {"task": task, "language": language_name(language) if language else "unknown"}
            body |= {"duration": round(seconds, 3), "segments": _segments(transcript.words)}
            body |= {"words": list(map(asdict, transcript.words))} if self.with_words else {}
        if transcript.notices:
            body["notices"] = list(map(asdict, transcript.notices))
        return JSONResponse(body)


def _segments(words: Sequence[Word]) -> list[dict[str, Any]]:
    """Groups words into sentences, and also parts them at long pauses, as not every model punctuates."""
    groups: list[list[Word]] = []
    for word in words:
        if groups and _continues(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return [_segment(number, group) for number, group in enumerate(groups)]


def _continues(group: list[Word], word: Word) -> bool:
    near = word.start - group[-1].end < _SEGMENT_PAUSE_SECONDS
    return (
        near
        and word.end - group[0].start <= _LONGEST_SEGMENT_SECONDS
        and not ends_sentence(group[-1].word, word.word)
    )


def _segment(number: int, words: list[Word]) -> dict[str, Any]:
    encoded = (text := text_of(words)).encode()
    return {
        "id": number,
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "avg_logprob": statistics.fmean(math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in words),
        "compression_ratio": len(encoded) / len(zlib.compress(encoded)),
        # Clients require these fields, which describe a window of Whisper's and have no value for a sentence.
        **{"seek": 0, "tokens": [], "temperature": 0.0, "no_speech_prob": 0.0},
    }
