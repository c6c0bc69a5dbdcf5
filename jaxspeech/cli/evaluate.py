"""Measure a model's word and character error rates on a data set."""

import json
import logging
from argparse import ArgumentParser, Namespace
from typing import get_args

from jaxspeech.cli.cluster import add_cluster_options, cluster_of, is_in_cluster
from jaxspeech.cli.data_options import add_data_options, read_data
from jaxspeech.cli.decoding import add_decoding_options, open_recognizer
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path
from jaxspeech.text.casing import Case
from jaxspeech.text.normalizer import Punctuation
from jaxspeech.text.published_rules import Rules

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_options(parser)
    text = "write each utterance's aligned errors to this file, as text or, if it ends in .jsonl, JSON Lines"
    parser.add_argument("--errors", metavar="FILE", help=text)
    about = (
        "Applied to references and hypotheses before scoring. The defaults are the model's own rules. "
        "Parakeet or Whisper is scored on case and punctuation only if it and most references have them."
    )
    add = parser.add_argument_group("text normalisation", about).add_argument
    add("--case", choices=get_args(Case), help="keep or convert the case of letters")
    add(
        "--punctuation",
        choices=get_args(Punctuation),
        help="keep or remove punctuation, or keep only the marks in words",
    )
    add("--normalize", choices=get_args(Rules), help="instead, score as published Whisper results do")
    add_decoding_options(parser)
    add_cluster_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.api.evaluation import TextRules, score_manifest
    from jaxspeech.report.error_file import check_error_file, write_error_file
    from jaxspeech.report.scores import summary_lines
    from jaxspeech.training import hosts

    data, errors = user_path(options.data), None if options.errors is None else user_path(options.errors)
    rules = TextRules(options.case, options.punctuation, options.normalize)
    if errors:
        check_error_file(errors, data)
    with cluster_of(options):
        (manifest,) = read_data([data], options, "test")
        if not manifest.utterances:
            for problem in manifest.problems:
                _log.error("%s", problem)
            if is_in_cluster(options):  # Only an error ends the other hosts too.
                raise InputError(f"{manifest.path}: has no row that this host can read")
            return 1
        evaluation, found = score_manifest(lambda: open_recognizer(options), manifest, rules)
        if not hosts.is_main():
            return 0
    try:
        lines = [json.dumps(found, ensure_ascii=False)] if options.json else summary_lines(evaluation, found)
        print(*lines, sep="\n", flush=True)
    finally:  # The error file is written even if standard output is a closed pipe.
        if errors:
            write_error_file(errors, evaluation, found)
    return 1 if evaluation.problems else 0
