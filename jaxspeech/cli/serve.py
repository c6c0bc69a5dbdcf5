"""Serve a model over OpenAI's transcription API, and live speech over a WebSocket."""

import os
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from jaxspeech.cli.decoding import add_decoding_options, open_recognizer
from jaxspeech.cli.options import add_pause_option, natural, positive, positive_number
from jaxspeech.cli.subtitle_options import add_subtitle_options, subtitle_style
from jaxspeech.core.errors import InputError

_KEY_VARIABLE = "JAXSPEECH_API_KEY"
_LIBRARIES = ("starlette", "uvicorn", "python_multipart", "prometheus_client", "websockets")


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = f"If {_KEY_VARIABLE} is set, callers must give it as their API key."
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=natural, default=8000, help="the port, or 0 for a free one (default: %(default)s)")
    add = parser.add_argument_group("limits").add_argument
    add("--max-megabytes", metavar="N", type=positive_number, default=100, help="of a request (default: 100)")
    add("--max-seconds", metavar="S", type=positive_number, default=7200, help="of its audio (default: 7200)")
    add("--max-requests", metavar="N", type=positive, default=64, help="in progress at once (default: 64)")
    add("--max-streams", metavar="N", type=positive, default=16, help="live at once (default: 16)")
    add_pause_option(parser)
    add_decoding_options(parser)
    add_subtitle_options(parser)


def run(options: Namespace) -> int:
    if not all(map(find_spec, _LIBRARIES)):
        raise InputError("serve needs the serve extra; in a clone, run pip install '.[serve]'")
    from jaxspeech.data.endpoints import USUAL_PAUSE_SECONDS
    from jaxspeech.server.running import bound_socket, serve
    from jaxspeech.server.service import Limits, Service

    if options.sequential:
        raise InputError("--sequential is not for serve, as one long recording would hold up all the others")
    if options.task:
        raise InputError("--task is not for serve, as each route has its own")
    if (key := os.environ.get(_KEY_VARIABLE)) is not None and not key.strip():
        raise InputError(f"{_KEY_VARIABLE} is empty; unset it to serve without a key")
    limits = Limits(options.max_megabytes, options.max_seconds, options.max_requests, options.max_streams)
    style, pause = subtitle_style(options), options.end_pause or USUAL_PAUSE_SECONDS
    with bound_socket(options.host, options.port) as socket:  # A taken port fails before the model loads.
        serve(
            Service(open_recognizer(options), options.model, limits, key and key.strip(), style, pause),
            socket,
        )
    return 0
