"""Convert data sets to one checked manifest, or to train, valid and test manifests split by speaker."""

import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jaxspeech.cli.data_options import add_reading_options, read_data
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import exists, new_folder, user_path

if TYPE_CHECKING:
    from jaxspeech.data.utterance import Utterance

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", nargs="+", help="manifests, tables or corpus folders; see docs/data.md")
    add("--output", "-o", metavar="PATH", required=True, help="a new .jsonl file, or a new folder")
    for name in ("valid", "test"):
        text = f"hold out this share of the utterances, such as 0.1, as {name}.jsonl"
        add(f"--{name}", metavar="SHARE", type=_share, help=text)
    add("--unlabelled", action="store_true", help="accept rows without text, for pretraining")
    add_reading_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.data.splitting import split_by_speaker, why_not_by_speaker
    from jaxspeech.data.writing import ManifestWriter

    shares = {name: share for name in ("valid", "test") if (share := getattr(options, name))}
    train, audio = _outputs(options.output, shares)
    utterances, bad = _read(options)
    parts = split_by_speaker(utterances, shares)
    if shares and (reason := why_not_by_speaker(utterances)):
        _log.warning("%s, so those are split by utterance, and one voice may be in several parts", reason)
    writer = ManifestWriter(train.parent, audio, labelled=not options.unlabelled)
    paths = {name: train if name == "train" else train.with_name(f"{name}.jsonl") for name in parts}
    if renamed := writer.write({paths[name]: rows for name, rows in parts.items()}):
        _log.warning("%d ids were already taken, so they gained a number, as in ID-2", renamed)
    for name, rows in parts.items():
        print(f"{paths[name]}: {_amount(rows)}")
    if bad:
        _log.error("%d of %d rows are bad, and were left out", bad, bad + len(utterances))
    return 1 if bad else 0


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text)) < 1:
            return share
    raise ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.1")


def _outputs(output: str, shares: dict[str, float]) -> tuple[Path, Path]:
    """Returns the training manifest's path, and the folder in which to save extracted audio.

    Audio is extracted if it has no file of its own: it comes from a shell command, Parquet or a tar archive.
    """
    if sum(shares.values()) >= 1:
        raise InputError("--valid and --test leave nothing to train on; lower them")
    path = user_path(output)
    if path.suffix.lower() in (".json", ".gz", ".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: --output must end in .jsonl, or name a folder")
    if path.suffix.lower() != ".jsonl":
        return new_folder(output) / "train.jsonl", path / "audio"
    if shares:
        raise InputError(f"{path}: --{next(iter(shares))} makes several manifests; give --output a folder")
    audio = path.with_name(f"{path.stem}-audio")
    if taken := next(filter(exists, (path, audio)), None):
        raise InputError(f"{taken}: already exists; give --output a new name")
    return path, audio


def _read(options: Namespace) -> tuple[list["Utterance"], int]:
    """Returns the usable rows of all the data sets and the number of bad rows. Each bad row is logged."""
    from jaxspeech.data.manifest import decoded

    manifests = read_data(list(map(user_path, options.data)), options)
    utterances, bad = [], 0
    for manifest in map(decoded, manifests):
        for warning in manifest.warnings:
            _log.warning("%s", warning)
        for problem in manifest.problems:
            _log.error("%s", problem)
        utterances += manifest.utterances
        bad += len(manifest.problems)
    if not utterances:
        raise InputError(f"{', '.join(options.data)}: no usable row is left, so nothing was written")
    return utterances, bad


def _amount(rows: list["Utterance"]) -> str:
    speakers = len({row.speaker for row in rows} - {None})
    minutes = sum(row.seconds for row in rows) / 60
    amount = f"{len(rows)} utterances, {minutes:.1f} minutes"
    return f"{amount}, {speakers} speakers" if speakers else amount
