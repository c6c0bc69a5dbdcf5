"""Finds out, before the first step, whether the batches fit in memory, and in how many parts."""

import logging
import math
from collections.abc import Callable

import jax

from jaxspeech.core.errors import InputError
from jaxspeech.data.plan import Bucket
from jaxspeech.train import hosts
from jaxspeech.train.config import Config
from jaxspeech.train.memory import device_bytes, is_out_of_memory, step_bytes
from jaxspeech.train.prepare import Run
from jaxspeech.train.trainer import Trainer

_log = logging.getLogger(__name__)

# The rest is for validation, saving and fragmentation, and on a CPU for the process itself.
_USABLE_SHARES = {"cpu": 0.7}
_USABLE_SHARE = 0.9


def fit_batches(run: Run, should_stop: Callable[[], bool]) -> None:
    """With a fixed `train.accumulate`, only the longest bucket is checked, so that the run starts soon."""
    trainer, config, sample_rate = run.trainer, run.config, run.structure.model.sample_rate
    automatic = config.train.accumulate == "auto"
    room = min(hosts.exchange(_room(trainer, config, automatic)))
    parts = 1
    for bucket in run.plan.buckets[::-1][: None if automatic else 1]:
        most = -(-bucket.rows // trainer.placement.mesh.size)
        # Batches of equal seconds need about the same room, so the last split is a good first guess.
        guess = min(parts, most) if config.data.batch_seconds else 1
        parts = guess if automatic else trainer.accumulation(bucket.samples)
        while (needed := _needed(trainer, bucket, parts)) > room:
            if should_stop():
                return
            if not automatic or parts >= most:
                raise InputError(
                    _too_large(config, bucket.samples / sample_rate, needed, room, parts >= most)
                )
            # As few parts as halve the rows in each: more would only add empty rows.
            parts = -(-most // -(-trainer.placement.rows_a_device(bucket.rows, parts) // 2))
        trainer.accumulations[bucket.samples] = parts
        if should_stop():
            return
        if automatic:
            _log.info(
                f"batches of {bucket.rows} x {bucket.samples / sample_rate:.1f} s: {parts} micro-batch(es), "
                f"{needed / 1e9:.3g} of {room / 1e9:.3g} GB a device"
            )


def _room(trainer: Trainer, config: Config, automatic: bool) -> float:
    if config.train.memory_gb is not None:
        return config.train.memory_gb * 1e9
    share = _USABLE_SHARES.get(jax.default_backend(), _USABLE_SHARE) if automatic else 1
    return share * device_bytes(trainer.placement.local_devices)


def _needed(trainer: Trainer, bucket: Bucket, parts: int) -> float:
    try:
        needed: float = step_bytes(trainer.compiled(bucket, parts))
    except jax.errors.JaxRuntimeError as error:  # a TPU's compiler refuses a step that cannot fit
        if not is_out_of_memory(error):
            raise
        needed = math.inf
    return float(max(hosts.exchange(needed)))


def _too_large(config: Config, seconds: float, needed: float, room: float, one_row: bool) -> str:
    advice = (
        ["lower data.max_seconds"]
        if one_row
        else ["set train.accumulate=auto", f"lower {config.data.size_keys}"]
    )
    advice += ["set train.rematerialize=true"] * (not config.train.rematerialize)
    advice += ["set train.sharding=fsdp"] * (config.train.sharding != "fsdp" and jax.device_count() > 1)
    amount = f"{needed / 1e9:.3g} GB" if math.isfinite(needed) else "more"
    return (
        f"a step on clips of {seconds:.1f} s{', even one at a time,' * one_row} does not fit: a device has "
        f"{room / 1e9:.3g} GB for it, and it needs {amount}; {', or '.join(advice)}"
    )
