"""Our side: the recogniser's pure function, and the trainer that `jaxspeech train` uses."""

import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

import jaxspeech
from benchmarks.workload import CLIP_NORM, LEARNING_RATE, MODEL, Side, Workload
from jaxspeech.core.policy import Precision
from jaxspeech.ops.product import linear
from jaxspeech.train.config import Config, LoopConfig, OptimizerConfig
from jaxspeech.train.trainer import Trainer
from jaxspeech.zoo import open_model


def prepare(work: Workload) -> Side:
    described = (f"jax {jax.__version__}", jax.default_backend(), _accelerator_peak_bytes)
    audio = jaxspeech.Padded.from_rows(list(work.audio()))
    if work.task == "forward":
        recognizer = jaxspeech.load(MODEL, work.precision)
        forward = jax.jit(recognizer.apply)
        return Side(*described, lambda: np.asarray(forward(recognizer.parameters, audio).values))
    bundle = open_model(MODEL)
    sites = ("dropout", "attention_dropout", "activation_dropout", "projection_dropout", "final_dropout")
    changes = dict.fromkeys(sites, work.dropout) | {"layer_drop": 0.0, "time_mask_share": 0.0}
    bundle = replace(bundle, config=replace(bundle.config, **changes))
    optimizer = OptimizerConfig(LEARNING_RATE, "constant", warmup_steps=0, clip_norm=CLIP_NORM)
    config = Config(optimizer=optimizer, train=LoopConfig(freeze=("feature_encoder",)))
    trainer = Trainer(
        bundle.structure(Precision.parse(work.precision)),
        bundle.parameters,
        config,
        1,
        jax.local_devices()[:1],
    )
    batch = jaxspeech.Batch(audio, jaxspeech.Padded.from_rows(list(work.labels())), jnp.arange(work.rows))

    def step() -> np.ndarray:
        metrics, _ = jax.block_until_ready((trainer.step(batch), trainer.state))
        return np.array([metrics["loss"], metrics["grad_norm"]])

    return Side(*described, step)


def _accelerator_peak_bytes() -> int:
    return int(jax.local_devices()[0].memory_stats()["peak_bytes_in_use"])


def product_rate(precision: str, size: int = 2048) -> float:
    """The best FLOP/s of one large matrix product: the limit for any model."""
    policy, matrix = Precision.parse(precision).default, jnp.ones((size, size))
    multiply = jax.jit(lambda left, right: linear(left, right, policy))
    times = []
    for _ in range(8):
        began = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)
