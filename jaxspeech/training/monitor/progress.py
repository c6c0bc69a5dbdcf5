"""Progress: a bar on a terminal or in a notebook, and plain lines in a log."""

import html
import logging
import statistics
import time
from collections import deque
from datetime import timedelta
from importlib import import_module
from typing import Any, Self

from rich import progress
from rich.console import Console

from jaxspeech.io.messages import in_notebook

_log = logging.getLogger(__name__)

_RATES = {"audio_seconds_per_second": ", {:,.1f}x real time", "flop_utilization": ", {:.0%} of peak"}


_REDRAW_SECONDS = 0.5


class _NotebookBar:
    """A bar in plain HTML, which needs no widget extension and stays in the saved notebook."""

    def __init__(self, done: int, total: int) -> None:
        self._total, self._drawn = total, time.monotonic()
        self._latest = self._content(done, "compiling")
        self._output = import_module("IPython.display").display(self._latest, raw=True, display_id=True)

    def update(self, done: int, description: str) -> None:
        self._latest = self._content(done, description)
        if time.monotonic() > self._drawn + _REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        self._output.update(self._latest, raw=True)
        self._drawn = time.monotonic()

    def _content(self, done: int, description: str) -> dict[str, str]:
        text = f"step {done}/{self._total}: {description}"
        bar = f'<progress value="{done}" max="{self._total}"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}


class Progress:
    def __init__(self, done: int, total: int, log_every: int, shown: bool = True) -> None:
        self._total, self._log_every = total, log_every
        self._seconds: deque[float] = deque(maxlen=200)
        self._losses: deque[float] = deque(maxlen=log_every)
        self._recent: deque[dict[str, Any]] = deque(maxlen=min(log_every, 200))
        console = Console(stderr=True)
        text = progress.TextColumn("{task.description}")
        columns = (progress.BarColumn(), progress.MofNCompleteColumn(), text)
        self._bar = progress.Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False)
        self._task = self._bar.add_task("compiling", total=total, completed=done)
        self._in_cell = _NotebookBar(done, total) if shown and in_notebook() else None
        self._live = shown and console.is_terminal and not self._in_cell

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()
        if self._in_cell:
            self._in_cell.draw()

    def update(self, record: dict[str, Any]) -> None:
        step = record["step"]
        self._seconds.append(record["step_seconds"])
        if not record["skipped"]:
            self._losses.append(record["loss"])
        left = timedelta(seconds=round(statistics.fmean(self._seconds) * (self._total - step)))
        loss = f"loss {statistics.fmean(self._losses):.3f}" if self._losses else "skipped"
        self._recent.append(record)
        described = f"{loss}, {left} left{self._speed()}"
        self._bar.update(self._task, completed=step, description=described)
        if self._in_cell:
            self._in_cell.update(step, described)
        elif not self._live and (step % self._log_every == 0 or step == self._total):
            _log.info("step %d/%d: %s", step, self._total, described)

    def _speed(self) -> str:
        """Formats the recent throughput and utilisation, weighting each step by its duration."""
        seconds = [record["step_seconds"] for record in self._recent]
        return "".join(
            form.format(statistics.fmean([record[key] for record in self._recent], seconds))
            for key, form in _RATES.items()
            if key in self._recent[-1]
        )
