"""The checks of training: fast forms against plain ones, devices against one, resuming, and speed."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxspeech.core.model import Batch, Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.doctor.findings import Check, Failed, Skipped
from jaxspeech.io.determinism import is_deterministic
from jaxspeech.io.loading import Position
from jaxspeech.models.zoo import find_family
from jaxspeech.ops.forms import plain_forms, target
from jaxspeech.ops.kernel_trial import TOLERANCE, is_too_old
from jaxspeech.training.checkpoints import Checkpoints, checksums, described
from jaxspeech.training.config import LoopConfig, OptimizerConfig, Settings
from jaxspeech.training.monitor.speed import peak_flops
from jaxspeech.training.trainer import Trainer

_STEPS = 4
_ROUNDING = 1e-3
_TOKENS = 32
_PLAIN_LOOP = LoopConfig()
_LABELS_A_SECOND = 6
# The rows on each device, their seconds, and the layers of wav2vec2-base with which speed is measured.
_TIMED_ON_CPU, _TIMED_ON_ACCELERATOR = (2, 4, 2), (16, 15, 12)


class _Run:
    """Trains a model on one batch of noise, whose rows have different lengths unless `is_ragged` is false."""

    def __init__(
        self,
        model: Model,
        precision: str,
        rows: int,
        seconds: float,
        loop: LoopConfig = _PLAIN_LOOP,
        devices: Any = None,
        is_ragged: bool = True,
    ) -> None:
        structure = Structure(model, Precision.parse(precision))
        settings = Settings(optimizer=OptimizerConfig(schedule="constant", warmup_steps=0), train=loop)
        self.trainer = Trainer(structure, structure.initialize(0), settings, _STEPS, devices)
        own = self.trainer.placement.local_rows(rows, self.trainer.max_micro_batches)
        self.batch = self.trainer.place(_noise(own, seconds, model.sample_rate, is_ragged))

    def steps(self, count: int) -> np.ndarray:
        """Returns each step's loss and gradient norm."""
        metrics = [self.trainer.step(self.batch) for _ in range(count)]
        return np.array([[float(each["loss"]), float(each["grad_norm"])] for each in metrics])


class TrainingChecks:
    """Every host must run these, in the same order. Checkpoints go in `folder`, which all hosts must see."""

    def __init__(self, folder: Path | None) -> None:
        family, self._folder = find_family("wav2vec2"), folder
        # Each device then has a row in each of two micro-batches.
        self._small = partial(
            _Run, family.model(family.examples[0], _TOKENS, 0), rows=2 * jax.device_count(), seconds=1
        )

    def __iter__(self) -> Iterator[Check]:
        checks = {
            "fast forms against plain": self._against_plain_forms,
            "devices against one": self._against_one_device,
            "devices in half precision": self._in_half_precision,
            "FSDP and accumulation": self._sharded_and_accumulated,
            "resuming": self._resume,
            "speed": _speed,
        }
        return (Check(name, run, has_collectives=True) for name, run in checks.items())

    @cached_property
    def _reference(self) -> np.ndarray:
        return self._on_one_device("f32").steps(_STEPS)

    def _on_one_device(self, precision: str) -> _Run:
        return self._small(precision, devices=jax.local_devices()[:1])

    def _on_several_devices(self, precision: str) -> _Run:
        if jax.device_count() == 1:
            raise Skipped("there is one device")
        return self._small(precision)

    def _against_plain_forms(self) -> str:
        with plain_forms():
            plain = self._on_one_device("f32").steps(_STEPS)
        return _compared(self._reference, plain)

    def _against_one_device(self) -> str:
        return _compared(self._on_several_devices("f32").steps(_STEPS), self._reference)

    def _in_half_precision(self) -> str:
        """Only half precision uses the fused kernels, which each device then runs on its own rows."""
        half = "f16" if is_too_old() else "bf16"
        several, one = (run(half).steps(1) for run in (self._on_several_devices, self._on_one_device))
        # In float16, the first gradient may overflow while the loss scale settles.
        kept = 1 if half == "f16" else 2
        return _compared(several[:, :kept], one[:, :kept], TOLERANCE)

    def _sharded_and_accumulated(self) -> str:
        run = self._small("f32", loop=LoopConfig(accumulate=2, sharding="fsdp"))
        return _compared(run.steps(_STEPS), self._reference)

    def _resume(self) -> str:
        if self._folder is None:
            raise Skipped("several hosts need --scratch, with a folder that all can see")
        checkpoints, first, second = Checkpoints(self._folder), self._small("auto"), self._small("auto")
        first.steps(_STEPS)
        checkpoints.start_saving(_STEPS, {"state": first.trainer.state}, Position()).close()
        arrays, _, saved = checkpoints.read(_STEPS, {"state": described(second.trainer.state)})
        checkpoints.verify(_STEPS, arrays, saved)
        second.trainer.state = arrays["state"]
        unbroken, resumed = first.steps(_STEPS), second.steps(_STEPS)
        if len({str(checksums(run.trainer.parameters)) for run in (first, second)}) == 1:
            return "the same weights as an unbroken run, bit for bit"
        if target() != "gpu" or is_deterministic():
            raise Failed("the weights differ from those of an unbroken run")
        return f"{_compared(resumed[:1, :1], unbroken[:1, :1])}; for the same bits, use --deterministic"


def _speed() -> str:
    rows, seconds, layers = _TIMED_ON_CPU if target() == "cpu" else _TIMED_ON_ACCELERATOR
    family, rows = find_family("wav2vec2"), rows * jax.device_count()
    model = family.model(replace(family.config(), layers=layers, layer_drop=0.0), _TOKENS, 0)
    run = _Run(model, "auto", rows, seconds, LoopConfig(freeze=("feature_encoder",)), is_ragged=False)
    peak, times = peak_flops(run.trainer), []
    for _ in range(1 + _STEPS):
        began = time.perf_counter()
        if not np.isfinite(run.steps(1)[0, 0]):
            raise Failed("the loss is not finite")
        times.append(time.perf_counter() - began)
    taken = statistics.median(times[1:])
    rate = run.trainer.last_flops / taken
    work = f"wav2vec2-base with {layers} layers, on {rows} x {seconds} s"
    return f"{work}: {1000 * taken:.0f} ms a step, {rate / 1e12:.3g} TFLOP/s, {rate / peak:.0%} of peak"


def _compared(found: np.ndarray, expected: np.ndarray, tolerance: float = _ROUNDING) -> str:
    if not (error := np.max(abs(found / expected - 1))) <= tolerance:
        raise Failed(f"losses or gradient norms differ by {error:.2g} of their size")
    return f"losses and gradient norms within {error:.1e}"


def _noise(numbers: Sequence[int], seconds: float, rate: int, is_ragged: bool) -> Batch:
    """Makes the given rows of a batch. A row depends only on its number, so each host can make its own."""
    samples, labels, rows = int(seconds * rate), int(seconds * _LABELS_A_SECOND), []
    for generator in map(np.random.default_rng, numbers):
        share = generator.uniform(0.3, 1) if is_ragged else 1
        audio = 0.1 * generator.standard_normal(int(share * samples), np.float32)
        rows.append((audio, generator.integers(1, _TOKENS, int(share * labels), np.int32)))
    clips, texts = zip(*rows, strict=True)
    numbered: Any = np.array(numbers, np.int32)
    return Batch(Padded.from_rows(clips, samples), Padded.from_rows(texts, labels), numbered)
