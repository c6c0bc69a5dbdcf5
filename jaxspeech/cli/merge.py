"""Merge a LoRA adapter into its base model, and save the result as an ordinary model."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import add_base_option
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import new_folder


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("adapter", metavar="ADAPTER", help="an adapter file, a folder or run holding one, or a peft folder")
    add("--output", "-o", metavar="FOLDER", required=True, help="a new folder for the merged model")
    add_base_option(parser)


def run(options: Namespace) -> int:
    from jaxspeech.models.zoo import open_unmerged

    output, bundle = new_folder(options.output), open_unmerged(options.adapter, options.base)
    if bundle.adapter is None:
        raise InputError(f"{options.adapter}: is a whole model, with no adapter to merge")
    bundle.merged().save(output)
    print(f"{bundle.adapter.base} with the adapter merged in is in {output}")
    return 0
