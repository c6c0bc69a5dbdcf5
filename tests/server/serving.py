"""A server on a free port of 127.0.0.1, in a thread of the test's own process."""

import io
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import soundfile

pytest.importorskip("uvicorn")

from jaxspeech.inference.subtitles.cues import Style
from jaxspeech.server.running import Server, bound_socket
from jaxspeech.server.service import Limits, Service
from tests.training.runs import PATIENCE_SECONDS


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def serving(recognizer, key=None, **limits):
    service = Service(recognizer, "mine", Limits(**limits), key, Style())
    with bound_socket("127.0.0.1", 0) as socket:
        server, port = Server(service), socket.getsockname()[1]
        (thread := threading.Thread(target=server.run, args=([socket],), daemon=True)).start()
        until(lambda: server.started)
        try:
            yield SimpleNamespace(service=service, server=server, port=port, url=f"http://127.0.0.1:{port}")
        finally:
            server.should_exit = True
            thread.join()
            service.shared.close()


def wav(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return file.getvalue()
