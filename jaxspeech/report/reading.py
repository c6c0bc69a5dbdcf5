"""Reads what the report shows from a run folder of any kind or version, finished or not."""

import json
import logging
import math
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.io.config_file import flattened
from jaxspeech.io.files import check_version, exists, read_bytes
from jaxspeech.io.text_files import read_json, read_lines, read_text
from jaxspeech.io.yaml_text import load_yaml
from jaxspeech.training.folder import FORMAT_VERSION, check_is_run
from jaxspeech.training.monitor import notes
from jaxspeech.training.scores import Scores

_log = logging.getLogger(__name__)


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


class Skip(NamedTuple):
    step: int
    loss_scale: object
    overflow: object


@dataclass(frozen=True)
class RunView:
    """What the report shows of a training run: metric curves, provenance and worst validation utterances.

    `shortfall` is "stopped early" or "unfinished" if the run has fewer steps than planned, and otherwise
    empty. `starts` holds the config, code version and hardware of each time the run was started or resumed.
    """

    name: str
    shortfall: str
    series: dict[str, Series]
    skips: list[Skip]
    starts: list[dict[str, Any]]
    validated_step: object
    validation_summary: str
    worst: list[dict[str, Any]]
    landscape: bytes | None


def read_run(path: Path) -> RunView:
    check_is_run(path)
    check_version(path / "run.json", read_json(path / "run.json"), FORMAT_VERSION)
    series, skips = _read_metrics(path / "metrics.jsonl")
    validation = notes.read_note(path / notes.VALIDATION)
    picture = (path / notes.LANDSCAPE).with_suffix(".png")
    starts = _objects(notes.read_note(path / notes.LINEAGE).get("starts", []), path / notes.LINEAGE)
    worst = _objects(validation.get("worst", []), path / notes.VALIDATION, "audio", "reference", "hypothesis")
    landscape = read_bytes(picture) if exists(picture) else None
    starts = starts or [_config(path / "config.yaml")]
    shortfall = _shortfall(starts[-1], series, Scores.read(path / "scores.json"))
    step, summary = validation.get("step"), str(validation.get("summary", ""))
    return RunView(str(path), shortfall, series, skips, starts, step, summary, worst, landscape)


def _config(path: Path) -> dict[str, Any]:
    """Returns the config.yaml at `path` as a flat dict with keys such as `config.train.steps`.

    This stands in for the provenance record, lineage.json, which older runs lack.
    """
    if not isinstance(config := load_yaml(read_text(path), str(path)), dict):
        raise InputError(f"{path}: expected lines of `key: value`")
    return flattened(config, "config.")


def _shortfall(start: dict[str, Any], series: dict[str, Series], scores: Scores) -> str:
    """Returns "" if a run reached its last planned step, or else "stopped early" or "unfinished".

    "stopped early" means that `train.patience` ran out. `start` holds the run's config as flat keys, and
    `series` its metric curves.
    """
    step, epoch = (series[key].values[-1] if key in series else 0 for key in ("step", "epoch"))
    planned = start.get("planned_steps") or start.get("config.train.steps")
    epochs, patience = start.get("config.train.epochs"), start.get("config.train.patience")
    if isinstance(planned, int):
        finished = step >= planned
    else:  # Older runs did not record their length, but they validated at the end of their last epoch.
        finished = step > 0 and epoch + 1 == epochs and (step in scores.by_step or not scores.data)
    if finished:
        return ""
    return (
        "stopped early"
        if isinstance(patience, int) and scores.since_improvement() >= patience
        else "unfinished"
    )


def _objects(rows: object, path: Path, *texts: str) -> list[dict[str, Any]]:
    if isinstance(rows, list) and all(
        isinstance(row, dict) and all(isinstance(row.get(key), str) for key in texts) for row in rows
    ):
        return rows
    raise InputError(f"{path}: damaged; remove it to make the report without it")


def _read_metrics(path: Path) -> tuple[dict[str, Series], list[Skip]]:
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
    skips, bad = [], []
    for line, text in enumerate(read_lines(path) if exists(path) else (), start=1):
        try:
            record = json.loads(text)
            step = int(record["step"])
            numbers = {
                key: math.nan if value is None else float(value)
                for key, value in record.items()
                if isinstance(value, int | float | None)
            }
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            if text.strip():
                bad.append(line)
            continue
        if seconds := numbers.get("step_seconds"):
            numbers["steps_a_second"] = 1 / seconds
            if "audio_seconds" in numbers:
                numbers["audio_speed"] = numbers["audio_seconds"] / seconds
        for key, value in numbers.items():
            columns[key].extend((step, value))
        if record.get("skipped"):
            skips.append(Skip(step, record.get("loss_scale"), record.get("overflow", "")))
    if bad:
        _log.warning("%s:%d: not the record of a step; %d such line(s) are left out", path, bad[0], len(bad))
    return {key: Series(*np.array(pairs).reshape(-1, 2).T) for key, pairs in columns.items()}, skips
