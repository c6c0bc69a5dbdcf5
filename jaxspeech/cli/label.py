"""Transcribe a large data set into a manifest, on every device and host. Run the same command to resume."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxspeech.cli.cluster import add_cluster_options, cluster_of
from jaxspeech.cli.data_options import add_reading_options, read_data
from jaxspeech.cli.decoding import (
    add_decoding_options,
    language_of_rows,
    open_bundle,
    recognizer_for,
    search_keywords,
    window_keywords,
)
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path
from jaxspeech.text.hotwords import read_hotwords

if TYPE_CHECKING:
    from jaxspeech.inference.labelling import LabelFolder, Part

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
    from jaxspeech.inference.labelling import LabelFolder
    from jaxspeech.training import hosts

    with cluster_of(options):
        (data,) = read_data([user_path(options.data)], options, durations="auto")
        for warning in data.warnings:
            _log.warning("%s", warning)
        for problem in data.problems if hosts.is_main() else ():
            _log.error("%s", problem)
        if not data.utterances:
            raise InputError(f"{data.path}: has no audio to label")
        folder = LabelFolder(user_path(options.output), data.utterances, _settings(options))
        folder.check()
        waiting = folder.unfinished()
        hosts.wait_for_all()
        hosts.require_same(folder.record | {"the parts that they see in --output": len(waiting)})
        _label(folder, hosts.own_share(waiting), options)
        hosts.wait_for_all()
        if not hosts.is_main():
            return 0
    labelled, failed = folder.finish(data.problems)
    print(f"{folder.manifest}: {labelled} utterances")
    if failed:
        _log.error("%d rows could not be labelled; %s lists them", failed, folder.failures)
    return 1 if failed else 0


def _label(folder: "LabelFolder", parts: "list[Part]", options: Namespace) -> None:
    from jaxspeech.inference.evaluation import transcribed
    from jaxspeech.training import hosts

    results: Iterator[Any] = iter(())
    if parts:
        bundle, rows = open_bundle(options), [row for part in parts for row in part.rows]
        results = transcribed(recognizer_for(bundle, options), rows, language_of_rows(bundle, options))
    if hosts.is_main():  # This comes after loading, so that a mistyped model leaves no folder behind.
        folder.make()
    hosts.wait_for_all()
    folder.check_visible()
    for count, part in enumerate(parts, 1):
        folder.write(part, results)
        _log.info("%s is written: %d of this host's %d", part.name, count, len(parts))


def _settings(options: Namespace) -> dict[str, Any]:
    """Returns the options that decide the labels. The precision is not one, so the hardware may change."""
    chosen = {name: getattr(options, name) for name in ("model", "base", "search", "beam", "find_speech")}
    hotwords = {"hotwords": list(read_hotwords(options.hotwords) or ())}
    return chosen | hotwords | search_keywords(options) | window_keywords(options)
