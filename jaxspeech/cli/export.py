"""Write a wav2vec2 LoRA adapter in the format of the peft library."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import add_base_option, new_folder
from jaxspeech.core.errors import InputError
from jaxspeech.core.files import replace_folder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an adapter's file, or a folder or run that holds it")
    parser.add_argument("--format", choices=("peft",), required=True)
    parser.add_argument("--output", "-o", metavar="FOLDER", required=True, help="a new folder")
    add_base_option(parser)


def run(options: Namespace) -> int:
    from jaxspeech.models.peft import export_adapter
    from jaxspeech.zoo import open_unmerged

    output, bundle = new_folder(options.output), open_unmerged(options.model, options.base)
    if (adapter := bundle.adapter) is None:
        raise InputError(f"{options.model}: is a whole model; peft takes only an adapter")
    replace_folder(
        output,
        lambda folder: export_adapter(folder, bundle.family, adapter, bundle.parameters, bundle.tokenizer),
    )
    print(f"The adapter for {adapter.base}, with {len(bundle.tokenizer)} tokens, is in {output}")
    return 0
