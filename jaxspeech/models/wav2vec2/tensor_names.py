"""Maps the family's parameters to transformers' tensors, whose names here lack the model's prefix."""

from collections.abc import Mapping

import numpy as np

from jaxspeech.io.weights.mapping import Link, Links, batch_norm, changed, linear, norm, stacked, tensor
from jaxspeech.models.wav2vec2.model import Pretraining, Wav2Vec2Config

HEAD, MASK = {"head": linear("lm_head")}, {"mask_vector": tensor("masked_spec_embed")}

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
_ADAPTER_MODULES = {
    "adapter.norm": "adapter_layer.norm",
    "adapter.reduce": "adapter_layer.linear_1",
    "adapter.restore": "adapter_layer.linear_2",
}
_GATE_MODULES = {"attention.gate": "attention.gru_rel_pos_linear"}
_POSITION = "encoder.pos_conv_embed"

ADAPTER_PARAMETERS = tuple(
    f"blocks.{module}.{name}"
    for module in _ADAPTER_MODULES
    for name in ("scale" if module.endswith("norm") else "kernel", "bias")
)


def peft_names(config: Wav2Vec2Config) -> Mapping[str, str]:
    layer = f"{config.variant}.encoder.layers.{{}}"
    return {
        "head": "lm_head",
        **{ours: f"{config.variant}.{theirs}" for ours, theirs in _outer_modules(config).items()},
        **{f"blocks.{ours}": f"{layer}.{theirs}" for ours, theirs in _block_modules(config).items()},
    }


def language_tensors(config: Wav2Vec2Config) -> set[str]:
    """Returns the names of the tensors that belong to one language: the adapters' and the head's."""
    layers = (f"encoder.layers.{index}" for index in range(config.layers))
    modules = ["lm_head", *(f"{layer}.{module}" for layer in layers for module in _ADAPTER_MODULES.values())]
    return {f"{module}.{name}" for module in modules for name in ("weight", "bias")}


def encoder_links(config: Wav2Vec2Config) -> Links:
    mapping = _modules(_outer_modules(config))
    for index, taps in enumerate(config.feature_taps):
        layer = f"feature_extractor.conv_layers.{index}"
        convolution = linear(f"{layer}.conv", (taps, -1), config.feature_bias)
        mapping[f"feature_encoder.convolutions.{index}"] = convolution
        if index == 0 or config.feature_norm == "layer":
            mapping[f"feature_encoder.norms.{index}"] = norm(f"{layer}.layer_norm")
    if config.variant == "wavlm":  # The first layer holds the table, and all layers use it.
        mapping["relative_bias"] = tensor("encoder.layers.0.attention.rel_attn_embed.weight")
    blocks = stacked(lambda index: _block(config, f"encoder.layers.{index}."), config.layers)
    return mapping | {"position": _position(config), "blocks": blocks}


def pretraining_links(config: Pretraining) -> Links:
    codebook = changed(
        tensor("quantizer.codevectors"),
        lambda vectors: vectors.reshape(config.groups, config.entries, -1),
        lambda ours: np.concatenate(ours)[None],
    )
    return {
        "quantizer": linear("quantizer.weight_proj") | {"codebook": codebook},
        "target": linear("project_q"),
        "guess": linear("project_hid"),
    }


def _outer_modules(config: Wav2Vec2Config) -> dict[str, str]:
    before = {"feature_norm": "feature_projection.layer_norm"} if config.projection_norm else {}
    return before | {"projection": "feature_projection.projection", "norm": "encoder.layer_norm"}


def _block_modules(config: Wav2Vec2Config) -> dict[str, str]:
    gate = _GATE_MODULES if config.variant == "wavlm" else {}
    return _BLOCK_MODULES | gate | (_ADAPTER_MODULES if config.adapter_width else {})


def _modules(names: dict[str, str], prefix: str = "") -> Links:
    return {
        ours: (norm if ours.endswith("norm") else linear)(prefix + theirs) for ours, theirs in names.items()
    }


def _block(config: Wav2Vec2Config, prefix: str) -> Links:
    mapping = _modules(_block_modules(config), prefix)
    if config.variant == "wavlm":
        scale = tensor(f"{prefix}attention.gru_rel_pos_const")
        mapping["attention.gate_scale"] = changed(scale, np.ravel, lambda ours: ours.reshape(1, -1, 1, 1))
    return mapping


def _position(config: Wav2Vec2Config) -> Links:
    bias = {"bias": tensor(f"{_POSITION}.conv.bias")}
    if config.position_batch_norm:
        return bias | {"kernel": _grouped("weight"), "norm": batch_norm(f"{_POSITION}.batch_norm")}
    magnitude = changed(
        tensor(f"{_POSITION}.conv.weight_g"), lambda weight: weight.reshape(-1, 1, 1), np.transpose
    )
    return bias | {"direction": _grouped("weight_v"), "magnitude": magnitude}


def _grouped(name: str) -> Link:
    return changed(
        tensor(f"{_POSITION}.conv.{name}"),
        lambda weight: weight.reshape(-1, weight.shape[1], *weight.shape[1:]).transpose(0, 3, 2, 1),
        lambda ours: np.concatenate(ours.transpose(0, 3, 2, 1)),
    )
