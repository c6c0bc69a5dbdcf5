"""Maps Whisper's parameters to the tensors of transformers' `WhisperForConditionalGeneration`, and back."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.io.weights import mapping
from jaxspeech.io.weights.mapping import Links, Tensors
from jaxspeech.models.whisper.config import WhisperConfig

_EMBEDDING = "model.decoder.embed_tokens.weight"
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}


def _attention(ours: str, theirs: str) -> dict[str, str]:
    names = {f"{ours}.{name}": f"{theirs}.{projection}" for name, projection in _PROJECTIONS.items()}
    return names | {f"{ours}_norm": f"{theirs}_layer_norm"}


_FEED_FORWARD = {
    "feed_forward.expand": "fc1",
    "feed_forward.contract": "fc2",
    "feed_forward_norm": "final_layer_norm",
}
_ENCODER_BLOCK = _attention("attention", "self_attn") | _FEED_FORWARD
_BLOCKS = {
    "encoder": _ENCODER_BLOCK,
    "decoder": _ENCODER_BLOCK | _attention("cross_attention", "encoder_attn"),
}
PEFT_NAMES = {
    f"{side}.blocks.{ours}": f"model.{side}.layers.{{}}.{theirs}"
    for side, modules in _BLOCKS.items()
    for ours, theirs in modules.items()
} | {f"{side}.norm": f"model.{side}.layer_norm" for side in _BLOCKS}


def from_tensors(source: Path, config: WhisperConfig, texts: int, tensors: Tensors) -> Tensors:
    """Converts transformers' tensors for a model with `texts` text tokens, and empties `tensors`."""
    with mapping.reading(source):
        output = tensors.pop("proj_out.weight", None)
        if output is not None and not np.array_equal(tensors.setdefault(_EMBEDDING, output), output):
            raise InputError(f"{source}: proj_out differs from embed_tokens, but Whisper ties the two")
        parameters = mapping.read_parameters(_model(config, texts), tensors)
    mapping.discard_unused(source, tensors)
    return parameters


def to_tensors(config: WhisperConfig, texts: int, parameters: Mapping[str, Any]) -> Tensors:
    tensors = mapping.write_parameters(_model(config, texts), parameters)
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def _model(config: WhisperConfig, texts: int) -> Links:
    embedding = mapping.changed(
        mapping.transposed(_EMBEDDING),
        lambda table: {"texts": table[:, :texts], "controls": table[:, texts:]},
        lambda tables: np.concatenate([tables["texts"], tables["controls"]], axis=1),
    )
    convolutions = {
        f"{ours}_convolution": mapping.linear(f"model.encoder.conv{number}", axes=(3, -1))
        for number, ours in enumerate(("first", "second"), 1)
    }
    return {
        "encoder": _side("encoder", config.encoder.layers) | convolutions,
        "decoder": _side("decoder", config.decoder.layers) | {"embedding": embedding},
    }


def _side(side: str, layers: int) -> Links:
    return {
        "positions": mapping.tensor(f"model.{side}.embed_positions.weight"),
        "blocks": mapping.stacked(partial(_block, side), layers),
        "norm": mapping.norm(f"model.{side}.layer_norm"),
    }


def _block(side: str, layer: int) -> Links:
    def link(ours: str, theirs: str) -> Links:
        module = f"model.{side}.layers.{layer}.{theirs}"
        return (
            mapping.norm(module)
            if ours.endswith("_norm")
            else mapping.linear(module, bias=".key" not in ours)
        )

    return {ours: link(ours, theirs) for ours, theirs in _BLOCKS[side].items()}
