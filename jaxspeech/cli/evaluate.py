"""Measure a model's word and character error rates on a data set."""

import json
import logging
from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import (
    add_data_options,
    add_model_options,
    add_search_options,
    read_hotwords,
    search_keywords,
)
from jaxspeech.core.errors import InputError
from jaxspeech.core.files import as_path

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_options(parser)
    add_model_options(parser)
    add_search_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.core.policy import Precision
    from jaxspeech.data.corpus import describe_unknown
    from jaxspeech.data.manifest import read_manifest
    from jaxspeech.evaluation import describe_score, evaluate
    from jaxspeech.recognizer import Recognizer
    from jaxspeech.searching import choose_search
    from jaxspeech.searching.words import WordOptions
    from jaxspeech.zoo import open_model

    manifest, precision = read_manifest(as_path(options.data)), Precision.parse(options.precision)
    for problem in manifest.problems:
        _log.error("%s", problem)
    if not manifest.utterances:
        return 1
    bundle = open_model(options.model, options.base)
    for warning in filter(
        None, [*manifest.warnings, describe_unknown(manifest.utterances, bundle.tokenizer)]
    ):
        _log.warning("%s", warning)
    if bundle.tokenizer.choices and options.search in ("greedy", "beam"):
        raise InputError(f"with this model, search {options.search!r} writes phones, which cannot be scored")
    hotwords, words = read_hotwords(options.hotwords), WordOptions(**search_keywords(options))
    search = choose_search(bundle, options.search, options.beam, hotwords, words)
    evaluation = evaluate(
        Recognizer(bundle, precision, search=search), manifest.utterances, bundle.tokenizer.scored_form
    )
    for problem in evaluation.problems:
        _log.error("%s", problem)
    score, problems = evaluation.score, manifest.problems + evaluation.problems
    if not score.utterances:
        raise InputError(f"{manifest.path}: no utterance could be scored")
    if options.json:
        result = {"wer": score.wer, "cer": score.cer, "utterances": score.utterances, "words": score.words}
        print(json.dumps(result | {"problems": problems}, ensure_ascii=False))
    else:
        print(describe_score(score, len(problems)))
    return int(bool(problems))
