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
from jaxspeech.evaluation import Evaluation, evaluate
from jaxspeech.monitor.metrics import MetricsLog
from jaxspeech.monitor.progress import Progress
from jaxspeech.recognizer import Recognizer
from jaxspeech.train.checkpoints import Checkpoints
from jaxspeech.train.prepare import Run

_log = logging.getLogger(__name__)


def train(run: Run) -> Evaluation | None:
    """Trains, or resumes, to the last step. Returns the final validation, if there is data for one."""
    settings, trainer = run.config.train, run.trainer
    recognizer = Recognizer(run.bundle, run.structure.precision)
    evaluation = None
    with Checkpoints(run.folder.checkpoints) as checkpoints:
        position = checkpoints.restore(trainer)
        done = int(trainer.state.step)
        _announce(run, done)
        log = MetricsLog(run.folder.metrics, done)
        if done >= run.steps:
            return _validate(run, recognizer, done)
        loader = Loader(run.examples, run.structure.model.sample_rate, trainer.row_multiple)
        stream = loader.stream(
            itertools.islice(run.plan.after(position), run.steps - done), run.config.data.workers
        )
        with closing(stream), Progress(done, run.steps, settings.log_every) as progress:
            for record, loaded in _steps(run, stream):
                log.write(record)
                progress.update(record)
                _stop_if_stuck(run, record)
                step = record["step"]
                due = step == run.steps or step % settings.validate_every == 0
                if due and (evaluation := _validate(run, recognizer, step)):
                    log.write(_validation_record(step, evaluation))
                if step == run.steps or step % settings.save_every == 0:
                    # The model comes first, so that a run whose last checkpoint exists is complete.
                    replace(run.bundle, parameters=trainer.parameters).save(run.folder.model)
                    checkpoints.save(trainer, loaded.position)
    if run.bad_rows or run.short_rows:
        _log.warning(
            "left out: %d bad rows, %d utterances too short for their labels",
            len(run.bad_rows),
            len(run.short_rows),
        )
    return evaluation


def _announce(run: Run, done: int) -> None:
    trained = sum(value.size for value in run.trainer.state.trained.values())
    total = sum(map(math.prod, run.structure.shapes.values()))
    minutes = sum(example.utterance.seconds for example in run.examples) / 60
    _log.info(
        "%s: training %s of %s parameters in %s on %d %s device(s)",
        run.bundle.family.name,
        f"{trained:,}",
        f"{total:,}",
        run.structure.precision,
        jax.local_device_count(),
        jax.default_backend(),
    )
    _log.info(
        "%d utterances, %.1f minutes, %d tokens in the vocabulary, %d buckets, %d steps",
        len(run.examples),
        minutes,
        len(run.bundle.tokenizer),
        len(run.plan.buckets),
        run.steps,
    )
    if done:
        _log.info(
            "%s: %s at step %d", run.folder.path, "resuming" if done < run.steps else "already finished", done
        )


def _steps(run: Run, stream: Iterator[LoadedBatch]) -> Iterator[tuple[dict[str, Any], LoadedBatch]]:
    """Runs each step and yields its record, while the trainer's state is that step's."""
    trainer = run.trainer
    while True:
        began, compiling = time.perf_counter(), trainer.compile_seconds
        if (loaded := next(stream, None)) is None:
            return
        waited = time.perf_counter() - began
        run.bad_rows.add(loaded.unreadable.values())
        metrics, step = jax.device_get((trainer.step(loaded.batch), trainer.state.step))
        numbers = loaded.batch.utterances
        short = numbers[(numbers >= 0) & ~metrics.pop("usable")].tolist()
        run.short_rows.add(short, " once sped up")
        record = {"step": int(step), "epoch": loaded.position.epoch}
        yield (
            record
            | {name: value.item() for name, value in metrics.items()}
            | {
                "too_short": len(short),
                "unreadable": len(loaded.unreadable),
                "audio_seconds": int(loaded.batch.audio.lengths.sum()) / run.structure.model.sample_rate,
                "data_wait_seconds": round(waited, 6),
                "step_seconds": round(time.perf_counter() - began - (trainer.compile_seconds - compiling), 6),
                "compilations": trainer.compilations,
            },
            loaded,
        )


def _stop_if_stuck(run: Run, record: dict[str, Any]) -> None:
    if (
        record["skipped"]
        and (count := int(run.trainer.state.skipped_in_a_row)) >= run.config.train.max_skipped
    ):
        if math.isfinite(record["loss"] + record["grad_norm"]):
            cause = "the batches hold no labels to learn from; check the transcripts"
        else:
            cause = (
                f"the gradient is not finite in {run.structure.precision}; "
                "lower optimizer.learning_rate or use a wider precision"
            )
        raise InputError(f"step {record['step']}: {count} steps in a row were skipped, as {cause}")


def _validate(run: Run, recognizer: Recognizer, step: int) -> Evaluation | None:
    if not run.valid:
        return None
    recognizer.parameters = run.trainer.parameters
    evaluation = evaluate(recognizer, run.valid, run.bundle.tokenizer.normalizer)
    for problem in evaluation.problems:
        _log.warning("%s; not scored", problem)
    score = evaluation.score
    if not score.utterances:
        _log.warning("step %d: no validation utterance could be scored", step)
        return None
    _log.info(
        "step %d: validation WER %.2f%%, CER %.2f%% on %d utterances",
        step,
        score.wer,
        score.cer,
        score.utterances,
    )
    if score.empty_hypotheses > score.utterances / 2:
        _log.warning(
            "%d of %d hypotheses are empty: usual early on; "
            "if it lasts, train longer or change optimizer.learning_rate",
            score.empty_hypotheses,
            score.utterances,
        )
    return evaluation


def _validation_record(step: int, evaluation: Evaluation) -> dict[str, Any]:
    score = evaluation.score
    return {
        "step": step,
        "valid_wer": score.wer,
        "valid_cer": score.cer,
        "valid_utterances": score.utterances,
        "valid_unscored": len(evaluation.problems),
        "valid_empty_share": score.empty_hypotheses / score.utterances,
    }
