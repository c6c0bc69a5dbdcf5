"""Reads and writes a model as a diffusers folder."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic

from examples.diffusion import weights
from examples.diffusion.files import read_json, reading
from examples.diffusion.model import Config, StableDiffusion
from examples.diffusion.tokenizer import ClipTokenizer
from jaxspeech import InputError

_CLASSES = {
    "unet": ("diffusers", "UNet2DConditionModel"),
    "vae": ("diffusers", "AutoencoderKL"),
    "text_encoder": ("transformers", "CLIPTextModel"),
    "scheduler": ("diffusers", "DDIMScheduler"),
    "tokenizer": ("transformers", "CLIPTokenizer"),
}
# These settings would change the result without changing a tensor's shape, so no other check would notice.
_REQUIRED: dict[str, dict[str, Any]] = {
    "unet": {
        "act_fn": "silu",
        "addition_embed_type": None,
        "center_input_sample": False,
        "class_embed_type": None,
        "downsample_padding": 1,
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "mid_block_scale_factor": 1,
        "resnet_out_scale_factor": 1,
        "resnet_skip_time_act": False,
        "time_embedding_act_fn": None,
        "timestep_post_act": None,
    },
    "vae": {"act_fn": "silu", "shift_factor": None},
    "text_encoder": {"use_attention_mask": False},
    "scheduler": {"trained_betas": None, "rescale_betas_zero_snr": False},
}


def read_config(folder: Path) -> Config:
    if not (folder / "unet").is_dir():
        raise InputError(
            f"{folder}: is not a diffusers folder, which has unet, vae, text_encoder and tokenizer"
        )
    parts = {part: read_json(_config_path(folder, part)) for part in _REQUIRED}
    for part, required in _REQUIRED.items():
        for key, value in required.items():
            if (found := parts[part].get(key, value)) != value:
                cause = f"{key} is {found!r}, but Stable Diffusion 1.x and 2.x have {value!r}"
                raise InputError(f"{_config_path(folder, part)}: {cause}")
    try:
        config = pydantic.TypeAdapter(Config).validate_python(parts)
    except pydantic.ValidationError as error:
        (part, *keys), cause = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise InputError(": ".join(map(str, [_config_path(folder, str(part)), *keys[:1], cause]))) from error
    if config.unet.in_channels != config.vae.latent_channels:
        cause = "in_channels is not the VAE's latent_channels, as in a model for inpainting or depth"
        raise InputError(f"{_config_path(folder, 'unet')}: {cause}")
    return config


def read_tokenizer(folder: Path, config: Config) -> ClipTokenizer:
    return ClipTokenizer(folder / "tokenizer", config.text_encoder.max_position_embeddings)


def read_model(folder: Path, config: Config) -> StableDiffusion:
    with reading(folder):
        model = StableDiffusion(config)
    return model.with_weights(weights.read_weights(folder), str(folder.absolute()))


def write_model(folder: Path, model: StableDiffusion) -> None:
    """Writes all of a diffusers folder but its tokeniser."""
    parts, levels = asdict(model.config), len(model.config.vae.block_out_channels)
    parts["vae"] |= {
        "down_block_types": ["DownEncoderBlock2D"] * levels,
        "up_block_types": ["UpDecoderBlock2D"] * levels,
    }
    parts["scheduler"]["clip_sample"] = False
    for part, settings in parts.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        _config_path(folder, part).write_text(json.dumps(settings, indent=2))
    unused = {
        "safety_checker": [None, None],
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
    }
    index = {"_class_name": "StableDiffusionPipeline", **_CLASSES, **unused}
    (folder / "model_index.json").write_text(json.dumps(index, indent=2))
    weights.write_weights(folder, model)


def _config_path(folder: Path, part: str) -> Path:
    return folder / part / ("scheduler_config.json" if part == "scheduler" else "config.json")
