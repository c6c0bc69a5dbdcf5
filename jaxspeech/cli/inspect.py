"""Check a data set: decode every clip and list every bad row."""

import json
import logging
from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import add_data_options
from jaxspeech.core.files import as_path

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--unlabelled", action="store_true", help="for pretraining: rows need no text")


def run(options: Namespace) -> int:
    from jaxspeech.data.manifest import decoded, read_manifest

    manifest = decoded(read_manifest(as_path(options.data), labelled=not options.unlabelled))
    seconds = [utterance.seconds for utterance in manifest.utterances]
    words = sum(len(utterance.text.split()) for utterance in manifest.utterances)
    for warning in manifest.warnings:
        _log.warning("%s", warning)
    if options.json:
        result = {"utterances": len(seconds), "seconds": round(sum(seconds), 3), "words": words}
        print(
            json.dumps(
                result | {"problems": manifest.problems, "warnings": manifest.warnings}, ensure_ascii=False
            )
        )
    else:
        lengths = f" ({min(seconds):.2f} to {max(seconds):.2f} s each)" if seconds else ""
        print(
            f"{len(seconds)} utterances, {sum(seconds):.1f} s{lengths}, "
            f"{words} words, {len(manifest.problems)} problems"
        )
        for problem in manifest.problems:
            print(problem)
    return int(bool(manifest.problems))
