"""What every route shares: the model, the limits, the key, and the options that a caller may set."""

import asyncio
import hmac
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from starlette.datastructures import ImmutableMultiDict

from jaxspeech.core.errors import InputError
from jaxspeech.data.endpoints import USUAL_PAUSE_SECONDS
from jaxspeech.inference.pipeline import Method
from jaxspeech.inference.recognizer import Recognizer, pipeline_of
from jaxspeech.inference.subtitles.cues import Style
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch
from jaxspeech.server.metrics import Metrics
from jaxspeech.server.refusals import Refusal
from jaxspeech.server.sharing import SharedRecognizer
from jaxspeech.text.hotwords import split_hotwords

_MOST_HOTWORDS, _LONGEST_HOTWORD = 1000, 100


class Limits(NamedTuple):
    """`idle_seconds` is how long an upload or a live stream may send nothing."""

    megabytes: float = 100
    seconds: float = 7200
    requests: int = 64
    streams: int = 16
    idle_seconds: float = 60


class Service:
    def __init__(
        self,
        recognizer: Recognizer,
        name: str,
        limits: Limits,
        key: str | None = None,
        style: Style | None = None,
        pause: float = USUAL_PAUSE_SECONDS,
    ) -> None:
        self.recognizer, self.name, self.limits, self.style, self.pause = (
            recognizer,
            name,
            limits,
            style,
            pause,
        )
        self.key, self.metrics, self.closing = key, Metrics(), asyncio.Event()
        self.shared = SharedRecognizer(
            recognizer, limits.requests + limits.streams, self.metrics.batches.observe
        )
        self.open = Counter[str]()
        self.metrics.waiting.set_function(lambda: sum(map(len, self.shared.lanes)))
        self.metrics.shapes.set_function(pipeline_of(recognizer)[0].batches.shapes_used)
        for kind in ("requests", "streams"):
            self.metrics.in_progress.labels(kind).set_function(partial(self.open.__getitem__, kind))

    def check_key(self, authorization: str) -> None:
        scheme, _, given = authorization.partition(" ")
        if self.key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.key.encode())
        ):
            raise Refusal(401, "the API key is missing or wrong", "invalid_api_key")

    @contextmanager
    def admitted(self, kind: str) -> Iterator[None]:
        """Counts one of the "requests" or "streams" that are in progress, or refuses one too many."""
        if self.closing.is_set():
            raise Refusal(503, "the server is shutting down", "shutting_down")
        if self.open[kind] >= (most := getattr(self.limits, kind)):
            raise Refusal(503, f"the server has its limit of {most} {kind}; try again soon", "overloaded")
        self.open[kind] += 1
        try:
            yield
        finally:
            self.open[kind] -= 1

    async def method_for(
        self, fields: ImmutableMultiDict[str, str], task: str | None
    ) -> tuple[Method, list[str]]:
        """Returns how to decode for a caller, and the fields that this model has no use for.

        Many clients always send a language or a prompt, so a model that takes neither does not refuse them.
        """
        given = {name: fields[name] for name in ("language", "prompt") if fields.get(name, "").strip()}
        hotwords = split_hotwords("\n".join([*fields.getlist("hotwords"), *fields.getlist("hotwords[]")]))
        if len(hotwords) > _MOST_HOTWORDS or any(len(each) > _LONGEST_HOTWORD for each in hotwords):
            limit = f"{_MOST_HOTWORDS} hotwords of {_LONGEST_HOTWORD} characters, parted by commas"
            raise Refusal(400, f"the limit is {limit}", field="hotwords")
        if task == "translate" and not self.shared.is_whisper:
            raise Refusal(400, "this model cannot translate; that needs Whisper")
        try:
            method = await self.shared.method(hotwords or None)
            if not isinstance(method, WindowSearch):
                return method, list(given)
            method = method.for_recording(WindowOptions(given.get("language"), task))
            prompt = await self.shared.off_loop(method.tokenizer.encode, given.get("prompt", ""))
        except InputError as error:
            raise Refusal(400, str(error)) from error
        # Clients send all the text so far as the prompt, and count on OpenAI's keeping only its end.
        excess = max(len(method.hotwords) + len(prompt) - method.controls.longest_prompt, 0)
        method = replace(method, prompt=tuple(prompt[excess:])) if prompt else method
        return method, ["the start of prompt"] if excess else []
