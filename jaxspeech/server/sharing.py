"""Shares one recogniser among callers: their recordings go to lanes, and their live streams step together."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio_values import AudioInput, Samples
from jaxspeech.data.endpoints import Stretch
from jaxspeech.inference.live import Result, Utterance, step_together
from jaxspeech.inference.pipeline import Method
from jaxspeech.inference.recognizer import Recognizer, pipeline_of
from jaxspeech.inference.recordings.joins import Decoded
from jaxspeech.inference.transcript import Transcript
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch
from jaxspeech.server.lanes import Lane, is_work

# A recording has up to this many pieces in a lane at once, so that alone it still fills a batch.
_PIECES_AHEAD = {"cpu": 4}
_ACCELERATOR_PIECES_AHEAD = 16
_Result = TypeVar("_Result")


class Choices(NamedTuple):
    """How one caller wants its audio decoded."""

    method: Method
    options: WindowOptions


class SharedRecognizer:
    """Its coroutines run on one event loop. Reading audio, which blocks, is done on `readers` threads."""

    def __init__(self, recognizer: Recognizer, readers: int, on_batch: Callable[[int], None]) -> None:
        self._recognizer, (self._pipeline, replicas) = recognizer, pipeline_of(recognizer)
        copies = replicas.copies(recognizer.parameters) if replicas else {}
        places: list[tuple[Any, Any]] = [
            (parameters, partial(jax.set_mesh, mesh)) for mesh, parameters in copies.items()
        ]
        self.lanes = [
            Lane(self._pipeline, *place, on_batch)
            for place in places or [(recognizer.parameters, nullcontext)]
        ]
        self.is_whisper = self._pipeline.windows is not None
        self._readers = ThreadPoolExecutor(readers, "jaxspeech-reader")
        self._stepper, self._on_batch = ThreadPoolExecutor(1, "jaxspeech-streams"), on_batch
        self._stretches = deque[tuple[Utterance, Stretch, Future[Result | None]]]()
        self._ahead = _PIECES_AHEAD.get(jax.default_backend(), _ACCELERATOR_PIECES_AHEAD)

    async def off_loop(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.wrap_future(self._readers.submit(function, *arguments))

    async def choices(self, hotwords: Sequence[str] | None, options: WindowOptions) -> Choices:
        """Checks a caller's options, before any of its audio is decoded."""
        method = (
            self._pipeline.method(None)
            if hotwords is None
            else await self.off_loop(self._pipeline.method, hotwords)
        )
        if isinstance(method, WindowSearch):
            method.for_recording(options)
        return Choices(method, options)

    async def transcribe(self, audio: AudioInput | Samples, seconds: float, choices: Choices) -> Transcript:
        """Transcribes a recording of `seconds`. Cancelling it drops the pieces that still wait."""
        lane = min(self.lanes, key=lambda each: each.callers)
        items = self._pipeline.read(lane.parameters, audio, "audio", None, choices.options, choices.method)
        decoded, pending = list[Decoded](), deque[Any]()

        def read(room: int) -> list[Any]:
            """Reads until `room` more pieces are in the lane, or the recording ends."""
            found = []
            for item in items:
                found.append(lane.submit(item, seconds) if is_work(item) else item)  # type: ignore[arg-type]
                if not (room := room - is_work(item)):
                    break
            return found

        lane.callers += 1
        try:
            while not decoded or not isinstance(decoded[-1], str | InputError):
                room = self._ahead - sum(isinstance(each, Future) for each in pending)
                if room and not (pending and isinstance(pending[-1], str | InputError)):
                    pending.extend(await self.off_loop(read, room))
                first = pending.popleft()
                decoded += await asyncio.wrap_future(first) if isinstance(first, Future) else [first]
        finally:
            lane.callers -= 1
            for each in pending:
                if isinstance(each, Future):
                    each.cancel()
        if isinstance(result := next(self._pipeline.transcripts(decoded)), InputError):
            raise result
        return result

    async def step(self, utterance: Utterance, stretch: Stretch) -> Result | None:
        """Feeds a streaming model, in one batch with the stretches of all other streams that are waiting."""
        self._stretches.append((utterance, stretch, done := Future[Result | None]()))
        done.set_running_or_notify_cancel()
        self._stepper.submit(self._step_waiting)
        return await asyncio.wrap_future(done)

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()
        for pool in (self._readers, self._stepper):
            pool.shutdown(cancel_futures=True)

    def _step_waiting(self) -> None:
        if not (waiting := [self._stretches.popleft() for _ in range(len(self._stretches))]):
            return
        self._on_batch(len(waiting))
        results: Any
        try:
            results = step_together(
                self._recognizer, {utterance: stretch for utterance, stretch, _ in waiting}
            )
        except Exception as error:  # Each of these callers must get it, or it would wait for ever.
            results = {utterance: error for utterance, _, _ in waiting}
        for utterance, _, done in waiting:
            (done.set_exception if isinstance(results[utterance], Exception) else done.set_result)(
                results[utterance]
            )
