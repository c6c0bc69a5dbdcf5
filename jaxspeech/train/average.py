"""The mean of several checkpoints' weights, as a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.train.folder import RunFolder
from jaxspeech.train.scores import Scores
from jaxspeech.train.start import model_settings
from jaxspeech.zoo import Bundle


def best_steps(folder: RunFolder, count: int | None) -> list[int]:
    """Best first, in the order by which the run keeps them. By default, `train.keep_best` of them."""
    ranked = Scores.read(folder.scores).ranked(folder.saved_steps)
    if not ranked or len(ranked) < (count or 0):
        raise InputError(
            f"{folder.path}: only {len(ranked)} checkpoint(s) have a validation score; "
            f"choose among steps {_listed(folder)} with --steps, or train with a higher train.keep_best"
        )
    return ranked[: count or max(folder.saved.config.train.keep_best, 1)]


def average(folder: RunFolder, steps: Sequence[int]) -> Bundle:
    """Trained weights are summed in float32. Frozen ones and statistics stay as they are, bit for bit."""
    if missing := [step for step in steps if step not in folder.saved_steps]:
        raise InputError(f"{folder.path}: has no checkpoint of step {missing[0]}, only of {_listed(folder)}")
    config = folder.saved.config
    bundle = Bundle(*model_settings(config.model), folder.saved_tokenizer(), {}, folder.saved_lm())
    structure = bundle.structure()
    trainable, device = (
        structure.trainable(config.train.freeze),
        jax.sharding.SingleDeviceSharding(jax.devices()[0]),
    )
    shapes = {
        name: jax.ShapeDtypeStruct(shape, np.float32, sharding=device)
        for name, shape in structure.shapes.items()
    }
    wanted: dict[str, Any] = {"state": {"trained": {name: shapes[name] for name in trainable}}}
    if frozen := {name: shape for name, shape in shapes.items() if name not in trainable}:
        wanted["frozen"] = frozen
    totals = {name: np.zeros(shapes[name].shape, np.float32) for name in trainable}
    for step in steps:
        arrays, _, saved = folder.checkpoints.read(step, wanted)
        folder.checkpoints.verify(step, arrays, saved)
        for name, value in arrays["state"]["trained"].items():
            totals[name] += np.asarray(value)
    means = {name: total / np.float32(len(steps)) for name, total in totals.items()}
    return replace(bundle, parameters=means | arrays.get("frozen", {}))


def _listed(folder: RunFolder) -> str:
    return ", ".join(map(str, folder.saved_steps))
