"""Receives an uploaded recording, within the limits on its size and its length."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.requests import Request

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import seconds_up_to, spooled
from jaxspeech.server.refusals import Refusal, refusal_for
from jaxspeech.server.service import Service
from jaxspeech.text.quoting import quote

_MOST_FIELDS, _FIELD_BYTES = 1100, 2**17


class Upload(NamedTuple):
    """A form's text fields, and its recording in a temporary file. `name` is only shown, never opened."""

    fields: ImmutableMultiDict[str, str]
    path: Path
    name: str

    def refusal(self, error: InputError) -> Refusal:
        return refusal_for(error, str(error).replace(quote(str(self.path)), quote(self.name)))


@asynccontextmanager
async def received(request: Request, service: Service) -> AsyncIterator[Upload]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "send the audio as the field `file` of a multipart/form-data body", field="file")
    form = _within_limits(request, service).form(
        max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
    )
    async with form as parts:
        if not isinstance(file := parts.get("file"), UploadFile):
            raise Refusal(400, "`file` must be an uploaded file, and not a path or a URL", field="file")
        texts = [(name, value) for name, value in parts.multi_items() if isinstance(value, str)]
        with ExitStack() as stack:
            path = await service.shared.off_loop(stack.enter_context, spooled(file.file))
            await file.close()
            yield Upload(ImmutableMultiDict(texts), path, (file.filename or "file")[-100:])


async def checked_seconds(upload: Upload, service: Service) -> float:
    """Returns the recording's length. A damaged or overlong one is refused before the model sees it."""
    most = service.limits.seconds
    if (seconds := await service.shared.off_loop(seconds_up_to, upload.path, most)) > most:
        raise Refusal(413, f"the audio is longer than the limit of {most:g} s", "audio_too_long", "file")
    return seconds


def _within_limits(request: Request, service: Service) -> Request:
    """Returns the request with a body that raises once it is too large, or once its sender has stalled."""
    limits, size = service.limits, 0

    def check(size: int) -> None:
        if size > limits.megabytes * 1e6:
            raise Refusal(
                413, f"the request is over the limit of {limits.megabytes:g} MB", "request_too_large", "file"
            )

    async def receive() -> Any:
        nonlocal size
        try:
            async with asyncio.timeout(limits.idle_seconds):
                message = await request.receive()
        except TimeoutError as error:
            raise Refusal(408, f"the upload sent nothing for {limits.idle_seconds:g} s") from error
        check(size := size + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)
