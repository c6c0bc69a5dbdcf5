"""Live speech over a WebSocket: audio comes in binary messages, and results go back as JSON."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from jaxspeech.data.audio_values import Samples
from jaxspeech.data.endpoints import Stretch
from jaxspeech.data.speech_finder import RATE
from jaxspeech.inference.live import Listener, Result, Utterance
from jaxspeech.inference.pipeline import Method
from jaxspeech.inference.recognizer import can_stream
from jaxspeech.server.refusals import CALLER_LEFT, Refusal, as_refusal
from jaxspeech.server.service import Service

_PARAMETERS = ("sample_rate", "language", "prompt", "hotwords", "model")
# A browser can set no header, so it gives the key as a second subprotocol.
_PROTOCOL, _KEY_PROTOCOL = "jaxspeech", "key."
_CLOSING_SECONDS = 10
_NORMAL, _GOING_AWAY, _REFUSED, _FAILED, _TRY_LATER = 1000, 1001, 1008, 1011, 1013


async def live(service: Service, socket: WebSocket) -> None:
    protocols = socket.scope.get("subprotocols", [])
    keys = [
        f"Bearer {each.removeprefix(_KEY_PROTOCOL)}" for each in protocols if each.startswith(_KEY_PROTOCOL)
    ]
    await socket.accept(_PROTOCOL if _PROTOCOL in protocols else None)
    try:
        service.check_key(keys[0] if keys else socket.headers.get("authorization", ""))
        with service.admitted("streams"):
            done = {"type": "done", "seconds": round(await _converse(service, socket), 3)}
            status = 200
            await _close(socket, done, _GOING_AWAY if service.closing.is_set() else _NORMAL)
    except (WebSocketDisconnect, TimeoutError):  # The caller has left, or has stopped reading.
        status = CALLER_LEFT
    except Exception as error:
        status = (refusal := as_refusal(error)).status
        await _close(
            socket, {"type": "error"} | refusal.body(), {500: _FAILED, 503: _TRY_LATER}.get(status, _REFUSED)
        )
    service.metrics.requests.labels("live", status).inc()


async def _converse(service: Service, socket: WebSocket) -> float:
    """Sends results until the stream ends, and returns the seconds of audio that were heard."""
    query: Any = socket.query_params
    if unknown := [name for name in query if name not in _PARAMETERS]:
        raise Refusal(400, f"the parameters are {', '.join(_PARAMETERS)}", field=unknown[0][:40])
    if not (text := query.get("sample_rate", str(RATE))).isdecimal() or len(text) > 9:
        raise Refusal(400, "sample_rate is not a whole number of hertz", field="sample_rate")
    listener, utterance = Listener(rate := int(text), pause=service.pause), Utterance()
    method, ignored = await service.method_for(query, None)
    # Hotwords are compiled into a streaming step, so a caller's own are applied to whole utterances.
    streams = can_stream(service.recognizer) and not query.get("hotwords", "").strip()
    await socket.send_json({"type": "ready", "partials": streams, "ignored": ignored})
    heard = 0.0
    while True:
        data = await _next_audio(service, socket)
        heard += (seconds := len(data or b"") / 2 / rate)
        service.metrics.audio.labels("live").inc(seconds)
        for stretch in await service.shared.off_loop(listener.hear, data or b"", data is None):
            step = (
                service.shared.step(utterance, stretch)
                if streams
                else _when_whole(service, utterance, stretch, method)
            )
            if result := await step:
                await asyncio.wait_for(socket.send_json(result.as_json()), service.limits.idle_seconds)
        if data is None:
            return heard


async def _when_whole(
    service: Service, utterance: Utterance, stretch: Stretch, method: Method
) -> Result | None:
    if (samples := utterance.whole(stretch)) is None:
        return None
    # A speaker is waiting, so the utterance is queued as the shortest.
    return utterance.result(stretch, await service.shared.transcribe(Samples(samples, RATE), 0.0, method))


async def _next_audio(service: Service, socket: WebSocket) -> bytes | None:
    """Returns the next message's audio, or None once the caller or the server is ending the stream."""
    if service.closing.is_set():
        return None
    receiving, closing = asyncio.create_task(socket.receive()), asyncio.create_task(service.closing.wait())
    idle = service.limits.idle_seconds
    done, _ = await asyncio.wait([receiving, closing], timeout=idle, return_when=asyncio.FIRST_COMPLETED)
    closing.cancel()
    if receiving.cancel():
        if done:
            return None
        raise Refusal(408, f"the stream sent nothing for {idle:g} s")
    if (message := receiving.result())["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    if (data := message.get("bytes")) is not None:
        return bytes(data)
    with suppress(ValueError, RecursionError):
        if json.loads(message["text"]) == {"type": "end"}:
            return None
    raise Refusal(400, 'send audio in binary messages, and {"type": "end"} after the last')


async def _close(socket: WebSocket, last: dict[str, Any], code: int) -> None:
    with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):  # The caller may have gone already.
        async with asyncio.timeout(_CLOSING_SECONDS):
            await socket.send_json(last)
            await socket.close(code)
