"""Writes the file of `evaluate --errors`: references aligned with hypotheses, as text or JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from rich.cells import cell_len

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.data.utterance import Utterance
from jaxspeech.inference.evaluation import Evaluation
from jaxspeech.io.files import exists, make_folder, write_atomic
from jaxspeech.io.remote import is_remote, remote_errors
from jaxspeech.report.scores import columns, summary_lines
from jaxspeech.text.quoting import visible
from jaxspeech.text.scoring import Pair, aligned_words, count_edits

_TITLE = "Aligned errors"
_OUR_START = re.compile(rf'{_TITLE}\n|\{{"substitutions": \d+, "deletions": |\Z'.encode())
_MARKS = {"equal": "", "replace": "S", "delete": "D", "insert": "I"}
_ABSENT = "***"
_LINE_CELLS = 100


def check_error_file(path: Path, data: Path) -> None:
    """Raises if the `evaluate --errors` output cannot safely be written to `path`.

    An existing file may be replaced only if it is empty or an earlier such output, and never if it belongs to
    `data`, the data set being evaluated.
    """
    try:
        if exists(path) and not _is_replaceable(path, data):
            raise InputError(f"{path}: exists and is not an earlier file of errors; give --errors a new name")
        if not is_remote(path):
            make_folder(folder := path.resolve().parent)
            TemporaryFile(dir=folder).close()
        elif not exists(path):
            write_atomic(path, "")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {first_line(error)}") from error


def write_error_file(path: Path, evaluation: Evaluation, found: dict[str, Any]) -> None:
    """Writes the word alignments of references and hypotheses to `path`.

    A `.jsonl` path gets one JSON record for each utterance. Any other path gets text: the error rates and
    commonest confusions in `found` (the dict that `evaluate --json` prints), then each utterance with errors.
    """
    as_json = path.suffix.lower() == ".jsonl"
    records = (json.dumps(row_record(*row), ensure_ascii=False) for row in evaluation.rows())
    lines = records if as_json else _text_lines(evaluation, found)
    content = (f"{line}\n".encode(errors="backslashreplace") for line in lines)
    write_atomic(path if is_remote(path) else path.resolve(), *content)


def _is_replaceable(path: Path, data: Path) -> bool:
    if not is_remote(path) and (not path.is_file() or _is_part_of(path, data)):
        return False
    with remote_errors(path), path.open("rb") as file:
        return bool(_OUR_START.match(file.read(64)))


def _is_part_of(path: Path, data: Path) -> bool:
    """Whether `path` is the manifest `data` itself, or an empty file inside the folder `data`.

    An empty file would otherwise pass for an earlier `evaluate --errors` output, and be overwritten.
    """
    if is_remote(data) or not data.exists():
        return False
    return path.samefile(data) or (not path.stat().st_size and data.resolve() in path.resolve().parents)


def row_record(utterance: Utterance, reference: str, hypothesis: str) -> dict[str, Any]:
    pairs = aligned_words(reference, hypothesis)
    return {
        **count_edits(pairs)._asdict(),
        "words": sum(pair.said is not None for pair in pairs),
        "id": utterance.id,
        "speaker": utterance.speaker,
        "where": utterance.where,
        "reference": reference,
        "hypothesis": hypothesis,
        "alignment": pairs,
    }


def _text_lines(evaluation: Evaluation, found: dict[str, Any]) -> Iterator[str]:
    yield from (_TITLE, "", *summary_lines(evaluation, found))
    if found["confusions"]:
        rows = [
            (str(row["count"]), *_cells(Pair(row["reference"], row["hypothesis"]))[:2])
            for row in found["confusions"]
        ]
        yield from ("", "The commonest errors", *columns([("Count", "REF", "HYP"), *rows]))
    if evaluation.problems:
        yield from ("", "Not scored", *map(visible, evaluation.problems))
    for utterance, reference, hypothesis in evaluation.rows():
        pairs = aligned_words(reference, hypothesis)
        if any(count_edits(pairs)):
            speaker = "" if utterance.speaker is None else f", speaker {utterance.speaker}"
            yield from ("", visible(f"{utterance.where}: id {utterance.id}{speaker}"))
            for part in _wrapped([_cells(pair) for pair in pairs]):
                yield from filter(None, columns(list(zip(("REF:", "HYP:", ""), *part, strict=True)), " "))


def _cells(pair: Pair) -> tuple[str, str, str]:
    return visible(pair.said or _ABSENT), visible(pair.heard or _ABSENT), _MARKS[pair.edit]


def _wrapped(words: Sequence[Sequence[str]]) -> Iterator[Sequence[Sequence[str]]]:
    first = used = 0
    for index, cells in enumerate(words):
        width = 1 + max(map(cell_len, cells))
        if used and used + width > _LINE_CELLS:
            yield words[first:index]
            first, used = index, 0
        used += width
    yield words[first:]
