"""Reads a transformers folder."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.files import read_json
from jaxspeech.core.settings import parse_settings
from jaxspeech.models.family import Imported
from jaxspeech.models.wav2vec2.config import Pretraining, Wav2Vec2Config
from jaxspeech.text.transformers_vocabulary import tokenizer_from_transformers
from jaxspeech.weights.tensors import read_transformers_tensors

_log = logging.getLogger(__name__)

_Settings = TypeVar("_Settings")

_SETTINGS = {
    "sample_rate": "sampling_rate",
    "normalize_audio": "do_normalize",
    "feature_channels": "conv_dim",
    "feature_taps": "conv_kernel",
    "feature_strides": "conv_stride",
    "feature_bias": "conv_bias",
    "feature_norm": "feat_extract_norm",
    "norm_first": "do_stable_layer_norm",
    "norm_epsilon": "layer_norm_eps",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "position_taps": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
    "projection_dropout": "feat_proj_dropout",
    "dropout": "hidden_dropout",
    "attention_dropout": "attention_dropout",
    "activation_dropout": "activation_dropout",
    "final_dropout": "final_dropout",
    "layer_drop": "layerdrop",
    "time_mask_share": "mask_time_prob",
    "time_mask_span": "mask_time_length",
    "channel_mask_share": "mask_feature_prob",
    "channel_mask_span": "mask_feature_length",
}
_PRETRAINING_SETTINGS = {
    "negatives": "num_negatives",
    "groups": "num_codevector_groups",
    "entries": "num_codevectors_per_group",
    "code_width": "codevector_dim",
    "final_width": "proj_codevector_dim",
    "feature_dropout": "feat_quantizer_dropout",
    "contrast_temperature": "contrastive_logits_temperature",
    "diversity_weight": "diversity_loss_weight",
}
_ONLY_SUPPORTED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "add_adapter": False,
    "adapter_attn_dim": None,
}
_BLOCK_MODULES = {
    "attention.query": "attention.q_proj",
    "attention.key": "attention.k_proj",
    "attention.value": "attention.v_proj",
    "attention.output": "attention.out_proj",
    "attention_norm": "layer_norm",
    "feed_forward.expand": "feed_forward.intermediate_dense",
    "feed_forward.contract": "feed_forward.output_dense",
    "feed_forward_norm": "final_layer_norm",
}
_OTHER_MODULES = {
    "feature_norm": "feature_projection.layer_norm",
    "projection": "feature_projection.projection",
    "norm": "encoder.layer_norm",
}
PEFT_NAMES = {
    "head": "lm_head",
    **{ours: f"wav2vec2.{theirs}" for ours, theirs in _OTHER_MODULES.items()},
    **{f"blocks.{ours}": f"wav2vec2.encoder.layers.{{}}.{theirs}" for ours, theirs in _BLOCK_MODULES.items()},
}
_POSITION = "encoder.pos_conv_embed.conv"
_OLD_SPELLINGS = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}


def import_transformers(folder: Path) -> Imported | None:
    """None if the folder holds another kind of model."""
    path = folder / "config.json"
    if not path.is_file() or (settings := read_json(path)).get("model_type") != "wav2vec2":
        return None
    config = _config(folder, settings)
    tensors = _Tensors(folder)
    try:
        parameters = _encoder(tensors, config)
        if "quantizer.codevectors" in tensors.unused and "lm_head.weight" not in tensors.unused:
            config = replace(
                config, pretraining=_parsed(folder, Pretraining, _PRETRAINING_SETTINGS, settings)
            )
            parameters |= _pretraining(tensors, config)
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{folder}: the weights' shapes do not fit config.json: {first_line(error)}"
        ) from error
    absent: list[str] = []
    if "masked_spec_embed" in tensors.unused:
        parameters["mask_vector"] = tensors.take("masked_spec_embed")
    else:
        absent.append("mask_vector")
    tokenizer = tokenizer_from_transformers(folder) if "lm_head.weight" in tensors.unused else None
    if tokenizer is None and "lm_head.weight" in tensors.unused:
        raise InputError(f"{folder}: has a CTC head but no vocab.json; copy in the processor's files")
    if tokenizer is not None:
        parameters |= tensors.module("head", "lm_head")
    if tensors.unused:
        _log.warning(
            "%s: tensors that a CTC model does not use: %s", folder, ", ".join(sorted(tensors.unused))
        )
    return Imported(config, tokenizer, parameters, tuple(absent))


def _config(folder: Path, settings: dict[str, Any]) -> Wav2Vec2Config:
    if (path := folder / "preprocessor_config.json").is_file():
        settings = settings | read_json(path)
    if (path := folder / "processor_config.json").is_file():
        settings = settings | read_json(path).get("feature_extractor", {})
    for key, supported in _ONLY_SUPPORTED.items():
        if settings.get(key, supported) != supported:
            raise InputError(f"{folder / 'config.json'}: {key} = {settings[key]!r} is not supported")
    if not settings.get("apply_spec_augment", True):
        settings = settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    return _parsed(folder, Wav2Vec2Config, _SETTINGS, settings)


def _parsed(
    folder: Path, kind: type[_Settings], names: dict[str, str], settings: dict[str, Any]
) -> _Settings:
    try:
        return parse_settings(kind, {ours: settings[key] for ours, key in names.items() if key in settings})
    except InputError as error:
        raise InputError(f"{folder / 'config.json'}: {error}") from error


class _Tensors:
    """Hands out each tensor once, so that what is missing or left over is known."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unused: dict[str, np.ndarray] = {}
        for name, tensor in read_transformers_tensors(folder).items():
            for new, old in _OLD_SPELLINGS.items():
                name = name.replace(new, old)
            self.unused[name.removeprefix("wav2vec2.")] = tensor

    def take(self, name: str) -> np.ndarray:
        if name not in self.unused:
            raise InputError(f"{self.folder}: the weights lack {name}, which config.json calls for")
        return np.asarray(self.unused.pop(name), np.float32)

    def module(self, ours: str, theirs: str, bias: bool = True) -> dict[str, np.ndarray]:
        """A norm, a linear layer (out, in) or a convolution (out, in, taps); ours are (taps * in, out)."""
        weight = self.take(f"{theirs}.weight")
        if weight.ndim == 1:
            found = {f"{ours}.scale": weight}
        else:
            found = {f"{ours}.kernel": weight.T.reshape(-1, len(weight))}
        return found | {f"{ours}.bias": self.take(f"{theirs}.bias")} if bias else found


def _encoder(tensors: _Tensors, config: Wav2Vec2Config) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for ours, theirs in _OTHER_MODULES.items():
        found |= tensors.module(ours, theirs)
    for index in range(len(config.feature_channels)):
        layer = f"feature_extractor.conv_layers.{index}"
        found |= tensors.module(f"feature_encoder.convolutions.{index}", f"{layer}.conv", config.feature_bias)
        if index == 0 or config.feature_norm == "layer":
            found |= tensors.module(f"feature_encoder.norms.{index}", f"{layer}.layer_norm")
    direction = tensors.take(f"{_POSITION}.weight_v")
    by_group = direction.reshape(-1, direction.shape[1], *direction.shape[1:])
    found["position.direction"] = by_group.transpose(0, 3, 2, 1)
    found["position.magnitude"] = tensors.take(f"{_POSITION}.weight_g").reshape(-1, 1, 1)
    found["position.bias"] = tensors.take(f"{_POSITION}.bias")
    for ours, theirs in _BLOCK_MODULES.items():
        layers = [
            tensors.module(f"blocks.{ours}", f"encoder.layers.{index}.{theirs}")
            for index in range(config.layers)
        ]
        found |= {name: np.stack([layer[name] for layer in layers]) for name in layers[0]}
    return found


def _pretraining(tensors: _Tensors, config: Wav2Vec2Config) -> dict[str, np.ndarray]:
    shape = (config.pretraining.groups, config.pretraining.entries, -1)
    return {
        "pretraining.quantizer.codebook": tensors.take("quantizer.codevectors").reshape(shape),
        **tensors.module("pretraining.quantizer", "quantizer.weight_proj"),
        **tensors.module("pretraining.target", "project_q"),
        **tensors.module("pretraining.guess", "project_hid"),
    }
