"""The training loop. Every host runs it, and all hosts take the same decisions."""

import logging
import signal
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.io.loading import Position
from jaxspeech.training import hosts
from jaxspeech.training.burst import Burst, FinishedStep, longest_burst
from jaxspeech.training.config import Interval, epochs_in
from jaxspeech.training.feed import Feed
from jaxspeech.training.memory import if_out_of_memory
from jaxspeech.training.monitor.metrics import MetricsLog, overflowed
from jaxspeech.training.monitor.profiler import Profiler
from jaxspeech.training.monitor.progress import Progress
from jaxspeech.training.monitor.speed import peak_flops
from jaxspeech.training.monitor.summaries import Monitor
from jaxspeech.training.monitor.writer import Callback
from jaxspeech.training.run import Run, ValidationResult
from jaxspeech.training.saver import Saver
from jaxspeech.training.signals import StopSignals
from jaxspeech.training.validation import Validation

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How a run ended: the saved model's validation result, if any, or the signal that stopped it."""

    step: int
    validation: ValidationResult | None = None
    signal: int = 0


def train(run: Run, callbacks: Sequence[Callback] = ()) -> Outcome:
    """Trains to the last step, starting from the latest checkpoint if there is one."""
    run.announce()
    with Saver(run) as saver:
        position = saver.resume()
        monitor = Monitor(run, max(saver.steps, default=0), callbacks)
        with closing(monitor), StopSignals() as signals:
            return _Loop(run, saver, monitor, signals, position).to_the_end()


class _Loop:
    def __init__(
        self, run: Run, saver: Saver, monitor: Monitor, signals: StopSignals, position: Position
    ) -> None:
        self._run, self._settings, self._saver, self._signals = run, run.config.train, saver, signals
        self._step, self._position = max(saver.steps, default=0), position
        self._monitor = monitor
        self._validation = Validation(run, self._step, lambda: signals.received, monitor)
        self._signal, self._skipped_in_a_row, self._save_seconds = 0, 0, 0.0
        with hosts.together():
            self._metrics = MetricsLog(run.folder.metrics if hosts.is_main() else None, self._step)

    def to_the_end(self) -> Outcome:
        run, began_at = self._run, self._step
        self._validation.rank_again(self._saver)
        if self._step:
            state = "already finished" if self._over else "resuming"
            _log.info("%s: %s at step %d", run.folder.path, state, self._step)
        # A signal may have cut this step's validation short.
        if self._step and self._validation_due and self._step not in self._validation.scores.by_step:
            scored = self._validation.record(self._step)
            with hosts.together():
                self._metrics.amend(self._step, scored)
            self._monitor.recorded({"step": self._step, **scored})
        if not (self._signalled() or self._over):
            self._check_profile()
            run.choose_accumulation(self._signalled)
            self._take_steps()
        if self._signal:
            saved = f"step {self._step} is saved; the same command resumes from it"
            name = signal.Signals(self._signal).name
            _log.warning("%s: %s", name, saved if self._step else "no step taken")
            return Outcome(self._step, signal=self._signal)
        self._settle_model(already_saved=self._step > began_at)
        run.conclude()
        return Outcome(self._step, self._validation.latest)

    def _check_profile(self) -> None:
        if (steps := self._settings.profile) and (steps[1] <= self._step or steps[0] > self._run.steps):
            to_come = f"{self._step + 1} to {self._run.steps}"
            _log.warning("train.profile: no profile is taken, as the steps to come are %s", to_come)

    def _take_steps(self) -> None:
        run, settings, main = self._run, self._settings, hosts.is_main()
        progress = Progress(self._step, run.steps, settings.log_every, shown=main)
        profiler = Profiler(settings.profile if main else None, run.folder.path / "tensorboard")
        # It is measured before the loader's threads compete for the cores.
        peak = peak_flops(run.trainer, settings.peak_tflops)
        feed = Feed(run.batches(self._position, run.steps - self._step), run.trainer, settings.memory_gb)
        most = 1  # until a step has been timed
        with closing(feed), progress, closing(profiler):
            while not (self._over or self._signal):
                profiler.before_step(self._step + 1)
                steps = self._take_burst(feed, most, peak)
                for step in steps:
                    self._summarize(step)
                    progress.update(step.record)
                self._after_burst(steps)
                skips_left = settings.max_skipped - self._skipped_in_a_row
                most = min(longest_burst(steps[-1].record["step_seconds"]), skips_left)
        self._saver.wait()

    def _take_burst(self, feed: Feed, most: int, peak: float) -> list[FinishedStep]:
        """Dispatches up to `most` steps, loads the next batches while they run, and only then waits."""
        run, burst = self._run, Burst(self._run, feed)
        with if_out_of_memory(
            f"training ran out of memory at or soon after step {self._step + 1}; set train.accumulate=auto, "
            f"with a lower train.memory_gb if need be, or lower {run.size_keys} in a new run"
        ):
            for batch in feed.take(most):
                self._step, self._position = self._step + 1, batch.loaded.position
                with jax.profiler.StepTraceAnnotation("train", step_num=self._step):
                    burst.dispatch(batch)
                if not run.tolerates(batch.loaded.unreadable):
                    break
                run.leave_out(batch.loaded.unreadable)
                # A compilation can take minutes, so signals are looked at after each.
                if self._must_pause or burst.has_compiled:
                    break
            feed.fill(lambda: self._signals.received)
            return burst.finish(peak)

    def _summarize(self, step: FinishedStep) -> None:
        began = time.perf_counter()
        step.record.update(self._monitor.after_step(step.record, step.loaded.batch, step.metrics))
        times = {"save_seconds": self._save_seconds, "summary_seconds": time.perf_counter() - began}
        step.record.update({name: round(value, 6) for name, value in times.items()})
        self._save_seconds = 0.0

    def _signalled(self) -> bool:
        """Returns whether any host has received a stop signal. All hosts must call it."""
        self._signal = max(hosts.exchange(self._signals.received))
        return bool(self._signal)

    def _after_burst(self, steps: list[FinishedStep]) -> None:
        """Logs the steps, and then validates, saves or stops, which only a burst's last step can call for."""
        run, saver, scores = self._run, self._saver, self._validation.scores
        record, unreadable = steps[-1].record, steps[-1].loaded.unreadable
        unvalidated = self._validate(record) if self._validation_due else None
        self._signalled()
        for step in steps:
            self._monitor.recorded(step.record)
        self._skipped_in_a_row = int(run.trainer.state.skipped_in_a_row) if record["skipped"] else 0
        failure = _skipped_steps_error(run, record, self._skipped_in_a_row)
        too_many_bad = not run.tolerates(unreadable)
        ending = self._over or bool(self._signal or unvalidated) or too_many_bad
        saving = ending or self._save_due or self._step in saver.best(self._step, scores)
        with hosts.together():
            run.folder.check_lock()
            saver.check()
            # No checkpoint may get ahead of the log, or a resumed run would leave a gap in it.
            self._metrics.write([step.record for step in steps], durably=saving or bool(failure))
        if saving and not failure:
            began = time.perf_counter()
            saver.save(self._step, self._position, scores)
            self._save_seconds = time.perf_counter() - began
        if failure or unvalidated or too_many_bad:
            saver.wait()
        if stopping := failure or unvalidated:
            raise stopping
        if too_many_bad:
            run.leave_out(unreadable)

    def _validate(self, record: dict[str, Any]) -> Exception | None:
        """Adds a validation's metrics to `record`, or returns the error to raise once the step is saved."""
        self._run.trainer.scaled_gradients = {}  # Validation may need their memory.
        try:
            record |= self._validation.record(self._step)
        except Exception as error:  # a resumed run repeats the validation
            if jax.process_count() > 1 and not isinstance(error, InputError):
                raise  # the other hosts may not have failed, so they cannot save together
            return error
        return None

    def _settle_model(self, already_saved: bool) -> None:
        """Saves and validates the final model if necessary. After an early stop, that is the best checkpoint.

        `already_saved` says that this process has saved the last step's model. It is false when a finished
        run is restarted: that run may have been killed after its last checkpoint but before saving its model.
        """
        step = self._step
        if self._out_of_patience:
            step = next(iter(self._validation.scores.ranked(self._saver.steps)), step)
            reason = f"after {self._validation.scores.since_improvement()} validations with no improvement"
            _log.info("stopped early, %s; the model is that of step %d", reason, step)
        if step != self._step:
            self._saver.load(step)
        if step != self._step or not already_saved:
            self._saver.save_model()
        if step != self._step or not (already_saved or self._validation.latest):
            self._validation.evaluate(step)

    def _is_due(self, interval: Interval) -> bool:
        if isinstance(interval, int):
            return self._step % interval == 0
        return self._run.ends_epoch(self._position) and (self._position.epoch + 1) % epochs_in(interval) == 0

    @property
    def _validation_due(self) -> bool:
        return self._step == self._run.steps or self._is_due(self._settings.validate_every)

    @property
    def _out_of_patience(self) -> bool:
        patience = self._settings.patience
        return patience is not None and self._validation.scores.since_improvement() >= patience

    @property
    def _over(self) -> bool:
        return self._step == self._run.steps or self._out_of_patience

    @property
    def _save_due(self) -> bool:
        return self._is_due(self._settings.save_every) or self._saver.is_milestone(self._step)

    @property
    def _must_pause(self) -> bool:
        """Whether the step just dispatched must finish before the next is dispatched. All hosts agree."""
        step, profile = self._step, self._settings.profile
        return (
            step % self._settings.log_every == 0
            or self._validation_due
            or self._save_due
            or self._monitor.needs_state(step)
            or (profile is not None and step in (profile[0] - 1, profile[1]))
            # One of several hosts must go on to the agreed step, as the others know nothing of its signal.
            or (jax.process_count() == 1 and bool(self._signals.received))
        )


def _skipped_steps_error(run: Run, record: dict[str, Any], count: int) -> InputError | None:
    if count < run.config.train.max_skipped:
        return None
    cause = (
        f"the gradient is not finite in {run.structure.precision}; {run.overflow_advice()}"
        if overflowed(record)
        else run.why_nothing_to_learn()
    )
    return InputError(f"step {record['step']}: {count} steps in a row were skipped, as {cause}")
