"""Write a model or an adapter in the format of another toolkit or runtime."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.options import MODEL_FORMS, add_base_option
from jaxspeech.export import FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_FORMS)
    takes = "transformers takes wav2vec2, transducers and Whisper; funasr Paraformer; peft adapters"
    add("--format", choices=FORMATS, required=True, help=f"the format to write ({takes})")
    add("--output", "-o", metavar="FOLDER", required=True, help="a new folder for the export")
    add("--int8", action="store_true", help="with --format onnx, quantise the matrix products to int8")
    add("--language", help="for MMS, the language to export, such as fra (default: the model's own)")
    add_base_option(parser)


def run(options: Namespace) -> int:
    from jaxspeech.api.exporting import exported

    chosen = options.int8, options.base, options.language
    output, bundle = exported(options.model, options.format, options.output, *chosen)
    what = f"adapter for {bundle.adapter.base}" if bundle.adapter and options.format == "peft" else "model"
    print(f"The {what}, with {len(bundle.tokenizer)} tokens, is in {output}")
    return 0
