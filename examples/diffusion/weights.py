"""Converts between the model's parameters and the tensors of diffusers, for whole models and for adapters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from safetensors import safe_open
from safetensors.numpy import save_file

from examples.diffusion.files import reading
from examples.diffusion.model import StableDiffusion
from jaxspeech import Convolution, InputError, Linear

ADAPTER_FILE = "pytorch_lora_weights.safetensors"
_FILES = {"unet": "diffusion_pytorch_model", "vae": "diffusion_pytorch_model", "text_encoder": "model"}
_SAMPLERS = {
    ".downsample.": ".downsamplers.0.conv.",
    ".upsample.": ".upsamplers.0.",
    ".to_out.": ".to_out.0.",
}
# For each part, these map pieces of our dotted names to diffusers' own, which have more levels.
_THEIRS = {
    "unet": _SAMPLERS
    | {
        ".time_in.": ".time_embedding.linear_1.",
        ".time_out.": ".time_embedding.linear_2.",
        ".block.": ".transformer_blocks.0.",
        ".ff_in.": ".ff.net.0.proj.",
        ".ff_out.": ".ff.net.2.",
    },
    "vae": _SAMPLERS | {".attention_norm.": ".attentions.0.group_norm.", ".attention.": ".attentions.0."},
    "text_encoder": {
        ".token_embedding.": ".text_model.embeddings.token_embedding.",
        ".position_embedding.": ".text_model.embeddings.position_embedding.",
        ".layers.": ".text_model.encoder.layers.",
        ".fc1.": ".mlp.fc1.",
        ".fc2.": ".mlp.fc2.",
        ".final_layer_norm.": ".text_model.final_layer_norm.",
    },
}
# The released autoencoders have these older names.
_OLDER = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}


def read_weights(folder: Path) -> dict[str, jax.Array]:
    """Returns the parameters of all three parts. Tensors are read one at a time, to save memory."""
    parameters = {}
    for part in _FILES:
        with reading(path := _weight_file(folder, part)), safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118 (the file is no dictionary)
                if not name.endswith("position_ids"):
                    ours, value = parameter_of(part, name, file.get_tensor(name))
                    parameters[ours] = jax.device_put(value.astype(np.float32, order="C")).block_until_ready()
    return parameters


def parameter_of(part: str, name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    """Returns our name and layout for the tensor `name` in the file of `part`."""
    if part == "text_encoder":  # transformers 5 leaves this prefix out.
        name = f"text_model.{name.removeprefix('text_model.')}"
    backwards = {theirs: ours for ours, theirs in _THEIRS[part].items()}
    module, _, kind = _renamed(f"{part}.{name}", _OLDER, backwards).rpartition(".")
    if kind == "weight":
        kind = "scale" if tensor.ndim == 1 else "table" if module.endswith("_embedding") else "kernel"
    if tensor.ndim == 4:
        return f"{module}.{kind}", tensor.transpose(2, 3, 1, 0).reshape(-1, len(tensor))
    return f"{module}.{kind}", tensor.T


def write_weights(folder: Path, model: StableDiffusion) -> None:
    for part, stem in _FILES.items():
        tensors = {}
        for path, layer in nnx.iter_modules(getattr(model, part)):
            for kind, value in vars(layer).items():
                if isinstance(value, nnx.Variable):
                    name = _their_name((part, *path), "bias" if kind == "bias" else "weight")
                    tensors[name.removeprefix(f"{part}.")] = _tensor(layer, value[...], kind == "kernel")
        save_file(tensors, folder / part / f"{stem}.safetensors", {"format": "pt"})


def write_adapter(folder: Path, model: StableDiffusion) -> Path:
    """Writes the model's LoRA weights for `load_lora_weights`. They include their scale."""
    tensors = {}
    for path, layer in nnx.iter_modules(model):
        if isinstance(layer, Linear) and (factors := layer.adapter()):
            down, up = _tensor(layer, factors[0], True), _tensor(layer, factors[1], False)
            tensors[_their_name(path, "lora_A.weight")] = down
            tensors[_their_name(path, "lora_B.weight")] = up.reshape(*up.shape, *[1] * (down.ndim - 2))
    save_file(tensors, folder / ADAPTER_FILE, {"format": "pt"})
    return folder / ADAPTER_FILE


def _weight_file(folder: Path, part: str) -> Path:
    for variant in ("", ".fp16", ".bf16"):
        if (path := folder / part / f"{_FILES[part]}{variant}.safetensors").exists():
            return path
    raise InputError(
        f"{folder / part}: has no {_FILES[part]}.safetensors; diffusers' save_pretrained writes one"
    )


def _renamed(name: str, *tables: Mapping[str, str]) -> str:
    for table in tables:
        for old, new in table.items():
            name = name.replace(old, new)
    return name


def _their_name(path: tuple[Any, ...], kind: str) -> str:
    return _renamed(".".join(map(str, (*path, kind))), _THEIRS[path[0]])


def _tensor(layer: nnx.Module, value: Any, reads_patches: bool) -> np.ndarray:
    value = np.asarray(value, np.float32)
    if reads_patches and isinstance(layer, Convolution):
        return np.ascontiguousarray(
            value.reshape(layer.size, layer.size, -1, value.shape[1]).transpose(3, 2, 0, 1)
        )
    return np.ascontiguousarray(value.T)
