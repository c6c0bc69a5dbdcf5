"""Transcribe a large data set into a manifest, on every device and host. Run the same command to resume."""

import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxspeech.cli.cluster import add_cluster_options, cluster_of
from jaxspeech.cli.data_options import add_reading_options, read_data
from jaxspeech.cli.decoding import (
    add_decoding_options,
    hotwords_of,
    open_recognizer,
    search_keywords,
    window_keywords,
)
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path
from jaxspeech.io.remote import is_remote

if TYPE_CHECKING:
    from jaxspeech.data.manifest import Manifest
    from jaxspeech.inference.recognizer import Recognizer

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder of audio, or a manifest, table or corpus; text is ignored")
    add("--output", "-o", metavar="DIR", required=True, help="the folder in which to write manifest.jsonl")
    parser.set_defaults(unlabelled=True)
    add_reading_options(parser)
    add_decoding_options(parser)
    add_cluster_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.data.corpus import fingerprint
    from jaxspeech.inference.evaluation import transcribed
    from jaxspeech.inference.labelling import LabelFolder
    from jaxspeech.training import hosts

    with cluster_of(options):
        data, recognizer = _read(options), open_recognizer(options)
        folder = LabelFolder(user_path(options.output), data.utterances, _settings(recognizer, options))
        folder.check()
        parts = folder.unfinished()
        hosts.wait_for_all()
        waiting = fingerprint([row for part in parts for row in part.rows])
        hosts.require_same(folder.record | {"the rows that they find unlabelled": waiting})
        if hosts.is_main():
            folder.make()
        hosts.wait_for_all()
        folder.check_visible()
        own, failures = hosts.own_share(parts), []
        rows = [row for part in own for row in part.rows]
        results = transcribed(recognizer, rows)
        for count, part in enumerate(own, 1):
            failures += folder.write(part, results)
            _log.info("%s is done: %d of this host's %d", part.name, count, len(own))
        hosts.wait_for_all()
        failures = [failure for share in hosts.exchange(failures) for failure in share]
        if not hosts.is_main():
            return 0
    print(f"{folder.manifest}: {folder.finish(data.problems, failures)} utterances")
    if failed := len(data.problems) + len(failures):
        _log.error("%d rows could not be labelled; %s lists them", failed, folder.failures)
    return 1 if failed else 0


def _read(options: Namespace) -> "Manifest":
    from jaxspeech.training import hosts

    (data,) = read_data([user_path(options.data)], options, durations="auto")
    for warning in data.warnings:
        _log.warning("%s", warning)
    for problem in data.problems if hosts.is_main() or not data.utterances else ():
        _log.error("%s", problem)
    if not data.utterances:
        raise InputError(f"{data.path}: has no audio to label")
    return data


def _settings(recognizer: "Recognizer", options: Namespace) -> dict[str, Any]:
    """Returns what decides the labels. The precision is left out, so that the hardware may change."""
    from jaxspeech.io.weights.adapter import fingerprint

    data, output = user_path(options.data), user_path(options.output)
    if not is_remote(data):  # The data and its labels may be moved together.
        data = (
            data.resolve() if is_remote(output) else Path(os.path.relpath(data.resolve(), output.resolve()))
        )
    chosen = {name: getattr(options, name) for name in ("audio_root", "search", "beam", "find_speech")}
    chosen |= {"hotwords": hotwords_of(options)}
    sources = {"data": str(data), "weights": fingerprint(recognizer.parameters)}
    return sources | chosen | search_keywords(options) | window_keywords(options)
