"""Shares one recogniser among callers: their recordings go to lanes, and their live streams step together."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio_values import AudioInput, Samples
from jaxspeech.data.endpoints import Stretch
from jaxspeech.inference.live import Result, Utterance, step_together
from jaxspeech.inference.pipeline import Method
from jaxspeech.inference.recognizer import Recognizer, pipeline_of
from jaxspeech.inference.recordings.joins import Decoded
from jaxspeech.inference.transcript import Transcript
from jaxspeech.inference.windows.options import WindowOptions
from jaxspeech.server.lanes import Lane, is_work

# A recording has up to this many pieces in a lane at once, so that alone it still fills a batch.
_PIECES_AHEAD = {"cpu": 4}
_ACCELERATOR_PIECES_AHEAD = 16
_Result = TypeVar("_Result")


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

    async def method(self, hotwords: Sequence[str] | None) -> Method:
        return (
            await self.off_loop(self._pipeline.method, hotwords) if hotwords else self._pipeline.method(None)
        )

    async def transcribe(self, audio: AudioInput | Samples, seconds: float, method: Method) -> Transcript:
        """Transcribes a recording of `seconds`. Cancelling it drops the pieces that still wait."""
        lane = min(self.lanes, key=lambda each: each.callers)
        items = self._pipeline.read(lane.parameters, audio, "audio", None, WindowOptions(), method)
        decoded, pending = list[Decoded](), deque[Any]()
        lane.callers += 1
        try:
            while not decoded or not _is_last(decoded[-1]):
                room = self._ahead - sum(isinstance(each, Future) for each in pending)
                if room and not (pending and _is_last(pending[-1])):
                    read = await self.off_loop(_up_to, room, items)
                    pending.extend(lane.submit(item, seconds) if is_work(item) else item for item in read)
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


def _up_to(pieces: int, items: Iterator[Any]) -> list[Any]:
    """Reads a recording's `items` until so many pieces of work are among them, or it ends."""
    found = []
    for item in items:
        found.append(item)
        if not (pieces := pieces - is_work(item)):
            break
    return found


def _is_last(item: object) -> bool:
    return isinstance(item, str | InputError)
