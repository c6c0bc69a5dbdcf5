"""What `jaxspeech.train` returns: a view of a run's folder."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.inference.recognizer import Recognizer, load
from jaxspeech.io.files import exists
from jaxspeech.io.text_files import read_lines
from jaxspeech.training.speech.folder import SpeechFolder


class Run:
    """A speech run as `jaxspeech.train` left it. It holds no weights, and is accepted as its folder's path.

    `step` is the number of steps taken, and `interrupted` tells whether Ctrl-C stopped the run there.
    """

    def __init__(self, folder: Path, step: int, interrupted: bool) -> None:
        self.folder, self.step, self.interrupted = folder, step, interrupted

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """Each step's line of metrics.jsonl."""
        lines = read_lines(log) if exists(log := self.folder / "metrics.jsonl") else ()
        records = (json.loads(line) for line in lines if line.strip())
        return [record for record in records if record["step"] <= self.step]

    @property
    def losses(self) -> list[float | None]:
        """Each step's training loss, or None where it was not finite."""
        return [line["loss"] for line in self.metrics]

    @cached_property
    def recognizer(self) -> Recognizer:
        """The model that the folder holds at first use, in the precision that it was trained in."""
        if not self.step:
            raise InputError(f"{self.folder}: the run was stopped before its first step, so it has no model")
        return load(self.folder, SpeechFolder(self.folder).config.precision)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        facts = [f"{'interrupted' if self.interrupted else 'finished'} at step {self.step}"]
        if scored := [line for line in self.metrics if line.get("valid_wer") is not None]:
            facts.append("last validation WER {valid_wer:.2f}%, CER {valid_cer:.2f}%".format_map(scored[-1]))
        return f"<Run {self.folder}: {', '.join(facts)}>"

    def _repr_html_(self) -> str:
        # The import is deferred, because Matplotlib is slow to load.
        from jaxspeech.report.page import overview
        from jaxspeech.report.reading import read_run

        return str(overview(read_run(self.folder)))
