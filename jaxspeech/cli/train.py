"""Train or fine-tune a model. Run the same command again to resume."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from jaxspeech.cli.cluster import add_cluster_options, cluster_of
from jaxspeech.core.errors import NeedsSettings

if TYPE_CHECKING:
    from jaxspeech.training.run import ValidationResult
    from jaxspeech.training.speech.run import SpeechRun

_SHOWN = 4
# A shell reports a process that a signal ended as this plus the signal's number.
_SIGNALLED = 128


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a YAML file, or the name of a config that `jaxspeech models` lists")
    text = "settings that override the config's, such as data.train=a.jsonl; docs/config.md lists them all"
    add("overrides", metavar="key=value", nargs="*", default=[], help=text)
    add_cluster_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.training.speech.config import read_config

    written = read_config(options.config, options.overrides)
    written.config()  # A mistyped key should fail before the slow imports, and before hosts are awaited.

    from jaxspeech.api.training import train_as_written
    from jaxspeech.training import hosts

    with cluster_of(options):
        try:
            ready, outcome = train_as_written(written)
        except NeedsSettings as error:
            raise error.with_remedy(f"run `{shlex.join([*options.as_typed, *error.overrides])}`") from None
    if outcome.signal:
        return _SIGNALLED + outcome.signal
    if hosts.is_main():
        _summarize(ready, outcome.validation)
    return 0


def _summarize(prepared: "SpeechRun", validation: "ValidationResult | None") -> None:
    from jaxspeech.training.speech.config import SYNTHETIC_DIGITS

    data = prepared.config.data
    synthetic = data.train == SYNTHETIC_DIGITS
    if validation:
        kind = "synthetic " if synthetic and data.valid is None else ""
        print(f"Held-out {kind}speech: {validation.summary}")
        for reference, hypothesis in validation.examples.rows[:_SHOWN] if validation.examples else ():
            print(f"  said:  {reference}\n  heard: {hypothesis}")
    model = shlex.quote(str(prepared.folder.model))
    if prepared.config.pretrains:
        print(f"The encoder is in {model}. Fine-tune it next:")
        print(f"  jaxspeech train wav2vec2_finetune init={model} data.train=LABELLED.jsonl")
        return
    first = (prepared.dataset.valid or prepared.dataset.train)[0].clip
    clip = "YOUR.wav" if first.command else first.path
    what = "adapter" if prepared.adapter else "model"
    print(f"The {what} is in {model}. Try next:")
    print(f"  jaxspeech transcribe {shlex.quote(str(clip))} --model {model}")
    if synthetic:
        print("It knows only synthetic digits. For real speech:")
        print("  jaxspeech transcribe YOUR.wav")
        print("  jaxspeech train wav2vec2_finetune data.train=YOUR.jsonl")
    else:
        print(f"  jaxspeech evaluate TEST.jsonl --model {model}")
