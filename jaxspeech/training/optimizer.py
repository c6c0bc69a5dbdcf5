"""The optimiser, which is AdamW or the user's own behind gradient clipping, and learning-rate schedules."""

import logging
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxspeech.core.errors import InputError
from jaxspeech.training.config import OptimizerConfig

_log = logging.getLogger(__name__)

Schedule = Callable[[Array], Array]
# A whole optimiser, or a function such as `optax.lion` that makes one from the run's schedule.
OwnOptimizer: TypeAlias = optax.GradientTransformation | Callable[[Schedule], optax.GradientTransformation]


def make_schedule(config: OptimizerConfig, steps: int) -> Schedule:
    """Returns the learning rate as a function of the number of updates completed so far.

    The first update of the warm-up and the last of the decay both get a rate above zero.
    """
    warmup = round(config.warmup_share * steps) if config.warmup_steps is None else config.warmup_steps

    def schedule(updates: Array) -> Array:
        done = jnp.clip((updates - warmup) / max(steps - warmup, 1), 0, 1)
        decay = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": 0.5 + 0.5 * jnp.cos(jnp.pi * done),
            "inverse_sqrt": jnp.sqrt(max(warmup, 1) / jnp.maximum(updates + 1, warmup)),
            "tri_stage": jnp.minimum(1, 2 * (1 - done)),
        }[config.schedule]
        return config.learning_rate * jnp.minimum(1, (updates + 1) / max(warmup, 1)) * jnp.asarray(decay)

    return schedule


def warn_of_long_warmup(config: OptimizerConfig, steps: int) -> None:
    if (warmup := config.warmup_steps or 0) >= max(steps, 2):
        _log.warning(
            f"optimizer.warmup_steps={warmup} covers all {steps} steps of the run, so the learning rate only "
            f"rises, and ends at {config.learning_rate * steps / warmup:.3g}, {100 * steps / warmup:.3g}% of "
            "optimizer.learning_rate; shorten the warm-up, or train for longer"
        )


def make_optimizer(
    config: OptimizerConfig, schedule: Schedule, own: OwnOptimizer | None = None
) -> optax.GradientTransformationExtraArgs:
    """Returns gradient clipping followed by the user's `own` optimiser, or else by AdamW."""
    optimizer = _adamw(config, schedule) if own is None else own(schedule) if callable(own) else own
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optimizer.gradient_transformation()
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(
            f"the optimizer function returned {type(optimizer).__name__}, not an optax optimiser"
        )
    by_value = [optax.clip(config.clip_value)] if config.clip_value else []
    by_norm = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    return optax.chain(*by_value, by_norm, optimizer)


def _adamw(config: OptimizerConfig, schedule: Schedule) -> optax.GradientTransformation:
    """Returns AdamW, with weight decay on kernels only."""
    return optax.adamw(
        schedule,
        config.beta1,
        config.beta2,
        config.epsilon,
        weight_decay=config.weight_decay,
        mask=lambda parameters: {name: name.endswith("kernel") for name in parameters},
    )
