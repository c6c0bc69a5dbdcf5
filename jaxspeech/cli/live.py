"""`transcribe --live -`: speech from standard input, transcribed while it arrives."""

import json
import logging
import shutil
import signal
import sys
import threading
import wave
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jaxspeech.cli.decoding import open_recognizer
from jaxspeech.cli.options import add_pause_option, positive
from jaxspeech.core.errors import InputError

if TYPE_CHECKING:
    from jaxspeech.inference.live import Result

_log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 16
_CONVERT = "pipe it through `ffmpeg -i - -f wav -acodec pcm_s16le -`"


def add_live_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("live speech")
    add = group.add_argument
    add("--live", action="store_true", help="transcribe - while it arrives, an utterance to a line")
    add("--sample-rate", metavar="HZ", type=positive, help="the rate of raw 16-bit mono PCM; WAV needs none")
    add_pause_option(group)


def refuse_live_options(options: Namespace) -> None:
    if given := [name for name in ("sample_rate", "end_pause") if getattr(options, name) is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} needs --live")


def run_live(options: Namespace, escaped: Callable[[str], str]) -> int:
    from jaxspeech.data.endpoints import USUAL_PAUSE_SECONDS
    from jaxspeech.inference.live import Listener, live_results, warm_up

    _check(options)
    source: Any = sys.stdin.buffer
    listener = Listener(*_sound_format(source, options.sample_rate), options.end_pause or USUAL_PAUSE_SECONDS)
    warm_up(recognizer := open_recognizer(options))
    _log.info("listening")
    for result in live_results(recognizer, listener, _chunks(source)):
        _show(result, options.format, escaped)
    return 0


def _check(options: Namespace) -> None:
    if options.audio != ["-"] or sys.stdin is None or sys.stdin.isatty():
        raise InputError(
            "--live reads standard input, as in `arecord -f S16_LE -r 16000 | jaxspeech transcribe --live -`"
        )
    if options.format not in ("text", "jsonl"):
        raise InputError("--live writes --format text or jsonl")
    if given := [
        name for name in ("output_dir", "channel", "track", "n_best") if getattr(options, name) is not None
    ]:
        raise InputError(f"--{given[0].replace('_', '-')} is not for --live")


def _sound_format(source: Any, sample_rate: int | None) -> tuple[int, int]:
    """Returns the sample rate and the number of channels, and leaves `source` at its first sample."""
    if not source.peek(4).startswith(b"RIFF"):
        if sample_rate is None:
            raise InputError(f"standard input is not WAV; give --sample-rate if it is raw PCM, or {_CONVERT}")
        return sample_rate, 1
    try:
        header = wave.open(source).getparams()  # noqa: SIM115 (the samples are read from `source` itself)
    except (wave.Error, EOFError) as error:
        raise InputError(f"standard input is not plain PCM WAV; {_CONVERT}") from error
    if header.sampwidth != 2:
        raise InputError(f"standard input has {8 * header.sampwidth}-bit samples; {_CONVERT}")
    if sample_rate not in (None, header.framerate):
        raise InputError(f"--sample-rate is {sample_rate}, but the WAV header says {header.framerate}")
    return header.framerate, header.nchannels


def _chunks(source: Any) -> Iterator[bytes]:
    """Yields what has arrived, without waiting for more. Ctrl-C ends the audio, and not the command."""
    interrupted = threading.Event()
    with suppress(KeyboardInterrupt):
        while not interrupted.is_set() and (chunk := source.read1(_CHUNK_BYTES)):
            # While the chunk is being decoded, an exception would lose the open utterance.
            usual = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
            try:
                yield chunk
            finally:
                signal.signal(signal.SIGINT, usual)


def _show(result: "Result", kind: str, escaped: Callable[[str], str]) -> None:
    if kind == "jsonl":
        print(escaped(json.dumps(result.as_json(), ensure_ascii=False)), flush=True)
        return
    if sys.stderr.isatty():  # A partial text is drawn over the one before, so it must fit on one line.
        shown = (
            escaped(result.text)[-(shutil.get_terminal_size().columns // 2) :]
            if result.type == "partial"
            else ""
        )
        print(f"\r\x1b[K{shown}", end="", file=sys.stderr, flush=True)
    if result.failure:
        _log.warning("%.1f to %.1f s failed: %s", result.start, result.end, result.failure)
    if result.type == "final" and result.text:
        print(escaped(result.text), flush=True)
