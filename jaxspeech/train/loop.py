"""The training loop: steps, records, validation and saves."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.data.loader import LoadedBatch, Loader
from jaxspeech.data.plan import Position
from jaxspeech.evaluation import Evaluation
from jaxspeech.monitor.metrics import MetricsLog
from jaxspeech.monitor.progress import Progress
from jaxspeech.train.checkpoints import Checkpoints
from jaxspeech.train.config import SYNTHETIC_DIGITS
from jaxspeech.train.prepare import Run
from jaxspeech.train.validation import Validation

_log = logging.getLogger(__name__)


def train(run: Run) -> Evaluation | None:
    """Trains, or resumes, to the last step. Returns the final validation, if there is data for one."""
    validation = Validation(run)
    _announce(run)
    with Checkpoints(run.folder.checkpoints) as checkpoints:
        position = checkpoints.restore(run.trainer)
        if run.folder.saved_steps < run.steps:
            _train_from(position, run, validation, checkpoints)
        else:
            validation.score(run.steps)
    # Also for a finished run, which may have been stopped between its last checkpoint and this.
    _save_model(run)
    if (bad := len(run.dataset.bad_rows)) | (short := len(run.short_rows)):
        _log.warning("left out: %d bad rows, %d utterances too short for their labels", bad, short)
    return validation.latest


def _train_from(position: Position, run: Run, validation: Validation, checkpoints: Checkpoints) -> None:
    settings, done, bad_rows = run.config.train, run.folder.saved_steps, run.dataset.bad_rows
    log = MetricsLog(run.folder.metrics, done)
    loader = Loader(run.examples, run.structure.model.sample_rate, run.trainer.row_multiple)
    planned = itertools.islice(run.plan.after(position), run.steps - done)
    stream = loader.stream(planned, run.config.data.workers)
    with closing(stream), Progress(done, run.steps, settings.log_every) as progress:
        for loaded, waited in _timed(stream):
            record = _step(run, loaded, waited)
            progress.update(record)
            step, last = record["step"], record["step"] == run.steps
            if last or step % settings.validate_every == 0:
                record |= validation.score(step)
            log.write(record)
            _stop_if_stuck(run, record)
            unreadable = list(loaded.unreadable.values())
            if last or step % settings.save_every == 0 or not bad_rows.tolerates(unreadable):
                checkpoints.save(run.trainer, loaded.position)
                if not last:
                    _save_model(run)
            bad_rows.add(unreadable)


def _timed(stream: Iterator[LoadedBatch]) -> Iterator[tuple[LoadedBatch, float]]:
    """Each batch, with the seconds spent waiting for it."""
    asked = time.perf_counter()
    for loaded in stream:
        yield loaded, time.perf_counter() - asked
        asked = time.perf_counter()


def _step(run: Run, loaded: LoadedBatch, waited: float) -> dict[str, Any]:
    trainer, batch = run.trainer, loaded.batch
    began = time.perf_counter() - trainer.compile_seconds
    metrics, step = jax.device_get((trainer.step(batch), trainer.state.step))
    seconds = time.perf_counter() - trainer.compile_seconds - began
    short = batch.utterances[(batch.utterances >= 0) & ~metrics.pop("usable")].tolist()
    run.short_rows.add(short, " once sped up")
    samples = int(batch.audio.lengths.sum())
    return {
        "step": int(step),
        "epoch": loaded.position.epoch,
        **{name: value.item() for name, value in metrics.items()},
        "too_short": len(short),
        "unreadable": len(loaded.unreadable),
        "audio_seconds": samples / run.structure.model.sample_rate,
        "padding_share": round(1 - samples / batch.audio.values.size, 4),
        "data_wait_seconds": round(waited, 6),
        "step_seconds": round(waited + seconds, 6),
        "compilations": trainer.compilations,
    }


def _save_model(run: Run) -> None:
    replace(run.bundle, parameters=run.trainer.parameters).save(run.folder.model)


def _stop_if_stuck(run: Run, record: dict[str, Any]) -> None:
    count = int(run.trainer.state.skipped_in_a_row) if record["skipped"] else 0
    if count < run.config.train.max_skipped:
        return
    if math.isfinite(record["loss"] + record["grad_norm"]):
        cause = "the batches hold no labels to learn from; check the transcripts"
    else:
        cause = (
            f"the gradient is not finite in {run.structure.precision}; "
            "lower optimizer.learning_rate or use a wider precision"
        )
    raise InputError(f"step {record['step']}: {count} steps in a row were skipped, as {cause}")


def _announce(run: Run) -> None:
    trained = sum(value.size for value in run.trainer.state.trained.values())
    total = sum(map(math.prod, run.structure.shapes.values()))
    minutes = sum(example.utterance.seconds for example in run.examples) / 60
    _log.info(
        f"{run.bundle.family.name}: training {trained:,} of {total:,} parameters in "
        f"{run.structure.precision} on {jax.local_device_count()} {jax.default_backend()} device(s)"
    )
    _log.info(
        f"{len(run.examples)} utterances, {minutes:.1f} minutes, {len(run.bundle.tokenizer)} tokens "
        f"in the vocabulary, {len(run.plan.buckets)} buckets, {run.steps} steps"
    )
    if run.config.data.valid is None and run.config.data.train != SYNTHETIC_DIGITS:
        _log.info("no data.valid: %d training utterances are held out for validation", len(run.dataset.valid))
    if (rows := min(bucket.rows for bucket in run.plan.buckets)) < run.trainer.row_multiple:
        _log.warning(
            f"some batches have {rows} rows to share among {run.trainer.row_multiple} devices and "
            "micro-batches, which leaves some idle; raise data.batch_seconds"
        )
    if done := run.folder.saved_steps:
        state = "resuming" if done < run.steps else "already finished"
        _log.info("%s: %s at step %d", run.folder.path, state, done)
