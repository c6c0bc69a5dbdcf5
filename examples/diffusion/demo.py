"""A small Stable Diffusion learns to draw shapes on paper, and a float16 adapter turns them to neon."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import pre_tokenizers

import jaxspeech
from examples.diffusion import drawings, lora
from examples.diffusion.autoencoder import Autoencoder, AutoencoderConfig
from examples.diffusion.drawings import PROMPTS
from examples.diffusion.folder import read_tokenizer, write_model
from examples.diffusion.images import CaptionedImages
from examples.diffusion.model import Config, StableDiffusion, from_bytes
from examples.diffusion.schedule import Schedule
from examples.diffusion.text_encoder import TextEncoderConfig
from examples.diffusion.tokenizer import END, START, WORD_END
from examples.diffusion.unet import UNetConfig

# This prompt is left out of the adapter's training data, to show that the style carries over.
_UNSEEN = "a blue cross"
_DRAWING = lora.Drawing(PROMPTS * 4, steps=10, guidance=1.0)


def small_config(width: int, tokens: int) -> Config:
    levels = ("CrossAttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "CrossAttnUpBlock2D")
    unet = UNetConfig(
        (width, width), *levels, 32, drawings.SIDE // 4, 2, 1, norm_num_groups=4, use_linear_projection=True
    )
    return Config(
        unet,
        AutoencoderConfig((8, 16, 16), norm_num_groups=2, scaling_factor=1.0),
        TextEncoderConfig(tokens, 32, 64, 1, 2, 6, "gelu"),
        Schedule(prediction_type="v_prediction", steps_offset=1),
    )


class Reconstruction(jaxspeech.Trainable):
    """Trains an autoencoder alone, before the U-Net can learn on its latents."""

    def __init__(self, config: AutoencoderConfig) -> None:
        self.vae = Autoencoder(config)

    def loss(self, batch: jaxspeech.Rows, keys: jaxspeech.Keys | None = None) -> jaxspeech.Losses:
        mean, deviation = self.vae.encode(images := from_bytes(batch.values["image"]))
        keys = keys or jaxspeech.Keys.derive(0, 0, batch.numbers)
        noise = jax.vmap(lambda key: jax.random.normal(key, mean.shape[1:]))(keys.rows)
        errors = jnp.square(self.vae.decode(mean + deviation * noise) - images)
        divergence = (mean**2 + deviation**2 - 1) / 2 - jnp.log(deviation)
        terms = {"pixels": errors, "divergence": 1e-3 * divergence}
        return jaxspeech.Losses({name: batch.term(each.mean(axis=(1, 2, 3))) for name, each in terms.items()})


def write_tokenizer(folder: Path) -> int:
    """Writes a CLIP tokeniser in which each word of the prompts is one token, and returns its size."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    # Longer words merge first, or the "re" of "red" would break up "green".
    spelt = [[*word[:-1], word[-1] + WORD_END] for word in sorted(drawings.WORDS, key=len, reverse=True)]
    merges = dict.fromkeys(("".join(word[:end]), word[end]) for word in spelt for end in range(1, len(word)))
    tokens = [*letters, *(letter + WORD_END for letter in letters), *map("".join, merges), START, END]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, merges), ""]))
    return len(tokens)


def pretrain(output: Path, steps: int, width: int) -> Path:
    """Trains the base model from scratch, and returns the diffusers folder to which it is written."""
    folder = output / "model"
    config = small_config(width, write_tokenizer(folder / "tokenizer"))
    length = {"model_max_length": config.text_encoder.max_position_embeddings}
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps(length))
    tokenizer = read_tokenizer(folder, config)
    paper, neon = (
        list(CaptionedImages(output / "images" / style, tokenizer, drawings.SIDE))
        for style in ("paper", "neon")
    )
    shared = {"optimizer.learning_rate": 4e-3, "train.log_every": 200}
    first = {"output": output / "autoencoder", "data.batch_rows": 8, "train.steps": -(-steps // 2)}
    model = StableDiffusion(config)
    model.vae = jaxspeech.fit(Reconstruction(config.vae), paper + neon, shared | first).model.vae
    second = {"output": output / "base", "data.batch_rows": 16, "train.steps": steps, "train.freeze": "vae"}
    write_model(folder, jaxspeech.fit(model, paper, shared | second).model)
    return folder


def run(output: Path, steps: int, width: int, grid: int) -> None:
    drawings.write_folder(output / "images/paper", "paper", PROMPTS)
    drawings.write_folder(
        neon := output / "images/neon", "neon", [each for each in PROMPTS if each != _UNSEEN]
    )
    folder = pretrain(output, steps, width)
    settings = {
        "output": output / "neon",
        "precision": "f16",
        "data.batch_rows": 16,
        "lora.rank": 8,
        "lora.targets": "unet",
        "lora.base_precision": "f16",
        "optimizer.learning_rate": 4e-3,
        "train.steps": -(-steps // 2),
        "train.keep_every": max(steps // 16, 1),
        "train.log_every": 200,
    }
    adapted = lora.train(folder, neon, settings, lora.Drawing(PROMPTS, steps=10, guidance=1.0))
    landscape, rows = adapted.landscape(grid=grid, samples=16), []
    for name, style, adapter in (("base", "paper", None), ("adapted", "neon", adapted.folder)):
        found = drawings.nearest(images := lora.sample(folder, adapter, _DRAWING))
        glowing = sum(style == "neon" for _, style in found)
        right = sum(prompt == asked for (prompt, _), asked in zip(found, _DRAWING.prompts, strict=True))
        print(
            f"{name}: of {len(images)} samples, {glowing} are neon and {right} show what the prompt asks for"
        )
        rows += [np.stack([drawings.draw(prompt, style) for prompt in PROMPTS]), images[: len(PROMPTS)]]
    lora.save_sheet(
        [row.repeat(3, axis=1).repeat(3, axis=2) for row in rows], sheet := output / "samples.png"
    )
    print(f"{sheet} has drawings and samples on paper, then in neon; see {landscape} too. Next:")
    print(f"  tensorboard --logdir {output}\n  jaxspeech report {output / 'base'} {adapted.folder}")
