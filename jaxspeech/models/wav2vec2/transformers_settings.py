"""Converts between the family's settings and the config files of transformers' wav2vec2, HuBERT and WavLM."""

from pathlib import Path
from typing import Any, TypeVar

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.files import write_json
from jaxspeech.io.settings import parse_settings
from jaxspeech.io.transformers_folder import feature_extractor_settings
from jaxspeech.models.wav2vec2.model import Pretraining, Wav2Vec2Config
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.phonemes import PhonemeTokenizer

_Settings = TypeVar("_Settings")

# Each variant has the name of its `model_type`, which is also the prefix of its encoder's tensors.
CTC_CLASSES = {"wav2vec2": "Wav2Vec2ForCTC", "hubert": "HubertForCTC", "wavlm": "WavLMForCTC"}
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
# transformers ignores these keys in the config of another variant.
_VARIANT_SETTINGS = {
    "wav2vec2": {},
    "hubert": {"projection_norm": "feat_proj_layer_norm", "position_batch_norm": "conv_pos_batch_norm"},
    "wavlm": {"relative_buckets": "num_buckets", "relative_distance": "max_bucket_distance"},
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
_ONLY_SUPPORTED = {"hidden_act": "gelu", "feat_extract_activation": "gelu", "add_adapter": False}


def read_config(folder: Path, settings: dict[str, Any]) -> Wav2Vec2Config:
    """Returns the family's settings for a folder whose config.json holds `settings`."""
    variant = settings["model_type"]
    settings = settings | feature_extractor_settings(folder) | {"model_type": variant}
    for key, supported in _ONLY_SUPPORTED.items():
        if settings.get(key, supported) != supported:
            raise InputError(f"{folder / 'config.json'}: {key} = {settings[key]!r} is not supported")
    if not settings.get("apply_spec_augment", True):
        settings = settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    names = {"variant": "model_type"} | _AUDIO_SETTINGS | _SETTINGS | _VARIANT_SETTINGS[variant]
    # transformers builds adapters only in pre-norm blocks, and never in WavLM's.
    if settings.get("adapter_attn_dim") and settings.get("do_stable_layer_norm") and variant != "wavlm":
        names["adapter_width"] = "adapter_attn_dim"
    return _parsed(folder, Wav2Vec2Config, names, settings)


def read_pretraining(folder: Path, settings: dict[str, Any]) -> Pretraining:
    return _parsed(folder, Pretraining, _PRETRAINING_SETTINGS, settings)


def write_config(
    folder: Path, config: Wav2Vec2Config, tokenizer: CharacterTokenizer | PhonemeTokenizer
) -> None:
    ids = {token: index for index, token in enumerate(tokenizer.tokens) if token in tokenizer.reserved}
    model: dict[str, Any] = {
        "architectures": [CTC_CLASSES[config.variant]],
        "model_type": config.variant,
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.blank,
        "bos_token_id": ids.get("<s>"),
        "eos_token_id": ids.get("</s>"),
    }
    if config.adapter_width:
        model["adapter_attn_dim"] = config.adapter_width
    audio = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "processor_class": "Wav2Vec2Processor",
        "feature_size": 1,
        "padding_value": 0.0,
        # transformers' group norm ignores the attention mask, so its group-norm models are given none.
        "return_attention_mask": config.feature_norm == "layer",
    }
    write_json(
        folder / "config.json", model | _renamed(_SETTINGS | _VARIANT_SETTINGS[config.variant], config)
    )
    write_json(folder / "preprocessor_config.json", audio | _renamed(_AUDIO_SETTINGS, config))


def _renamed(names: dict[str, str], config: Wav2Vec2Config) -> dict[str, Any]:
    return {theirs: getattr(config, ours) for ours, theirs in names.items()}


def _parsed(
    folder: Path, kind: type[_Settings], names: dict[str, str], settings: dict[str, Any]
) -> _Settings:
    with located(folder / "config.json"):
        return parse_settings(kind, {ours: settings[key] for ours, key in names.items() if key in settings})
