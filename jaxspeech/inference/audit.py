"""Runs a model in float32 to find the matrix products that would overflow in half precision."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jmp
import ml_dtypes

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.core.parameters import Stackable, modules_of
from jaxspeech.core.policy import FLOAT32, Precision
from jaxspeech.data.audio import probe
from jaxspeech.inference.recognizer import Recognizer
from jaxspeech.inference.transcript import NOT_FINITE
from jaxspeech.io.files import as_path
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.quoting import quote

OPERAND, RESULT = "operand", "result"
_MIN_SECONDS = 0.25


@dataclass(frozen=True)
class Peak:
    """The largest magnitude seen in the operands, or in the results, of one module's matrix products.

    `kind` is "operand" or "result". `limit` is the largest finite value of the module's compute dtype.
    `layer` is the module's index in a stack of layers, or None outside a stack.
    """

    module: str
    layer: int | None
    kind: str
    value: float
    limit: float

    @property
    def overflows(self) -> bool:
        return self.value > self.limit

    @property
    def headroom(self) -> float:
        return self.limit / self.value if self.value else math.inf

    @property
    def place(self) -> str:
        return self.module if self.layer is None else f"{self.module} (layer {self.layer})"


@dataclass(frozen=True)
class Audit:
    """The result of an overflow audit of a model under `precision`.

    `peaks` holds each module's largest values, in execution order. `problems` holds an error message for each
    audio file that could not be used.
    """

    precision: Precision
    peaks: list[Peak]
    problems: list[str]

    def first_overflow(self, *kinds: str) -> Peak | None:
        """Returns the first peak that overflows its dtype, among `kinds` ("operand" or "result").

        jaxspeech casts only the operands of matrix products to float16. An overflowing result matters
        only to a runtime that casts the whole model.
        """
        return next((peak for peak in self.peaks if peak.overflows and peak.kind in kinds), None)

    def largest(self, kind: str) -> dict[str, Peak]:
        found: dict[str, Peak] = {}
        for peak in self.peaks:
            if peak.kind == kind and peak.value >= found.get(peak.module, peak).value:
                found[peak.module] = peak
        return found

    @property
    def cure(self) -> Precision | None:
        """A precision that runs the overflowing modules in float32, or None if even float32 overflows."""
        if any(math.isinf(peak.value) for peak in self.peaks):
            return None
        added = [(module, FLOAT32) for module, peak in self.largest(OPERAND).items() if peak.overflows]
        return replace(self.precision, overrides=(*self.precision.overrides, *added))


class _PeakLog:
    def __init__(self) -> None:
        self.peaks: dict[tuple[str, int | None, str], float] = {}
        self._layers: dict[str, int] = {}

    def watch(self, model: Model) -> Model:
        for path, node in modules_of(model, Stackable).items():
            if node.stacked:
                enter = partial(self._enter, f"{path}.")
                node.on_layer = partial(jax.debug.callback, enter, ordered=True)
        return model

    def record(self, module: str, kind: str, arrays: Any) -> None:
        sizes = [jnp.where(jnp.isnan(array), jnp.inf, abs(array)).max() for array in jax.tree.leaves(arrays)]
        jax.debug.callback(partial(self._note, module, kind), jnp.stack(sizes).max(), ordered=True)

    def _enter(self, stack: str, layer: Any) -> None:
        self._layers[stack] = int(layer)

    def _note(self, module: str, kind: str, value: Any) -> None:
        layer = next((layer for stack, layer in self._layers.items() if module.startswith(stack)), None)
        self.peaks[module, layer, kind] = max(self.peaks.get((module, layer, kind), 0.0), float(value))


@dataclass(frozen=True)
class _LoggingPolicy(jmp.Policy):  # type: ignore[misc]
    module: str
    log: _PeakLog

    def cast_to_compute(self, operands: Any) -> Any:
        self.log.record(self.module, OPERAND, operands)
        return operands

    def cast_to_output(self, result: Any) -> Any:
        self.log.record(self.module, RESULT, result)
        return result


@dataclass(frozen=True)
class _LoggingPrecision(Precision):
    log: _PeakLog = field(default_factory=_PeakLog)

    def policy_at(self, path: str) -> jmp.Policy:
        return _LoggingPolicy(jnp.float32, jnp.float32, jnp.float32, path, self.log)


def audit(bundle: Bundle, precision: Precision, audio: Iterable[str]) -> Audit:
    bundle.structure(precision)  # This raises if an override matches no module.
    recorded, family = _LoggingPrecision(), bundle.family
    watched = replace(family, model=lambda *arguments: recorded.log.watch(family.model(*arguments)))
    problems: list[str] = []
    recognizer = Recognizer(replace(bundle, family=watched), recorded, find_speech=False)
    results = recognizer.transcribe_each(_long_enough(audio, problems))
    failures = [str(each) for each in results if isinstance(each, InputError)]
    problems += [failure for failure in failures if NOT_FINITE not in failure]
    jax.effects_barrier()
    peaks = []
    for (module, layer, kind), value in recorded.log.peaks.items():
        limit = float(ml_dtypes.finfo(precision.policy_at(module).compute_dtype).max)
        peaks.append(Peak(module, layer, kind, value, limit))
    return Audit(precision, peaks, problems)


def _long_enough(paths: Iterable[str], problems: list[str]) -> Iterator[str]:
    """Yields the paths of the audio files that are usable for an overflow audit.

    For a file that is unreadable or very short, an error message is added to `problems` instead. A very short
    clip would show no overflow with any model, and so give false assurance.
    """
    for path in paths:
        try:
            if probe(as_path(path)).seconds < _MIN_SECONDS:
                raise InputError(f"audio {quote(path)} is too short to audit; give at least {_MIN_SECONDS} s")
            yield path
        except InputError as error:
            problems.append(str(error))
