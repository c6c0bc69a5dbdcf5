"""Draws the report's charts as SVG: one chart for each metric, with a curve for each run."""

import io
from collections.abc import Container, Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxspeech.report.reading import RunView, Series

# This is Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MOST_POINTS = 200
_TITLES = {
    "loss": "Training loss",
    "valid_wer": "Validation WER, %",
    "valid_cer": "Validation CER, %",
    "valid_loss": "Validation loss",
    "accuracy": "Accuracy",
    "code_perplexity": "Perplexity of the codes",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
    "loss_scale": "Loss scale",
    "audio_speed": "Seconds of audio a second",
    "steps_a_second": "Steps a second",
}
_WIDE_RANGING = ("loss", "grad_norm", "valid_loss")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def charts(runs: Sequence[RunView], only: Container[str] | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields a title and an SVG chart for each recorded metric, and for each term of a multi-term loss.

    `only` limits them to those metrics.
    """
    terms = [[key for key in run.series if key.startswith("loss_") and key not in _TITLES] for run in runs]
    more = {key: f"Loss: {key.removeprefix('loss_')}" for keys in terms if len(keys) > 1 for key in keys}
    for key, title in (_TITLES | more).items():
        values = [run.series[key].values for run in runs if key in run.series]
        if only is not None and key not in only:
            continue
        if values and not (key == "loss_scale" and all((each == 1).all() for each in values)):
            yield title, _chart(runs, key)


def _chart(runs: Sequence[RunView], key: str) -> bytes:
    figure = Figure(figsize=(4.4, 2.7), layout="constrained")
    axes, drawn = figure.add_subplot(), [np.zeros(0)]
    for index, run in enumerate(runs):
        if key in run.series:
            steps, values = _thinned(run.series[key])
            style = ("-", "--", ":")[index // len(_COLOURS) % 3]
            marker = "o" if len(steps) < 30 else ""
            axes.plot(steps, values, style, color=colour(index), linewidth=1.2, marker=marker, markersize=3)
            drawn.append(values)
    shown = np.concatenate(drawn)
    if key in _WIDE_RANGING and len(shown) and 0 < 20 * shown.min() < shown.max():
        axes.set_yscale("log")
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _thinned(series: Series) -> Series:
    points = np.stack(series)[:, np.isfinite(series.values)]
    if points.shape[1] > _MOST_POINTS:
        parts = np.array_split(points, _MOST_POINTS, axis=1)
        points = np.stack([part.mean(axis=1) for part in parts], axis=1)
    return Series(*points)
