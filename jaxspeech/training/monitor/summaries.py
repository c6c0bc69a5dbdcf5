"""Collects a run's TensorBoard summaries when they are due, without changing the compiled step."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax

from jaxspeech.core.keys import Keys
from jaxspeech.core.parameters import Parameters, Pretrained, matching, modules_of
from jaxspeech.core.shown import Histogram, Shown, Table
from jaxspeech.io.config_file import flattened
from jaxspeech.io.settings import dump_settings
from jaxspeech.training import hosts
from jaxspeech.training.monitor import gradients, notes
from jaxspeech.training.monitor.graph import ModuleGraph, trace_graph
from jaxspeech.training.monitor.lineage import describe_start
from jaxspeech.training.monitor.metrics import overflowed
from jaxspeech.training.monitor.tensorboard import TensorBoard
from jaxspeech.training.monitor.writer import Callback, Writer, import_callback
from jaxspeech.training.run import Run, ValidationResult

_log = logging.getLogger(__name__)

_Job = Callable[[], Mapping[str, Shown]]
_OF_STATE = ("weights", "gradients", "pictures")
_OF_SPEED = ("_seconds", "_gb", "compilations", "padding_share", "_per_second", "_flops", "_utilization")


class Monitor:
    """Collects summaries for TensorBoard and callbacks.

    Every host must make the same calls, but only process 0 writes anything.
    """

    def __init__(self, run: Run, step: int, callbacks: Sequence[Callback]) -> None:
        self._run, self._config, self._start = run, run.config.summaries, step
        self._chosen = sorted(
            matching(run.structure.shapes, self._config.histograms_of, "summaries.histograms_of")
        )
        self._first_batch: Any = None
        self._validations = 0
        with hosts.together():
            named = map(import_callback, self._config.callbacks)
            board = TensorBoard(run.folder.path / "tensorboard", step + 1)
            outlets: list[Callback] = [board, *callbacks, *named] if hosts.is_main() else []
        self._writer = Writer(outlets, self._config.image_layout)

    def needs_state(self, step: int) -> bool:
        """Returns whether a summary of `step` reads weights or gradients, which the next step overwrites."""
        return any(self._is_due(kind, step) for kind in _OF_STATE)

    def after_step(self, record: dict[str, Any], batch: Any, metrics: dict[str, Any]) -> dict[str, Any]:
        """Collects the summaries due at the step whose line is `record`, and returns entries to add to it.

        The result is empty unless the step overflowed, in which case it says where the overflow began. Later
        steps may already have run, unless `needs_state` is true of this one.
        """
        step, trainer, found = record["step"], self._run.trainer, {}
        if self._first_batch is None:
            self._first_batch = batch
            self._describe(step)
        names = sorted(trainer.state.trained)
        takers: dict[str, Callable[[], _Job]] = {
            "gradient_norms": lambda: partial(gradients.norms_by_module, names, metrics["squared_norms"]),
            "weights": lambda: self._histograms(trainer.parameters, 1.0),
            "gradients": lambda: self._histograms(trainer.scaled_gradients, record["loss_scale"]),
            "inputs": lambda: partial(self._run.shown_inputs, batch),
            "pictures": self._pictures,
        }
        for kind, take in takers.items():
            if self._is_due(kind, step):
                with self._writer.faults.caught(f"the {kind} summary"):
                    self._make(kind, step, take())
        if overflowed(record):
            with self._writer.faults.caught("the overflow monitor"):
                found["overflow"] = self._report_overflow(record, metrics)
        return found

    def recorded(self, record: Mapping[str, Any]) -> None:
        """Sends the scalar metrics in a step's `record` to TensorBoard and the other callbacks.

        They are sent at the configured interval, and also for any step that was validated or skipped.
        """
        notable = record.get("skipped") or any(key.startswith("valid_") for key in record)
        if self._is_due("scalars", record["step"]) or (notable and self._config.every("scalars")):
            numbers = {key: value for key, value in record.items() if isinstance(value, int | float)}
            step = int(numbers.pop("step"))
            self._writer.send(step, {_tag(key): float(value) for key, value in numbers.items()})

    def validated(self, step: int, result: ValidationResult) -> None:
        self._validations += 1
        every = self._config.every("transcripts")
        due = every and (self._validations % every == 0 or step == self._run.steps)

        def job() -> dict[str, Shown]:
            kept = {"step": step, "summary": result.summary, "worst": result.worst}
            notes.write_note(self._run.folder.path / notes.VALIDATION, kept)
            return {"": result.examples} if due and result.examples else {}

        self._make("transcripts", step, job)

    def close(self) -> None:
        self._writer.close()

    def _is_due(self, kind: str, step: int) -> bool:
        every = self._config.every(kind)
        return bool(every) and (step % every == 0 or step in (1, self._run.steps))

    def _make(self, kind: str, step: int, job: _Job) -> None:
        if hosts.is_main():
            self._writer.make(kind, step, job)

    def _describe(self, step: int) -> None:
        self._make("lineage", step, self._lineage)
        if self._config.every("pipeline"):
            self._make("pipeline", step, self._pipeline)
        if self._config.every("graph"):
            self._make("graph", step, lambda: {"": self._graph})

    def _lineage(self) -> dict[str, Shown]:
        """Appends the run's current config, code version and hardware to lineage.json.

        Returns the same facts as a TensorBoard table, unless that summary is turned off.
        """
        run, path = self._run, self._run.folder.path / notes.LINEAGE
        parts = modules_of(run.structure.model, Pretrained).values()
        name = run.config.init or ", ".join(part.source for part in parts if part.source) or None
        parent = {"name": name} | ({"fingerprint": run.adapter.fingerprint} if run.adapter else {})
        own = {"parent": parent, "data": run.fingerprints, "config": dump_settings(run.config)}
        start = describe_start(self._start, {"planned_steps": run.steps} | flattened(own))
        starts = notes.read_note(path).get("starts", [])
        earlier = [each for each in starts if each["from_step"] < self._start]
        notes.write_note(path, {"starts": [*earlier, start]})
        return {"": Table(("key", "value"), list(start.items()))} if self._config.every("lineage") else {}

    def _pipeline(self) -> dict[str, Shown]:
        parts = self._run.trainer.max_micro_batches
        last = ("devices", f"rows over {jax.device_count()} device(s), in up to {parts} micro-batch(es)")
        return {"": Table(("stage", "what it does"), [*self._run.pipeline(), last])}

    @cached_property
    def _graph(self) -> ModuleGraph:
        def loss(parameters: Parameters, batch: Any) -> Any:
            terms = self._run.structure.bind(parameters).loss(batch, Keys.derive(0, 0, batch.numbers)).terms
            return [term.total for term in terms.values()]

        return trace_graph(loss, self._run.structure.shapes, self._first_batch)

    def _histograms(self, arrays: Parameters, scale: float) -> _Job:
        """Samples the values of `arrays`, divided by `scale`, and returns a job that makes histograms."""
        trainer, everything = self._run.trainer, "*" in self._config.histograms_of
        shown = arrays.keys() & (trainer.state.trained if everything else arrays)
        chosen = {name: arrays[name] for name in self._chosen if name in shown}
        taken = jax.device_get(gradients.samples(chosen, scale, trainer.placement.replicated))
        return lambda: {name: Histogram(values) for name, values in taken.items()}

    def _pictures(self) -> _Job:
        """Computes the model's image summaries, and returns a background job that only hands them over.

        Computing them in the background would compete with the next training step for device memory.
        """
        trainer = self._run.trainer
        whole = trainer.placement.all_on_one_device(trainer.parameters)
        pictures = jax.device_get(self._picture_function(whole)) if hosts.is_main() else {}
        return lambda: pictures

    @cached_property
    def _picture_function(self) -> Callable[[Parameters], Mapping[str, Shown]]:
        return self._run.picture_function(self._first_batch)

    def _report_overflow(self, record: dict[str, Any], metrics: dict[str, Any]) -> str:
        trainer, structure, scale = self._run.trainer, self._run.structure, record["loss_scale"]
        squares = gradients.squares_by_name(metrics, trainer.state.trained, structure.is_stacked)
        order = [module for module, _, _ in self._graph.rows]
        module = gradients.first_not_finite(squares, order, structure.stack_of)
        cause = f"the gradient is first not finite at {module}" if module else "no one module overflows"
        if not (finite_loss := math.isfinite(record["loss"])):
            cause += "; the loss is not finite, so the forward pass is at fault"
        scale_is_settling = structure.precision.needs_loss_scale and scale > 1 and finite_loss
        level = logging.INFO if scale_is_settling else logging.WARNING
        _log.log(level, "step %d is skipped: at loss scale %.0f, %s", record["step"], scale, cause)
        return module or "the loss or the norm"


def _tag(key: str) -> str:
    if key.startswith("valid_"):
        return key.replace("_", "/", 1)
    return f"speed/{key}" if key.endswith(_OF_SPEED) else f"train/{key}"
