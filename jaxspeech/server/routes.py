"""The server's routes, as a Starlette application."""

import asyncio
import logging
import re
from collections.abc import Coroutine
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from jaxspeech.core.errors import InputError
from jaxspeech.inference.transcript import Transcript
from jaxspeech.server.answers import Wanted
from jaxspeech.server.live import live
from jaxspeech.server.refusals import CALLER_LEFT, Refusal, as_refusal
from jaxspeech.server.service import Service
from jaxspeech.server.uploads import checked_seconds, received
from jaxspeech.text.quoting import quote

_log = logging.getLogger(__name__)

_MOST_NAMED = 20
_ROUTES = {"transcriptions": "transcribe", "translations": "translate"}
_READ = re.compile(r"model|language|prompt|response_format|stream|(hotwords|timestamp_granularities)(\[\])?")


def application(service: Service) -> Starlette:
    async def health(_: Request) -> Response:
        return (
            JSONResponse({"status": "ok"})
            if not service.closing.is_set()
            else JSONResponse({"status": "closing"}, 503)
        )

    async def metrics(request: Request) -> Response:
        service.check_key(request.headers.get("authorization", ""))
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def models(request: Request) -> Response:
        service.check_key(request.headers.get("authorization", ""))
        model = {"id": service.name, "object": "model", "created": 0, "owned_by": "jaxspeech"}
        return JSONResponse({"object": "list", "data": [model]})

    routes = [
        *(Route(f"/v1/audio/{name}", partial(_counted, service, name), methods=["POST"]) for name in _ROUTES),
        WebSocketRoute("/v1/audio/live", partial(live, service)),
        Route("/v1/models", models),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((Refusal, HTTPException), _refused))


async def _refused(_: Request, error: Exception) -> Response:
    refusal = as_refusal(error)
    return JSONResponse(
        refusal.body(), refusal.status, {"Retry-After": "1"} if refusal.status == 503 else None
    )


async def _counted(service: Service, route: str, request: Request) -> Response:
    try:
        service.check_key(request.headers.get("authorization", ""))
        with service.admitted("requests"), service.metrics.seconds.time():
            response = await _transcribe(service, route, request)
    except ClientDisconnect:
        response = Response(status_code=CALLER_LEFT)
    except Exception as error:
        response = await _refused(request, error)
    service.metrics.requests.labels(route, response.status_code).inc()
    return response


async def _transcribe(service: Service, route: str, request: Request) -> Response:
    async with received(request, service) as upload:
        wanted, task = Wanted.of(upload.fields), _ROUTES[route]
        method, unused = await service.method_for(upload.fields, task)
        try:
            seconds = await checked_seconds(upload, service)
            transcript = await _unless_dropped(
                request, service.shared.transcribe(upload.path, seconds, method)
            )
        except InputError as error:
            raise upload.refusal(error) from error
    response = await service.shared.off_loop(wanted.answer, transcript, seconds, task, service.style)
    if ignored := [*unused, *_unread(upload.fields)]:
        response.headers["X-Ignored-Fields"] = ", ".join(ignored)
    if failed := [each for each in transcript.notices if each.kind == "failed"]:
        spans = ", ".join(f"{each.start:.1f}-{each.end:.1f}" for each in failed[:_MOST_NAMED])
        response.headers["X-Failed-Seconds"] = spans
        _log.warning("audio %s: %s s failed: %s", quote(upload.name), spans, failed[0].reason)
    service.metrics.audio.labels(route).inc(seconds)
    return response


async def _unless_dropped(request: Request, work: Coroutine[Any, Any, Transcript]) -> Transcript:
    """Awaits `work`, but cancels it if the caller hangs up, so that nobody waits behind unwanted audio."""

    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(hung_up())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


def _unread(fields: ImmutableMultiDict[str, str]) -> list[str]:
    """Names the fields that change nothing, safely for a header. A temperature of 0 is what is used."""
    names = [name for name in fields if not _READ.fullmatch(name)]
    names = [name for name in names if name != "temperature" or fields[name].strip("0. ")]
    return [re.sub(r"[^\w\[\]]", "_", name[:40], flags=re.ASCII) for name in names[:_MOST_NAMED]]
