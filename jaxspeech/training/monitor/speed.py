"""Measures a step's throughput, and the share of the devices' peak FLOP/s that it reaches."""

import time
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.training.trainer import Trainer

# The makers' figures for dense 16-bit products, in TFLOP/s, by `device_kind`.
_PEAKS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v5p": 459,
    "TPU v6 lite": 918,
    "TPU v6e": 918,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200": 989,
}
_SIDES = (1024, 2048, 4096)
_LONG_ENOUGH_SECONDS = 0.004
_TRIES = 4


def peak_flops(trainer: Trainer, stated_teraflops: float | None = None) -> float:
    """Returns peak FLOP/s, summed over devices. A host's CPU devices share cores, so they count as one."""
    device = trainer.placement.local_devices[0]
    count = jax.process_count() if device.platform == "cpu" else trainer.placement.mesh.size
    if stated := stated_teraflops or _PEAKS.get(device.device_kind):
        return float(count * stated * 1e12)
    return float(count * _measured(device, trainer.structure.precision.default.compute_dtype))


def speed_facts(record: dict[str, Any], flops: int, seconds: float, peak: float) -> dict[str, float]:
    """Returns a step's useful FLOPs, its utilisation of `peak` FLOP/s, and its audio seconds per second.

    `record` holds the step's metrics. The useful FLOPs are `flops` less the share spent on padding.
    """
    useful = round(flops * (1 - record.get("padding_share", 0)))
    facts = {"model_flops": useful, "flop_utilization": float(f"{useful / seconds / peak:.4g}")}
    if "audio_seconds" in record:
        facts["audio_seconds_per_second"] = round(record["audio_seconds"] / seconds, 3)
    return facts


@cache
def _measured(device: Any, dtype: Any) -> float:
    """Measures a device's peak FLOP/s by timing ever larger matrix products, until one is long enough."""
    multiply = jax.jit(lambda left, right: jnp.matmul(left, right, preferred_element_type=jnp.float32))
    for side in _SIDES:
        square, times = jax.device_put(np.ones((side, side), dtype), device), []
        for _ in range(_TRIES):
            began = time.perf_counter()
            multiply(square, square).block_until_ready()
            times.append(time.perf_counter() - began)
        if min(times) > _LONG_ENOUGH_SECONDS:
            break
    return 2 * side**3 / min(times)
