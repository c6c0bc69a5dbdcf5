"""Measure a model's word and character error rates on a data set."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from jaxspeech.cli.options import add_data_options, add_model_options
from jaxspeech.core.errors import InputError

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_options(parser)
    add_model_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.core.policy import Precision
    from jaxspeech.data.corpus import describe_unknown
    from jaxspeech.data.manifest import read_manifest
    from jaxspeech.evaluation import evaluate
    from jaxspeech.recognizer import Recognizer
    from jaxspeech.zoo import open_model

    manifest, precision = read_manifest(Path(options.data)), Precision.parse(options.precision)
    for problem in manifest.problems:
        _log.error("%s", problem)
    if not manifest.utterances:
        return 1
    bundle = open_model(options.model)
    for warning in filter(
        None, [*manifest.warnings, describe_unknown(manifest.utterances, bundle.tokenizer)]
    ):
        _log.warning("%s", warning)
    evaluation = evaluate(Recognizer(bundle, precision), manifest.utterances, bundle.tokenizer.normalizer)
    for problem in evaluation.problems:
        _log.error("%s", problem)
    score, problems = evaluation.score, manifest.problems + evaluation.problems
    if not score.utterances:
        raise InputError(f"{manifest.path}: no utterance could be scored")
    if options.json:
        result = {"wer": score.wer, "cer": score.cer, "utterances": score.utterances, "words": score.words}
        print(json.dumps(result | {"problems": problems}, ensure_ascii=False))
    else:
        unscored = f"; {len(problems)} bad rows were not scored" if problems else ""
        print(
            f"WER {score.wer:.2f}%, CER {score.cer:.2f}% "
            f"on {score.utterances} utterances, {score.words} words{unscored}"
        )
    return int(bool(problems))
