"""Saves a run's checkpoints and model in the background, and restores the run from a checkpoint."""

import logging
from collections.abc import Iterator, Set
from concurrent import futures
from contextlib import contextmanager
from typing import Any, Self

import jax
import numpy as np

from jaxspeech.core.errors import InputError, Unavailable, first_line
from jaxspeech.io.files import make_folder
from jaxspeech.io.loading import Position
from jaxspeech.io.remote import remote_errors
from jaxspeech.training import hosts
from jaxspeech.training.checkpoints import Damaged, checksums, described, storage_cause
from jaxspeech.training.run import Run
from jaxspeech.training.scores import Scores

_log = logging.getLogger(__name__)

# Two are kept, so that a run can resume from the older if the newest is damaged.
_LATEST_KEPT = 2
_POLL_SECONDS = 0.2


class Saver:
    """Writes, prunes and restores a run's checkpoints. Every host must make the same calls.

    `steps` lists the steps that have a checkpoint, including one that is still being written.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._checkpoints = run, run.folder.checkpoints
        self._pool = futures.ThreadPoolExecutor(1, "jaxspeech-saver")
        self._pending: futures.Future[None] | None = None
        self._wanted = described(self._arrays())
        self.steps = list(run.folder.saved_steps)
        checksums(self._arrays())  # compiled now, so that the first save is as quick as the others

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # After a failure, the other hosts may never finish their part.
        self._pool.shutdown(wait=jax.process_count() == 1)

    def resume(self) -> Position:
        """Loads the newest undamaged checkpoint, deletes any newer ones, and returns its data position."""
        position, failures = Position(), []
        while self.steps:
            try:
                position = self.load(self.steps[-1])
                break
            except Damaged as error:
                failures.append(str(error))
                self.steps.pop()
        if failures and not self.steps:
            raise InputError(
                f"{failures[0]}, nor can an earlier one; to start again, choose another output=FOLDER"
            )
        for failure in failures:
            _log.warning("%s; it is removed, and the run goes on from step %d", failure, self.steps[-1])
        with hosts.together():
            if hosts.is_main():
                make_folder(self._checkpoints.folder)
                self._checkpoints.remove_all_but(self.steps)
        return position

    def load(self, step: int) -> Position:
        """Loads a checkpoint into the trainer. If any host cannot read its part, all raise `Damaged`."""
        trainer, failure = self._run.trainer, None
        trainer.state = self._wanted["state"]  # frees the memory
        trainer.frozen |= self._wanted["frozen"]
        with hosts.together():
            try:
                arrays, position, saved = self._checkpoints.read(step, self._wanted)
            except Damaged as error:
                failure = str(error)
        if failure := next(filter(None, hosts.exchange(failure)), None):
            raise Damaged(failure)
        self._checkpoints.verify(step, arrays, saved)
        trainer.state = arrays["state"]
        trainer.frozen |= arrays["frozen"]
        return position

    def best(self, step: int, scores: Scores) -> set[int]:
        """Returns the steps of the `train.keep_best` checkpoints with the best validation scores.

        `step` is a candidate too, although it may not have been saved yet.
        """
        settings = self._run.config.train
        count = settings.keep_best if settings.patience is None else max(settings.keep_best, 1)
        return set(scores.ranked({*self.steps, step})[:count])

    def is_milestone(self, step: int) -> bool:
        every = self._run.config.train.keep_every
        return every is not None and step % every == 0

    def save(self, step: int, position: Position, scores: Scores) -> None:
        """Starts to save a checkpoint in the background.

        Older checkpoints that are no longer wanted are deleted only after the new one is complete.
        """
        self.wait()
        kept = self.best(step, scores) | set([*self.steps, step][-_LATEST_KEPT:])
        kept |= set(filter(self.is_milestone, [*self.steps, step]))
        parameters = self._parameters_on_main()
        with self._explaining(step, self.steps):
            saving = self._checkpoints.start_saving(step, self._arrays(), position)
        self._pending = self._pool.submit(self._finish, saving, step, self.steps, kept, parameters)
        self.steps = sorted(kept)

    def save_model(self) -> None:
        parameters = self._parameters_on_main()
        with hosts.together():
            self._write_model(parameters)

    def check(self) -> None:
        """Raises if this host's part of a save has failed."""
        if self._pending and self._pending.done():
            self._pending.result()

    def wait(self) -> None:
        """Waits until all hosts have finished saving, and raises on every host if any of them fails.

        The hosts poll one another, because one host's failure would block the others' writes for ever.
        """
        while self._pending:
            futures.wait([self._pending], _POLL_SECONDS)
            done = self._pending.done()
            with hosts.together():
                self.check()
            if all(hosts.exchange(done)):
                self._pending = None

    def _arrays(self) -> dict[str, Any]:
        """Returns the arrays to checkpoint. A LoRA run omits its base model, which it reloads on resuming."""
        trainer = self._run.trainer
        return {"state": trainer.state, "frozen": {} if self._run.adapter else trainer.frozen}

    def _parameters_on_main(self) -> dict[str, Any] | None:
        """Gathers the parameters to save into the main host's memory. The other hosts get None."""
        trainer, copies = self._run.trainer, {}
        parameters, adapter = trainer.parameters, self._run.adapter
        for name in sorted(adapter.held if adapter else parameters):
            whole = trainer.placement.on_local_devices(parameters[name])
            if hosts.is_main():
                copies[name] = np.array(whole.addressable_data(0))
        return copies or None

    def _finish(self, saving: Any, step: int, earlier: list[int], kept: Set[int], parameters: Any) -> None:
        with self._explaining(step, earlier):
            saving.close()
        if hosts.is_main():
            self._checkpoints.remove_all_but(kept)
        self._write_model(parameters)

    def _write_model(self, parameters: dict[str, Any] | None) -> None:
        try:
            if parameters is not None:
                self._run.save_model(parameters)
        except OSError as error:
            path, cause = self._run.folder.model, first_line(error)
            raise InputError(f"{path}: cannot be saved: {cause}; {_how_to_resume(self.steps)}") from error

    @contextmanager
    def _explaining(self, step: int, earlier: list[int]) -> Iterator[None]:
        """Turns a failure to save the checkpoint of `step` into a one-line error, and deletes the remains.

        `earlier` lists the steps already saved, so that the error can say where the run will resume.
        """
        try:
            with remote_errors(self._checkpoints.folder):
                yield
        except (InputError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            if hosts.is_main():
                self._checkpoints.remove_all_but([*earlier, step])
            kind = Unavailable if isinstance(error, TimeoutError) else InputError
            path, cause = self._checkpoints.path(step), storage_cause(error)
            raise kind(f"{path}: cannot be saved: {cause}; {_how_to_resume(earlier)}") from error


def _how_to_resume(steps: list[int]) -> str:
    if not steps:
        return "there is no earlier checkpoint"
    return f"the checkpoint of step {steps[-1]} is whole, and the same command resumes from it"
