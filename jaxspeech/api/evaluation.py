"""`jaxspeech.evaluate`, which scores a model on a data set."""

import logging
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.data.columns import ColumnNames
from jaxspeech.data.corpus import describe_unknown
from jaxspeech.data.layouts.listing import ReadOptions
from jaxspeech.data.manifest import Manifest, check_columns_exist, read_manifest
from jaxspeech.data.utterance import in_memory, place_of
from jaxspeech.inference.evaluation import Evaluation, scoring_tokenizers
from jaxspeech.inference.recognizer import Recognizer, load, vocabulary_of
from jaxspeech.io.files import user_path
from jaxspeech.io.messages import messages_shown
from jaxspeech.io.settings import parse_settings
from jaxspeech.report.error_file import check_error_file, write_error_file
from jaxspeech.report.error_rates import ErrorRates
from jaxspeech.report.scores import figures, style_notes
from jaxspeech.text.casing import Case
from jaxspeech.text.normalizer import Punctuation
from jaxspeech.text.published_rules import Rules, published_normalizer
from jaxspeech.text.reference_style import fit_to_references
from jaxspeech.text.unwritable import describe_unwritable
from jaxspeech.training import hosts
from jaxspeech.training.speech.shared_evaluation import evaluate_on_all_hosts

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextRules:
    """How both texts are normalised before they are compared. None leaves the choice to the model."""

    case: Case | None = None
    punctuation: Punctuation | None = None
    normalize: Rules | None = None

    def __post_init__(self) -> None:
        if self.normalize and (self.case or self.punctuation):
            raise InputError("--normalize has its own rules, so it takes no --case or --punctuation")


def evaluate(
    model: Recognizer | str | os.PathLike[str],
    data: Any,
    *,
    case: Case | None = None,
    punctuation: Punctuation | None = None,
    normalize: Rules | None = None,
    errors: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    audio_root: str | os.PathLike[str] | None = None,
    allow_commands: bool = False,
) -> ErrorRates:
    """Scores a recogniser, or the model that `load` finds by that name, on a path or on rows in memory.

    The keywords are the options of `jaxspeech evaluate`. A bad row is logged and listed in the result's
    `problems`, and the others are still scored.
    """
    if not isinstance(model, Recognizer | str | os.PathLike):
        raise InputError(f"evaluate takes a recogniser, a run or a model's name, not {type(model).__name__}")
    if data is None:
        raise InputError("evaluate needs data: a path, a list of rows or a datasets object")
    rules = parse_settings(TextRules, {"case": case, "punctuation": punctuation, "normalize": normalize})
    is_path, error_file = isinstance(data, str | os.PathLike), _path(errors)
    path = user_path(os.fspath(data)) if is_path else in_memory("data")
    options = ReadOptions(parse_settings(ColumnNames, columns or {}, "columns."), _path(audio_root))
    if error_file:
        check_error_file(error_file, path)
    with messages_shown():
        rows = None if is_path else data
        manifest = read_manifest(path, use="test", allow_commands=allow_commands, options=options, rows=rows)
        check_columns_exist(options.columns, [manifest])
        if not manifest.utterances:
            raise InputError(f"{manifest.problems[0]}; no row can be scored")
        evaluation, found = score_manifest(
            lambda: model if isinstance(model, Recognizer) else load(model), manifest, rules
        )
    if error_file and hosts.is_main():
        write_error_file(error_file, evaluation, found)
    return ErrorRates(evaluation, found)


def score_manifest(
    open_recognizer: Callable[[], Recognizer], manifest: Manifest, rules: TextRules
) -> tuple[Evaluation, dict[str, Any]]:
    """Transcribes and scores a data set, and returns the result with the dict that `--json` prints."""
    _log_errors(manifest.problems)
    recognizer, references = open_recognizer(), [row.text for row in manifest.utterances]
    fitted, ignored = fit_to_references(vocabulary_of(recognizer), references, rules.case, rules.punctuation)
    tokenizer, spelling = scoring_tokenizers(fitted, rules.case, rules.punctuation)
    for warning in filter(None, [*manifest.warnings, describe_unknown(manifest.utterances, spelling)]):
        _log.warning("%s", warning)
    normalizer = published_normalizer(rules.normalize) if rules.normalize else tokenizer.scored_form
    began = time.perf_counter()
    found = evaluate_on_all_hosts(recognizer, manifest.utterances, normalizer)
    if sys.stderr.isatty() and found.utterances:
        heard, taken = sum(row.seconds for row in found.utterances), time.perf_counter() - began
        speed = heard / taken
        _log.info(f"{heard:.1f} s of audio in {taken:.1f} s, with any compiling: {speed:.1f}x real time")
    _log_errors(found.problems)
    if not found.score.utterances:
        raise InputError(f"{place_of(manifest.path)}: no utterance could be scored")
    evaluation = replace(found, problems=manifest.problems + found.problems)
    if rules.normalize:
        used = {"form": "NFKC", "case": "lower", "punctuation": "remove", "published": rules.normalize}
        return evaluation, figures(evaluation, tokenizer) | {"normalizer": used}
    for warning in describe_unwritable(found.references, found.hypotheses, tokenizer):
        _log.warning("%s", warning)
    summary = figures(evaluation, tokenizer, ignored)
    for note in style_notes(summary) if tokenizer.follows_references else ():
        _log.info("%s", note)
    if rules.case == "keep" and summary["normalizer"]["case"] != "keep":
        _log.warning("--case keep has no effect: this kind of vocabulary is always scored without case")
    return evaluation, summary


def _log_errors(problems: list[str]) -> None:
    for problem in problems if hosts.is_main() else ():
        _log.error("%s", problem)


def _path(given: str | os.PathLike[str] | None) -> Path | None:
    return None if given is None else user_path(os.fspath(given))
