"""Train or fine-tune a model; the same command again resumes."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxspeech.evaluation import Evaluation
    from jaxspeech.train.prepare import Run

_SHOWN = 4


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a YAML file, or a name that `jaxspeech models` lists"
    )
    parser.add_argument(
        "overrides", metavar="key=value", nargs="*", default=[], help="such as data.train=train.jsonl"
    )


def run(options: Namespace) -> int:
    from jaxspeech.train.config_file import read_config

    written = read_config(options.config, options.overrides)
    config = written.config()

    from jaxspeech.train.loop import train
    from jaxspeech.train.prepare import prepare

    with written.locating():
        prepared = prepare(config)
    _summarize(prepared, train(prepared))
    return 0


def _summarize(prepared: "Run", evaluation: "Evaluation | None") -> None:
    from jaxspeech.evaluation import describe_score
    from jaxspeech.train.config import SYNTHETIC_DIGITS

    data = prepared.config.data
    synthetic = data.train == SYNTHETIC_DIGITS
    if evaluation:
        kind = "synthetic " if synthetic and data.valid is None else ""
        unscored = len(evaluation.problems) + prepared.dataset.bad_valid_rows
        print(f"Held-out {kind}speech: {describe_score(evaluation.score, unscored)}")
        for reference, hypothesis in zip(evaluation.references[:_SHOWN], evaluation.hypotheses, strict=False):
            print(f"  said:  {reference}\n  heard: {hypothesis}")
    model = shlex.quote(str(prepared.folder.model))
    clip = (prepared.dataset.valid or prepared.dataset.train)[0].audio
    print(
        f"The model is in {model}. Try next:\n  jaxspeech transcribe {shlex.quote(str(clip))} --model {model}"
    )
    if synthetic:
        print("It knows only synthetic digits. For real speech:")
        print("  jaxspeech transcribe YOUR.wav")
        print("  jaxspeech train wav2vec2_finetune data.train=YOUR.jsonl")
    else:
        print(f"  jaxspeech evaluate TEST.jsonl --model {model}")
