"""`jaxspeech.write_report`, which writes the page that compares runs."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from jaxspeech.core.errors import InputError, as_input_error
from jaxspeech.io.files import make_folder, user_path, write_atomic
from jaxspeech.report.page import render
from jaxspeech.report.reading import RunView, read_run

_log = logging.getLogger(__name__)

_Path = str | os.PathLike[str]


def write_report(runs: _Path | Iterable[_Path], output: _Path = "report.html") -> Path:
    """Compares training runs, or their folders, on one self-contained HTML page, and returns its path."""
    path = report_path(output)
    folders = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not folders:
        raise InputError("write_report needs at least one run")
    write_page(path, [read_run(user_path(os.fspath(folder))) for folder in folders])
    return path


def report_path(output: _Path) -> Path:
    path = user_path(os.fspath(output))
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: give --output a file whose name ends in .html")
    return path


def readable_runs(folders: Iterable[str]) -> tuple[list[RunView], list[str]]:
    """Returns the runs that can be read, and a message, which is also logged, for each other folder."""
    runs, problems = [], []
    for folder in folders:
        try:
            runs.append(read_run(user_path(folder)))
        except (InputError, OSError) as error:
            problems.append(str(as_input_error(error)))
            _log.error("%s", problems[-1])
    return runs, problems


def write_page(path: Path, runs: list[RunView], problems: Iterable[str] = ()) -> None:
    page = render(runs, list(problems))
    make_folder(path.parent)
    write_atomic(path, page.encode(errors="backslashreplace"))
