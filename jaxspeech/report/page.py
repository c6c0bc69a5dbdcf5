"""Builds the HTML page that compares training runs."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import numpy as np

from jaxspeech.report.charts import charts, colour
from jaxspeech.report.reading import RunView
from jaxspeech.report.utterances import aligned_in_line, utterance
from jaxspeech.text.markup import Markup, image, joined, styled, table, tag

_MOST_SKIPS = 30
_WORST_IN_OVERVIEW = 3
_COLUMNS = ("Run", "Steps", "Skipped", "Last loss", "Best validation", "Throughput", "Time in steps")
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxspeech report</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white; max-width: 1200px;
  margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc } h3 { font-size: 1em; overflow-wrap: anywhere }
table { border-collapse: collapse } th, td { text-align: left; padding: .25em 1.2em .25em 0;
  vertical-align: top }
tr + tr { border-top: 1px solid #eee } td + td { overflow-wrap: anywhere; min-width: 4em }
.scrolls { overflow-x: auto } .faint { color: #666; font-size: .85em } img { max-width: 100% }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1em }
figure { margin: 0 } figcaption { font-weight: 600 } summary { cursor: pointer; margin: .6em 0 }
.utterance { display: flex; flex-wrap: wrap; gap: 0 1em; padding: .5em 0; border-top: 1px solid #eee }
.clip { display: grid; width: 300px; overflow-wrap: anywhere } audio { height: 32px }
.pair { display: inline-grid; padding: 0 .3em; margin: 1px; border-radius: 3px; line-height: 22px }
.replace { background: #fe9 } .delete { background: #fcc } .insert { background: #cdf }
</style>
"""


def render(runs: Sequence[RunView], problems: Sequence[str] = ()) -> str:
    """Returns an HTML page that compares `runs`. `problems` has a message for each unreadable run."""
    figures = (
        tag("figure", tag("figcaption", title), image("image/svg+xml", svg, title))
        for title, svg in charts(runs)
    )
    sections = [
        tag("h1", "jaxspeech report"),
        table(_COLUMNS, [(_name(runs, index), *_figures(run)) for index, run in enumerate(runs)]),
        *(tag("p", f"Left out: {problem}") for problem in problems),
        tag("h2", "Curves"),
        styled("div", "charts", *figures),
        *_skips(runs),
        *_worst(runs),
        *_landscapes(runs),
        *_lineage(runs),
    ]
    return f"{_HEAD}{joined(sections)}</html>\n"


def overview(run: RunView) -> Markup:
    """Returns a run's figures, main curves and worst validation utterances, for a notebook's cell."""
    curves = (
        tag("div", tag("div", title), image("image/svg+xml", svg, title), attributes={"style": "width: 20em"})
        for title, svg in charts([run], ("loss", "valid_wer", "valid_loss"))
    )
    worst = [[aligned_in_line(row["reference"], row["hypothesis"])] for row in run.worst[:_WORST_IN_OVERVIEW]]
    return joined(
        [
            table(_COLUMNS, [(_name([run], 0), *_figures(run))]),
            tag("div", *curves, attributes={"style": "display: flex; flex-wrap: wrap"}),
            table([f"The worst validation utterances at step {run.validated_step}"], worst) if worst else "",
        ]
    )


def _name(runs: Sequence[RunView], index: int) -> Markup:
    mark = tag("span", "\N{BLACK SQUARE}\N{NO-BREAK SPACE}", attributes={"style": f"color: {colour(index)}"})
    shortfall = runs[index].shortfall
    return joined([mark, runs[index].name, tag("em", f" ({shortfall})") if shortfall else ""])


def _finite(run: RunView, key: str) -> np.ndarray:
    values = run.series[key].values if key in run.series else np.zeros(0)
    return values[np.isfinite(values)]


def _figures(run: RunView) -> list[object]:
    """Returns a run's cells in the summary table: steps, skips, loss, best validation, speed and time.

    The loss is the mean over the final 5% of steps.
    """
    steps, losses, seconds, audio = (
        _finite(run, key) for key in ("step", "loss", "step_seconds", "audio_seconds")
    )
    last = f"{losses[-max(len(losses) // 20, 1) :].mean():.4g}" if len(losses) else ""
    best = ""
    for key, form in (("valid_loss", "loss {:.4g}"), ("valid_wer", "WER {:.2f}%")):
        if len(_finite(run, key)):
            at, values = run.series[key]
            best = f"{form.format(np.nanmin(values))} at step {at[np.nanargmin(values)]:.0f}"
    speed = ""
    if total := float(seconds.sum()):
        speed = f"{len(seconds) / total:.3g} steps/s"
        if len(audio):
            speed += f", {audio.sum() / total:.3g} s of audio/s"
    return [int(steps.max(initial=0)), len(run.skips), last, best, speed, timedelta(seconds=round(total))]


def _skips(runs: Sequence[RunView]) -> Iterator[Markup]:
    columns = ("Step", "Loss scale", "First module whose gradient was not finite")
    yield tag("h2", "Skipped steps")
    if not any(run.skips for run in runs):
        yield tag("p", "None.")
    for index, run in enumerate(runs):
        if run.skips:
            shown = f": the last {_MOST_SKIPS} of {len(run.skips)}" if len(run.skips) > _MOST_SKIPS else ""
            yield tag("h3", _name(runs, index), shown)
            yield table(columns, run.skips[-_MOST_SKIPS:])


def _worst(runs: Sequence[RunView]) -> Iterator[Markup]:
    if not any(run.worst for run in runs):
        return
    kinds = {"replace": "substituted", "delete": "deleted", "insert": "inserted"}
    yield tag("h2", "The worst validation utterances")
    yield tag("p", *(styled("span", f"pair {kind}", word) for kind, word in kinds.items()))
    for index, run in enumerate(runs):
        if run.worst:
            yield tag("h3", _name(runs, index), f", at step {run.validated_step}")
            yield styled("p", "faint", run.validation_summary)
            yield from map(utterance, run.worst)


def _landscapes(runs: Sequence[RunView]) -> Iterator[Markup]:
    if any(run.landscape for run in runs):
        yield tag("h2", "Loss landscape")
    for index, run in enumerate(runs):
        if run.landscape:
            yield tag("h3", _name(runs, index))
            yield image("image/png", run.landscape, "The loss around the last checkpoint, and the path to it")


def _lineage(runs: Sequence[RunView]) -> Iterator[Markup]:
    """Yields HTML tables that compare the runs' provenance (code, data, hardware) and configs."""
    latest = [
        run.starts[-1] | {"from_step": ", ".join(str(start.get("from_step", "")) for start in run.starts)}
        for run in runs
    ]
    keys = dict.fromkeys(key for start in latest for key in start)
    rows = [(key, *(_cell(start, key) for start in latest)) for key in keys]
    columns = ["", *(_name(runs, index) for index in range(len(runs)))]
    config = [row for row in rows if row[0].startswith("config.")]
    yield tag("h2", "Lineage")
    yield table(columns, [row for row in rows if not row[0].startswith("config.") and _is_set(row)])
    if differing := [row for row in config if len(set(row[1:])) > 1 and _is_set(row)]:
        yield tag("h3", "Where the configs differ")
        yield table(columns, differing)
    yield tag("details", tag("summary", "The whole config"), table(columns, config))


def _cell(start: Mapping[str, object], key: str) -> str:
    """Returns `start[key]` as text for a table cell: "null" for None, and empty if the key is missing."""
    value = start.get(key, "")
    return "null" if value is None else str(value)


def _is_set(row: Sequence[str]) -> bool:
    return bool(set(row[1:]) - {"", "null"})
