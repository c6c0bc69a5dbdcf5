"""What a run says at its start, and records of each step."""

import logging
import math
import shlex
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import exists
from jaxspeech.data.loader import LoadedBatch
from jaxspeech.text.quoting import quote
from jaxspeech.train.config import SYNTHETIC_DIGITS
from jaxspeech.train.memory import process_bytes
from jaxspeech.train.prepare import Run

_log = logging.getLogger(__name__)

_WIDEST_GAP = 1.0


def announce(run: Run) -> None:
    trainer, data = run.trainer, run.config.data
    trained = sum(value.size for value in trainer.state.trained.values())
    total = sum(map(math.prod, run.structure.shapes.values()))
    spread = f" in {jax.process_count()} processes" * (jax.process_count() > 1)
    spread += ", sharded" * (run.config.train.sharding == "fsdp")
    _log.info(
        f"{run.bundle.family.name}: training {trained:,} of {total:,} parameters in "
        f"{run.structure.precision} on {jax.device_count()} {jax.default_backend()} device(s){spread}"
    )
    _log.info(
        f"{len(run.examples)} utterances, {run.examples.seconds().sum() / 60:.1f} minutes, "
        f"{len(run.bundle.tokenizer)} tokens in the vocabulary, "
        f"{len(run.plan.buckets)} buckets, {run.steps} steps"
    )
    if data.valid is None and data.train != SYNTHETIC_DIGITS:
        _log.info("no data.valid: %d training utterances are held out for validation", len(run.dataset.valid))
    if data.durations == "manifest":
        _log.info("lengths are taken from the manifest; each clip is checked when it is loaded")
    if run.config.train.patience and not run.dataset.valid:
        _log.warning("train.patience has no effect, as there is nothing to validate on")
    longest = run.plan.buckets[-1]
    if longest.rows < (places := jax.device_count() * trainer.accumulation(longest.samples)):
        _log.warning(
            f"some batches have {longest.rows} rows to share among {places} devices and "
            f"micro-batches, which leaves some idle; raise {data.size_keys}"
        )


def step_record(run: Run, loaded: LoadedBatch, metrics: dict[str, Any], unreadable: int) -> dict[str, Any]:
    """From the step's metrics, on the host. Names the rows that proved too short."""
    numbers, samples = metrics.pop("utterances"), metrics.pop("samples")
    short = numbers[(numbers >= 0) & ~metrics.pop("usable")].tolist()
    run.short_rows.add(short, " once sped up" * (max(run.config.data.speeds) > 1))
    if (gaps := metrics.pop("gaps", None)) is not None:
        metrics["forward_backward_gap"] = gaps.max()
        _warn_of_gaps(run, int(metrics["step"]), numbers, gaps)
    real = int(samples.sum(dtype="int64"))
    return {
        "step": int(metrics.pop("step")),
        "epoch": loaded.position.epoch,
        **{name: value.item() for name, value in metrics.items()},
        "too_short": len(short),
        "unreadable": unreadable,
        "audio_seconds": real / run.structure.model.sample_rate,
        "padding_share": round(1 - real / (len(samples) * loaded.batch.audio.values.shape[1]), 4),
        "compilations": run.trainer.compilations,
        "host_memory_gb": round(process_bytes() / 1e9, 4),
    }


def _warn_of_gaps(run: Run, step: int, numbers: np.ndarray, gaps: np.ndarray) -> None:
    if len(wide := np.flatnonzero(gaps > _WIDEST_GAP)):
        worst = wide[gaps[wide].argmax()]
        utterance, others = run.examples[numbers[worst]].utterance, len(wide) - 1
        _log.warning(
            "step %d: %s: the forward and backward totals of utterance %s differ by %.3g%s; the network's "
            "outputs are huge, so consider a lower optimizer.learning_rate",
            *(step, utterance.where, quote(utterance.id), gaps[worst]),
            f", and those of {others} more by over {_WIDEST_GAP:g}" * bool(others),
        )


def stuck(run: Run, record: dict[str, Any]) -> InputError | None:
    count = int(run.trainer.state.skipped_in_a_row) if record["skipped"] else 0
    if count < run.config.train.max_skipped:
        return None
    if math.isfinite(record["loss"] + record["grad_norm"]):
        cause = "the batches hold no labels to learn from; check the transcripts"
    else:
        cause = (
            f"the gradient is not finite in {run.structure.precision}; "
            "lower optimizer.learning_rate, or find what overflows with "
            f"jaxspeech audit AUDIO --model {shlex.quote(_saved_model(run))} "
            f"--precision {shlex.quote(str(run.structure.precision))}"
        )
    return InputError(f"step {record['step']}: {count} steps in a row were skipped, as {cause}")


def _saved_model(run: Run) -> str:
    return str(run.folder.path) if exists(run.folder.model) else run.config.init or "MODEL"
