"""Reads and writes wav2vec2 models as folders of the transformers library."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.files import write_json
from jaxspeech.io.settings import parse_settings
from jaxspeech.io.text_files import read_json
from jaxspeech.io.transformers_folder import feature_extractor_settings, optional_settings
from jaxspeech.io.weights.mapping import (
    Links,
    Tensors,
    changed,
    linear,
    norm,
    read_parameters,
    reading,
    stacked,
    tensor,
    write_parameters,
)
from jaxspeech.io.weights.tensors import holds_weights, read_transformers_tensors, write_tensors
from jaxspeech.models.family import Described, Imported
from jaxspeech.models.wav2vec2.model import Pretraining, Wav2Vec2Config
from jaxspeech.text.tokenizer import CharacterTokenizer, Tokenizer
from jaxspeech.text.transformers_vocabulary import save_for_transformers, tokenizer_from_transformers

_log = logging.getLogger(__name__)

_Settings = TypeVar("_Settings")

_AUDIO_SETTINGS = {"sample_rate": "sampling_rate", "normalize_audio": "do_normalize"}
_SETTINGS = {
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
_HEAD, _MASK = {"head": linear("lm_head")}, {"mask_vector": tensor("masked_spec_embed")}
_OLD_SPELLINGS = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}


def describe_transformers(folder: Path) -> Described | None:
    """Reads the settings of a wav2vec2 model saved by transformers. Any other kind of `folder` gives None."""
    if (settings := optional_settings(folder / "config.json")).get("model_type") != "wav2vec2":
        return None
    config = _config(folder, settings)
    # Only the weights show for certain whether there is a CTC head. Until they are here, the class must do.
    has_head = not holds_weights(folder) and "Wav2Vec2ForCTC" in str(settings.get("architectures"))
    tokens = len(_tokenizer(folder)) if has_head else 0
    return Described(config, tokens, lambda: import_transformers(folder), (folder / "vocab.json").is_file())


def import_transformers(folder: Path) -> Imported:
    settings = read_json(folder / "config.json")
    config, tensors = _config(folder, settings), _tensors(folder)
    mapping, has_head = _encoder(config), "lm_head.weight" in tensors
    if "quantizer.codevectors" in tensors and not has_head:
        config = replace(config, pretraining=_parsed(folder, Pretraining, _PRETRAINING_SETTINGS, settings))
        mapping["pretraining"] = _pretraining(config.pretraining)
    absent = () if "masked_spec_embed" in tensors else ("mask_vector",)
    tokenizer = _tokenizer(folder) if has_head else None
    mapping |= (_HEAD if has_head else {}) | ({} if absent else _MASK)
    with reading(folder):
        parameters = read_parameters(mapping, tensors)
    if tensors:
        _log.warning("%s: tensors that a CTC model does not use: %s", folder, ", ".join(sorted(tensors)))
    return Imported(config, tokenizer, parameters, absent)


def export_transformers(
    folder: Path, config: Wav2Vec2Config, tokenizer: Tokenizer, parameters: Mapping[str, Any]
) -> None:
    if not isinstance(tokenizer, CharacterTokenizer):
        raise InputError(f"transformers' CTC tokeniser takes characters, not {tokenizer.kind}")
    if config.criterion.kind == "mmi":
        raise InputError("an LF-MMI model decodes with its bigram, for which transformers has no place")
    save_for_transformers(tokenizer, folder)
    # transformers expects a mask vector only if time or channel masking is on.
    masks = _MASK if config.time_mask_share or config.channel_mask_share else {}
    encoder = write_parameters(_encoder(config) | masks, parameters)
    tensors = {f"wav2vec2.{name}": array for name, array in encoder.items()}
    tensors |= write_parameters(_HEAD, parameters)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    ids = {token: index for index, token in enumerate(tokenizer.tokens) if token in tokenizer.reserved}
    model = {
        "architectures": ["Wav2Vec2ForCTC"],
        "model_type": "wav2vec2",
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.blank,
        "bos_token_id": ids.get("<s>"),
        "eos_token_id": ids.get("</s>"),
    }
    audio = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "processor_class": "Wav2Vec2Processor",
        "feature_size": 1,
        "padding_value": 0.0,
        # transformers' group norm ignores the attention mask, so its group-norm models are given none.
        "return_attention_mask": config.feature_norm == "layer",
    }
    write_json(folder / "config.json", model | _renamed(_SETTINGS, config))
    write_json(folder / "preprocessor_config.json", audio | _renamed(_AUDIO_SETTINGS, config))


def _renamed(names: dict[str, str], config: Wav2Vec2Config) -> dict[str, Any]:
    return {theirs: getattr(config, ours) for ours, theirs in names.items()}


def _config(folder: Path, settings: dict[str, Any]) -> Wav2Vec2Config:
    settings = settings | feature_extractor_settings(folder)
    for key, supported in _ONLY_SUPPORTED.items():
        if settings.get(key, supported) != supported:
            raise InputError(f"{folder / 'config.json'}: {key} = {settings[key]!r} is not supported")
    if not settings.get("apply_spec_augment", True):
        settings = settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    return _parsed(folder, Wav2Vec2Config, _AUDIO_SETTINGS | _SETTINGS, settings)


def _parsed(
    folder: Path, kind: type[_Settings], names: dict[str, str], settings: dict[str, Any]
) -> _Settings:
    with located(folder / "config.json"):
        return parse_settings(kind, {ours: settings[key] for ours, key in names.items() if key in settings})


def _tokenizer(folder: Path) -> Tokenizer:
    if (tokenizer := tokenizer_from_transformers(folder)) is None:
        raise InputError(f"{folder}: has a CTC head but no vocab.json; copy in the processor's files")
    return tokenizer


def _tensors(folder: Path) -> Tensors:
    tensors = {}
    for name, array in read_transformers_tensors(folder).items():
        for new, old in _OLD_SPELLINGS.items():
            name = name.replace(new, old)
        tensors[name.removeprefix("wav2vec2.")] = array
    return tensors


def _modules(names: dict[str, str], prefix: str = "") -> Links:
    return {
        ours: (norm if ours.endswith("norm") else linear)(prefix + theirs) for ours, theirs in names.items()
    }


def _encoder(config: Wav2Vec2Config) -> Links:
    mapping = _modules(_OTHER_MODULES)
    for index, taps in enumerate(config.feature_taps):
        layer = f"feature_extractor.conv_layers.{index}"
        convolution = linear(f"{layer}.conv", (taps, -1), config.feature_bias)
        mapping[f"feature_encoder.convolutions.{index}"] = convolution
        if index == 0 or config.feature_norm == "layer":
            mapping[f"feature_encoder.norms.{index}"] = norm(f"{layer}.layer_norm")
    blocks = stacked(lambda index: _modules(_BLOCK_MODULES, f"encoder.layers.{index}."), config.layers)
    return mapping | {"position": _position(), "blocks": blocks}


def _position() -> Links:
    direction = changed(
        tensor(f"{_POSITION}.weight_v"),
        lambda weight: weight.reshape(-1, weight.shape[1], *weight.shape[1:]).transpose(0, 3, 2, 1),
        lambda ours: np.concatenate(ours.transpose(0, 3, 2, 1)),
    )
    magnitude = changed(
        tensor(f"{_POSITION}.weight_g"), lambda weight: weight.reshape(-1, 1, 1), np.transpose
    )
    return {"direction": direction, "magnitude": magnitude, "bias": tensor(f"{_POSITION}.bias")}


def _pretraining(config: Pretraining) -> Links:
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
