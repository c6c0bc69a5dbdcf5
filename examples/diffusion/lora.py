"""Trains a LoRA adapter on a folder of images, and draws pictures with one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

import jaxspeech
from examples.diffusion.folder import read_config, read_model, read_tokenizer
from examples.diffusion.images import CaptionedImages
from examples.diffusion.model import Config, Sampling, StableDiffusion
from examples.diffusion.tokenizer import ClipTokenizer
from examples.diffusion.weights import write_adapter

# The rank, the targets and the rates are those of diffusers' own LoRA script. Every summary is on.
SETTINGS = {
    "output": "runs/diffusion_lora",
    "data.batch_rows": 1,
    "lora.rank": 4,
    "lora.targets": ["unet.*.to_*"],
    "optimizer.learning_rate": 1e-4,
    "optimizer.clip_norm": 1.0,
    "train.steps": 1000,
    "train.keep_every": 100,
    "summaries.preset": "all",
}


@dataclass(frozen=True)
class Drawing:
    """How pictures are sampled. The size is also that of the training images, and None is the model's own."""

    prompts: Sequence[str] = ()
    size: int | None = None
    steps: int = Sampling.steps
    guidance: float = Sampling.guidance
    seed: int = 0

    def size_for(self, config: Config) -> int:
        size = config.unet.sample_size * config.vae.factor if self.size is None else self.size
        unit = config.vae.factor * 2 ** (len(config.unet.block_out_channels) - 1)
        if size <= 0 or size % unit:
            raise jaxspeech.InputError(f"the size must be a positive multiple of {unit}, not {size}")
        return size

    def sampling(self, config: Config, tokenizer: ClipTokenizer, otherwise: Sequence[str] = ()) -> Sampling:
        config.scheduler.check_steps(self.steps)
        empty, *prompts = map(tuple, tokenizer(["", *(self.prompts or otherwise)]).tolist())
        return Sampling(tuple(prompts), empty, self.size_for(config), self.steps, self.guidance, self.seed)


def train(
    folder: Path, images: Path, settings: Mapping[str, Any], drawing: Drawing, valid: Path | None = None
) -> jaxspeech.Fitted[StableDiffusion]:
    """Adapts the model in `folder`. The run's folder also gets the samples, and the adapter for diffusers."""
    by_epochs = {"train.steps": None} if "train.epochs" in settings else {}
    config, settings = read_config(folder), SETTINGS | by_epochs | dict(settings)
    targets = [targets] if isinstance(targets := settings["lora.targets"], str) else targets
    if not all(str(each).startswith(("unet", "text_encoder")) for each in targets or [""]):
        raise jaxspeech.InputError(
            "diffusers adapts no VAE, so each of lora.targets must start with unet or text_encoder"
        )
    if settings.get("lora.full") or not settings["lora.rank"]:
        raise jaxspeech.InputError(
            "diffusers loads only low-rank weights; keep lora.rank, and set no lora.full"
        )
    tokenizer, size = read_tokenizer(folder, config), drawing.size_for(config)
    examples, held_out = (
        CaptionedImages(images, tokenizer, size),
        valid and CaptionedImages(valid, tokenizer, size),
    )
    shown = drawing.sampling(config, tokenizer, otherwise=examples.captions[:1])
    model = read_model(folder, config)
    model.shown = shown

    def save_samples(step: int, summaries: Mapping[str, Any]) -> None:
        if samples := summaries.get("pictures/samples"):
            save_sheet([samples.values], Path(settings["output"]).expanduser() / "samples" / f"{step:06}.png")

    fitted = jaxspeech.fit(model, examples, settings, valid=held_out, callbacks=[save_samples])
    write_adapter(fitted.folder, fitted.model)
    return fitted


def sample(folder: Path, adapter: Path | None, drawing: Drawing) -> np.ndarray:
    """Returns a uint8 image for each prompt. `adapter` is a run's folder, or its adapter.safetensors."""
    config = read_config(folder)
    sampling, model = drawing.sampling(config, read_tokenizer(folder, config)), read_model(folder, config)
    if adapter:
        model = jaxspeech.restore(model, adapter)
    return np.asarray(jax.jit(StableDiffusion.sample, static_argnums=1)(model, sampling))


def save_sheet(rows: Sequence[np.ndarray], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.concatenate([np.concatenate(row, axis=1) for row in rows])).save(path)
