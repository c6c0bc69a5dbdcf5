"""Runs the application under uvicorn, from warming up the model to finishing the last request."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import uvicorn

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.inference.live import warm_up
from jaxspeech.server.routes import application
from jaxspeech.server.service import Service

_log = logging.getLogger(__name__)

_MESSAGE_BYTES = 2**20
_POLL_SECONDS = 0.02


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            application(service),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws_max_size=_MESSAGE_BYTES,
            # A pong waits behind unread audio, so a timeout would kill any stream that sends ahead.
            ws_ping_interval=None,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        host, port = (sockets or [])[0].getsockname()[:2]
        if not (self._service.key or ipaddress.ip_address(host).is_loopback):
            _log.warning("anyone who can reach %s can use the model; set JAXSPEECH_API_KEY", host)
        _log.info(
            "serving %s at http://%s:%d/v1", self._service.name, f"[{host}]" if ":" in host else host, port
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Finishes the requests, as uvicorn does, but first lets each live stream send its last words."""
        self._service.closing.set()
        _log.info("finishing %d request(s) and stream(s)", self._service.open.total())
        while self._service.open["streams"] and not self.force_exit:
            await asyncio.sleep(_POLL_SECONDS)
        await super().shutdown(sockets)
        if self.force_exit:  # uvicorn would print a traceback for each request that is now cancelled.
            logging.getLogger("uvicorn.error").disabled = True


@contextmanager
def bound_socket(host: str, port: int) -> Iterator[socket.socket]:
    """Takes the port without listening on it, so that callers are refused until the model is ready."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as own:
        try:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            own.bind((host, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on {host}, port {port}: {first_line(error)}") from error
        yield own


def serve(service: Service, own: socket.socket) -> None:
    recognizer = service.recognizer
    recognizer.transcribe([np.zeros(recognizer.sample_rate, np.float32)], recognizer.sample_rate)
    warm_up(recognizer, service.limits.streams)
    # uvicorn raises the signal again once it has finished, and a clean end should not look like a kill.
    before = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        Server(service).run([own])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        service.shared.close()
