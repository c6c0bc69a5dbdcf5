"""The command-line options for reading data sets, and a function that reads data sets with them."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from jaxspeech.core.errors import InputError
from jaxspeech.data.columns import ROLES, ColumnNames
from jaxspeech.io.files import user_path

if TYPE_CHECKING:
    from jaxspeech.data.layouts.splits import Use
    from jaxspeech.data.manifest import Manifest


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a manifest, table or corpus folder; see docs/data.md")
    add_reading_options(parser)
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")


def add_reading_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = (
        "the column or JSON key that holds a field, as in text=Transcript, or its number from 1 in a table "
        f"with no header; repeat it for any of {', '.join(ROLES)}"
    )
    add("--column", metavar="FIELD=NAME", type=_column, action="append", help=text)
    text = "the folder that relative audio paths start from, and that a variable such as $data_root means"
    add("--audio-root", metavar="DIR", help=text)
    text = "run the shell commands by which a Kaldi or Lhotse data set pipes its audio"
    add("--allow-commands", action="store_true", help=text)


def read_data(
    paths: Sequence[Path],
    options: Namespace,
    use: "Use | None" = None,
    text_only: bool = False,
    durations: Literal["auto", "audio"] = "audio",
) -> list["Manifest"]:
    """Reads the data sets at `paths` as the command-line `options` say. `use` selects a split.

    `text_only` means that the audio will not be used, so the durations in the manifests are not checked.
    """
    from jaxspeech.data.layouts.listing import ReadOptions
    from jaxspeech.data.manifest import check_columns_exist, read_manifest

    root = user_path(options.audio_root) if options.audio_root else None
    reading = ReadOptions(_column_names(options.column or []), root, text_only)
    labelled, commands = not getattr(options, "unlabelled", False), options.allow_commands
    manifests = [
        read_manifest(
            path,
            "manifest" if text_only else durations,
            labelled,
            use=use,
            allow_commands=commands,
            options=reading,
        )
        for path in paths
    ]
    check_columns_exist(reading.columns, manifests)
    return manifests


def _column(text: str) -> tuple[str, str]:
    role, _, name = text.partition("=")
    if role not in ROLES or not name:
        raise ArgumentTypeError(f"{text!r} is not FIELD=NAME, where FIELD is one of {', '.join(ROLES)}")
    return role, name


def _column_names(pairs: Sequence[tuple[str, str]]) -> ColumnNames:
    names: dict[str, str] = {}
    for role, name in pairs:
        if names.setdefault(role, name) != name:
            raise InputError(f"--column names two columns for the {role}; give one")
    return ColumnNames(**names)
