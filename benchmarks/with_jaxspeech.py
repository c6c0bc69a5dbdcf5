"""Our side: the model's pure functions, and the trainer that `jaxspeech train` uses."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxspeech
from benchmarks import mmi
from benchmarks.workload import CLIP_NORM, LEARNING_RATE, LORA_RANK, Side, Workload
from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.core.policy import Precision
from jaxspeech.models.zoo import open_model
from jaxspeech.nn.lora import DOWN, adapted, is_low_rank
from jaxspeech.training.config import LoopConfig, OptimizerConfig
from jaxspeech.training.speech.config import Config
from jaxspeech.training.trainer import Trainer


def prepare(work: Workload) -> Side:
    described = (f"jax {jax.__version__}", jax.default_backend(), _accelerator_peak_bytes)
    audio = jaxspeech.Padded.from_rows(list(work.audio()))
    bundle, precision = open_model(work.source), Precision.parse(work.precision)
    if (work.model, work.task) == ("tdnn_lstm", "forward"):
        return Side(*described, mmi.loss_with_gradient(work, bundle))
    if work.task == "forward":
        structure = bundle.structure(precision)

        @jax.jit
        def forward(parameters: Parameters, audio: jaxspeech.Padded) -> jax.Array:
            model = structure.bind(parameters)
            if work.model == "wav2vec2":
                return model(audio).values
            emissions = model.decode(audio)
            return emissions.tokens.with_values(emissions.confidences).filled().max(axis=1)

        return Side(*described, lambda: np.asarray(forward(bundle.parameters, audio)))
    bundle = replace(bundle, config=_for_training(bundle.config, work))
    optimizer = OptimizerConfig(LEARNING_RATE, "constant", warmup_steps=0, clip_norm=CLIP_NORM)
    config = Config(
        optimizer=optimizer, train=LoopConfig(freeze=("feature_encoder",) * (work.model == "wav2vec2"))
    )
    structure, parameters = bundle.structure(precision), bundle.parameters
    if work.task == "lora":
        structure = Structure(
            adapted(structure.model, Lora(LORA_RANK, targets=("blocks",), full=("head",))), precision
        )
        for name, value in structure.initialize(0, filter(is_low_rank, structure.shapes)).items():
            parameters[name] = (
                np.broadcast_to(work.lora_down(value.shape[1]), value.shape) if name.endswith(DOWN) else value
            )
    trainer = Trainer(structure, parameters, config, 1, jax.local_devices()[:1])
    labels = mmi.labels(work) if work.model == "tdnn_lstm" else list(work.labels())
    batch = jaxspeech.Batch(audio, jaxspeech.Padded.from_rows(labels), jnp.arange(work.rows))

    def step() -> np.ndarray:
        metrics, _ = jax.block_until_ready((trainer.step(batch), trainer.state))
        return np.array([metrics["loss"], metrics["grad_norm"]])

    return Side(*described, step)


def _for_training(config: Any, work: Workload) -> Any:
    if work.model == "tdnn_lstm":
        return replace(config, dropout=work.dropout)
    if work.model == "wav2vec2":
        sites = ("dropout", "attention_dropout", "activation_dropout", "projection_dropout", "final_dropout")
        return replace(config, **dict.fromkeys(sites, work.dropout), layer_drop=0.0, time_mask_share=0.0)
    encoder, decoder = (
        replace(part, dropout=work.dropout, attention_dropout=work.dropout)
        for part in (config.encoder, config.decoder)
    )
    return replace(
        config, encoder=encoder, decoder=decoder, sampling_ratio=config.sampling_ratio * (work.dropout > 0)
    )


def _accelerator_peak_bytes() -> int:
    return int(jax.local_devices()[0].memory_stats()["peak_bytes_in_use"])
