"""Measure a model's word and character error rates on a data set."""

import json
import logging
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from jaxspeech.cli.cluster import add_cluster_options, cluster_of, is_in_cluster
from jaxspeech.cli.data_options import add_data_options, read_data
from jaxspeech.cli.decoding import add_decoding_options, language_of_rows, open_bundle, recognizer_for
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path
from jaxspeech.text.casing import Case
from jaxspeech.text.normalizer import Punctuation
from jaxspeech.text.published_rules import Rules, published_normalizer

if TYPE_CHECKING:
    from jaxspeech.data.manifest import Manifest
    from jaxspeech.inference.evaluation import Evaluation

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
    add("--punctuation", choices=get_args(Punctuation), help="keep or remove punctuation")
    add("--normalize", choices=get_args(Rules), help="instead, score as published Whisper results do")
    add_decoding_options(parser)
    add_cluster_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.report.error_file import check_error_file, write_error_file
    from jaxspeech.report.scores import summary_lines
    from jaxspeech.training import hosts

    data, errors = user_path(options.data), None if options.errors is None else user_path(options.errors)
    if options.normalize and (options.case or options.punctuation):
        raise InputError("--normalize has its own rules, so it takes no --case or --punctuation")
    if errors:
        check_error_file(errors, data)
    with cluster_of(options):
        (manifest,) = read_data([data], options, "test")
        for problem in manifest.problems if hosts.is_main() or not manifest.utterances else ():
            _log.error("%s", problem)
        if not manifest.utterances and is_in_cluster(options):  # Only an error ends the other hosts too.
            raise InputError(f"{manifest.path}: has no row that this host can read")
        if not manifest.utterances:
            return 1
        evaluation, found = _evaluate(manifest, options)
        if not hosts.is_main():
            return 0
    if options.case == "keep" and found["normalizer"]["case"] != "keep":
        _log.warning("--case keep has no effect: this kind of vocabulary is always scored without case")
    try:
        lines = [json.dumps(found, ensure_ascii=False)] if options.json else summary_lines(evaluation, found)
        print(*lines, sep="\n", flush=True)
    finally:  # The error file is written even if standard output is a closed pipe.
        if errors:
            write_error_file(errors, evaluation, found)
    return 1 if evaluation.problems else 0


def _evaluate(manifest: "Manifest", options: Namespace) -> tuple["Evaluation", dict[str, Any]]:
    """Transcribes and scores a data set, and returns the result with the dict that `--json` prints."""
    from jaxspeech.data.corpus import describe_unknown
    from jaxspeech.inference.evaluation import scoring_tokenizers
    from jaxspeech.report.scores import figures, style_notes
    from jaxspeech.text.reference_style import fit_to_references
    from jaxspeech.text.unwritable import describe_unwritable
    from jaxspeech.training import hosts
    from jaxspeech.training.speech.shared_evaluation import evaluate_on_all_hosts

    bundle = open_bundle(options)
    references = [row.text for row in manifest.utterances]
    fitted, ignored = fit_to_references(bundle.tokenizer, references, options.case, options.punctuation)
    tokenizer, spelling = scoring_tokenizers(fitted, options.case, options.punctuation)
    for warning in filter(None, [*manifest.warnings, describe_unknown(manifest.utterances, spelling)]):
        _log.warning("%s", warning)
    if tokenizer.choices and options.search in ("greedy", "beam"):
        raise InputError(f"with this model, search {options.search!r} writes phones, which cannot be scored")
    recognizer = recognizer_for(bundle, options)
    normalizer = published_normalizer(options.normalize) if options.normalize else tokenizer.scored_form
    began = time.perf_counter()
    found = evaluate_on_all_hosts(
        recognizer, manifest.utterances, normalizer, language_of_rows(bundle, options)
    )
    if sys.stderr.isatty() and found.utterances:
        heard, taken = sum(row.seconds for row in found.utterances), time.perf_counter() - began
        speed = heard / taken
        _log.info(f"{heard:.1f} s of audio in {taken:.1f} s, with any compiling: {speed:.1f}x real time")
    for problem in found.problems if hosts.is_main() else ():
        _log.error("%s", problem)
    if not found.score.utterances:
        raise InputError(f"{manifest.path}: no utterance could be scored")
    evaluation = replace(found, problems=manifest.problems + found.problems)
    if options.normalize:
        rules = {"form": "NFKC", "case": "lower", "punctuation": "remove", "published": options.normalize}
        return evaluation, figures(evaluation, tokenizer) | {"normalizer": rules}
    for warning in describe_unwritable(found.references, found.hypotheses, tokenizer):
        _log.warning("%s", warning)
    summary = figures(evaluation, tokenizer, ignored)
    if tokenizer.follows_references:
        for note in style_notes(summary):
            _log.info("%s", note)
    return evaluation, summary
