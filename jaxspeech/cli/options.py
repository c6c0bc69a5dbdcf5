"""Options that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError

from jaxspeech.weights.names import DEFAULT_MODEL


def add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a zoo name, Hub id or folder (default: %(default)s)"
    )
    parser.add_argument(
        "--precision", default="auto", help="auto, f32, bf16, f16 or a jmp policy (default: auto)"
    )


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a JSONL manifest")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)
