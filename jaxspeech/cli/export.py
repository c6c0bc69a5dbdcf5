"""Write a model or an adapter in the format of another toolkit or runtime."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

from jaxspeech.cli.options import MODEL_FORMS, add_base_option, new_folder
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import write_new_folder

_FORMATS = ("onnx", "jax", "transformers", "funasr", "peft")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_FORMS)
    takes = "transformers takes wav2vec2, transducers and Whisper; funasr Paraformer; peft adapters"
    add("--format", choices=_FORMATS, required=True, help=f"the format to write ({takes})")
    add("--output", "-o", metavar="FOLDER", required=True, help="a new folder for the export")
    add("--int8", action="store_true", help="with --format onnx, quantise the matrix products to int8")
    add_base_option(parser)


def run(options: Namespace) -> int:
    from jaxspeech.export import jax_program, onnx, toolkits
    from jaxspeech.models.zoo import open_unmerged

    if options.int8 and options.format != "onnx":
        raise InputError(f"--int8 is for --format onnx, not {options.format}")
    output, bundle = new_folder(options.output), open_unmerged(options.model, options.base)
    writers: dict[str, Callable[..., None]] = {
        "onnx": partial(onnx.write, int8=options.int8),
        "jax": jax_program.write,
        "transformers": toolkits.write_transformers,
        "funasr": toolkits.write_funasr,
        "peft": toolkits.write_peft,
    }
    try:
        write_new_folder(output, partial(writers[options.format], bundle))
    except InputError as error:
        raise type(error)(f"{options.model}: {error}") from error
    what = f"adapter for {bundle.adapter.base}" if bundle.adapter and options.format == "peft" else "model"
    print(f"The {what}, with {len(bundle.tokenizer)} tokens, is in {output}")
    return 0
