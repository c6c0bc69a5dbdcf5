"""Converts the settings of FunASR's Paraformer classes to a `ParaformerConfig`, and back."""

from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.models.funasr import settings
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.funasr.section import Section, renamed
from jaxspeech.models.funasr.settings import Settings
from jaxspeech.models.paraformer.config import (
    ParaformerConfig,
    ParallelDecoderConfig,
    SeacoConfig,
    StreamingConfig,
    TimestampsConfig,
)
from jaxspeech.models.paraformer.seaco import RANKING_LAYER
from jaxspeech.text.tokenizer import SentencePieceTokenizer, Tokenizer

# FunASR has one class for each optional part. Only SeACo's may have a second part, the timestamps.
_WITH_PART = {
    "streaming": "ParaformerStreaming",
    "timestamps": "BiCifParaformer",
    "hotwords": "ContextualParaformer",
    "seaco": "SeacoParaformer",
}
MODELS = ("Paraformer", *_WITH_PART.values())
_DECODERS = ("ParaformerSANMDecoder", "ContextualParaformerDecoder", "ParaformerSANDecoder")
_MODEL = {"length_weight": ("predictor_weight", 0.0), "sampling_ratio": ("sampling_ratio", 0.2)}
_PREDICTOR = {
    "scale": ("smooth_factor", 1.0),
    "threshold": ("noise_threshold", 0.0),
    "dropout": ("dropout", 0.1),
}
_SEACO = {
    "no_bias_token": ("NO_BIAS", 8377),
    "label_smoothing": ("seaco_lsm_weight", 0.0),
    "length_normalized_loss": ("seaco_length_normalized_loss", True),
}
_TIMESTAMPS = {
    "upsampling": ("upsample_times", 5),
    "reads_predictor": ("use_cif1_cnn", True),
    "scale": ("smooth_factor2", 1.0),
    "threshold": ("noise_threshold2", 0.0),
}


def paraformer_settings(folder: FunasrFolder) -> Settings:
    model, decoder = folder.section("model"), folder.section("decoder", *_DECODERS)
    predictor = folder.section("predictor", "CifPredictor", "CifPredictorV2", "CifPredictorV3")
    found = settings.shared(folder) | {
        **model.read(_MODEL),
        "decoder": _decoder(decoder),
        "timestamps": _timestamps(predictor) if predictor.kind == "CifPredictorV3" else {},
        "predictor": _predictor(predictor) | {"predicts_end": model.choose("predictor_bias", 0, 0, 1) == 1},
    }
    if decoder.kind == "ContextualParaformerDecoder":
        model.require(bias_encoder_type="lstm")
        found["hotwords"] = {"enabled": True}
    if folder.model == _WITH_PART["seaco"]:
        found["seaco"] = _seaco(model, folder.section("seaco_decoder", "ParaformerSANMDecoder"))
    if (encoder := folder.section("encoder")).kind == "SANMEncoderChunkOpt":
        model.require(decoder_attention_chunk_type="chunk")
        found["streaming"] = _streaming(encoder)
    return found


def _decoder(section: Section) -> Settings:
    if section.kind == "ParaformerSANDecoder":
        return settings.transformer_decoder(section, "embeds_id") | {"kind": "san"}
    taps, attending = section.take("kernel_size", 21), section.take("att_layer_num", 6)
    shift = settings.memory_shift(section)
    found = settings.transformer_decoder(section, "chunk_multiply_factor")
    return found | {
        "layers": attending,
        "layers_without_attention": max(found["layers"] - attending, 0),
        "taps": taps,
        "shift": taps // 2 if shift is None else shift,
    }


def _seaco(model: Section, decoder: Section) -> Settings:
    model.require(bias_encoder_type="lstm", bias_encoder_bid=False)
    decoder.choose("use_output_layer", True, False)
    decoder.choose("wo_input_layer", False, True)
    # `train_decoder` is not followed, as FunASR's loss lets a fine-tuning degrade the recogniser unnoticed.
    return model.read(_SEACO) | {"enabled": True, "decoder": _decoder(decoder)}


def _predictor(section: Section) -> Settings:
    first = section.kind == "CifPredictor"
    section.require(l_order=1, r_order=1, threshold=1.0)
    found = section.read(_PREDICTOR) | {
        "kind": "v1" if first else "v2",
        # With no tail FunASR rounds the sum, which a tail of one half does too.
        "tail": section.take("tail_threshold", 0.45 if first else 0.0) or 0.5,
    }
    section.close("idim", "tail_mask")
    return found


def _timestamps(section: Section) -> Settings:
    recurrent = section.choose("upsample_type", "cnn", "cnn", "cnn_blstm") == "cnn_blstm"
    return section.read(_TIMESTAMPS) | {"enabled": True, "recurrent": recurrent}


def _streaming(section: Section) -> Settings:
    lists: list[Any] = [
        section.take(key, [default])
        for key, default in zip(settings.CHUNK_KEYS, (16, 10, 0, 1, 1), strict=True)
    ]
    try:
        window, frames, behind, *histories = np.array(np.broadcast_arrays(*lists), int)
    except (TypeError, ValueError) as error:
        cause = "and the lists beside it are not numbers of one length"
        raise section.refusal("chunk_size", cause) from error
    names = ("frames", "ahead", "behind", "encoder_history", "decoder_history")
    sizes = (frames, window - frames - behind, behind, *histories)
    return {"enabled": True} | {name: each.tolist() for name, each in zip(names, sizes, strict=True)}


def funasr_config(config: ParaformerConfig, tokenizer: Tokenizer) -> Settings:
    """Returns the content of FunASR's config.yaml for a Paraformer, or raises if FunASR cannot run it."""
    parts = [name for name in _WITH_PART if getattr(config, name).enabled]
    if parts == ["timestamps", "seaco"]:
        parts = ["seaco"]
    if len(parts) > 1:
        raise InputError(f"no class of FunASR has both model.{parts[0]} and model.{parts[1]}")
    model = _WITH_PART[parts[0]] if parts else "Paraformer"
    _check_supported(config, tokenizer, model)
    found = {
        "model": model,
        **settings.shared_config(config, tokenizer.blank),
        **_predictor_config(config),
        "decoder": _decoder_class(config),
        "decoder_conf": _decoder_config(config.decoder),
    }
    found["model_conf"] |= renamed(_MODEL, config) | {"predictor_bias": int(config.predictor.predicts_end)}
    if config.hotwords.enabled or config.seaco.enabled:
        found["model_conf"]["inner_dim"] = config.encoder.width
    if config.seaco.enabled:
        found["model_conf"] |= _seaco_config(config.seaco, tokenizer.blank)
        ends = {"use_output_layer": False, "wo_input_layer": True}
        found["seaco_decoder"] = "ParaformerSANMDecoder"
        found["seaco_decoder_conf"] = _decoder_config(config.seaco.decoder) | ends
    if config.streaming.enabled:
        found |= {"frontend": "WavFrontendOnline", "encoder": "SANMEncoderChunkOpt"}
        found["encoder_conf"] |= _chunk_config(config.streaming) | {"input_layer": "pe_online"}
    return found


def _check_supported(config: ParaformerConfig, tokenizer: Tokenizer, model: str) -> None:
    times, usual, hotwords = config.timestamps, TimestampsConfig(), config.hotwords
    needs = {"model.predictor.tail above 0": config.predictor.tail > 0}
    if model != "Paraformer":  # The other classes join any tokens as if they were FunASR's own pieces.
        needs["tokenizer.kind=chinese"] = not isinstance(tokenizer, SentencePieceTokenizer)
    if times.enabled:
        needs["model.predictor.kind=v2"] = config.predictor.kind == "v2"
        for key in ("level", "lead", "longest"):
            default = getattr(usual, key)
            needs[f"model.timestamps.{key}={default}"] = getattr(times, key) == default
    if hotwords.enabled:
        needs["model.start_token=1"] = config.start_token == 1
        needs["model.hotwords.scale=1"] = hotwords.scale == 1
    if config.seaco.enabled:
        needs[f"model.seaco.shortlist={SeacoConfig.shortlist}"] = (
            config.seaco.shortlist == SeacoConfig.shortlist
        )
        needs[f"model.seaco.decoder.layers above {RANKING_LAYER}"] = (
            config.seaco.decoder.layers > RANKING_LAYER
        )
    if hotwords.enabled or config.seaco.enabled:
        needs["model.hotwords.bonus=0"] = hotwords.bonus == 0
    if unmet := [need for need, met in needs.items() if not met]:
        raise InputError(f"FunASR's {model} needs {' and '.join(unmet)}")


def _predictor_config(config: ParaformerConfig) -> Settings:
    name = "CifPredictor" if config.predictor.kind == "v1" else "CifPredictorV2"
    arguments = renamed(_PREDICTOR, config.predictor) | {"tail_threshold": config.predictor.tail}
    arguments |= {"idim": config.encoder.width, "l_order": 1, "r_order": 1, "threshold": 1.0}
    if (times := config.timestamps).enabled:
        name = "CifPredictorV3"
        arguments |= renamed(_TIMESTAMPS, times)
        arguments["upsample_type"] = "cnn_blstm" if times.recurrent else "cnn"
    return {"predictor": name, "predictor_conf": arguments}


def _decoder_class(config: ParaformerConfig) -> str:
    if config.decoder.kind == "san":
        return "ParaformerSANDecoder"
    return "ContextualParaformerDecoder" if config.hotwords.enabled else "ParaformerSANMDecoder"


def _decoder_config(decoder: ParallelDecoderConfig) -> Settings:
    if decoder.kind == "san":
        return settings.decoder_config(decoder)
    return settings.decoder_config(decoder) | {
        "num_blocks": decoder.layers + decoder.layers_without_attention,
        "att_layer_num": decoder.layers,
        "kernel_size": decoder.taps,
        "sanm_shfit": decoder.shift,
    }


def _seaco_config(config: SeacoConfig, blank: int) -> Settings:
    # FunASR has no other terms, so its nearest to training them all is the decoder's at full weight.
    weight = 1.0 if config.decoder_weight is None else config.decoder_weight
    no_bias = blank if config.no_bias_token is None else config.no_bias_token
    return renamed(_SEACO, config) | {"NO_BIAS": no_bias, "train_decoder": weight > 0, "seaco_weight": weight}


def _chunk_config(config: StreamingConfig) -> Settings:
    frames, ahead, behind, *histories = np.broadcast_arrays(*config.lists)
    sizes = (frames + ahead + behind, frames, behind, *histories)
    return {key: each.tolist() for key, each in zip(settings.CHUNK_KEYS, sizes, strict=True)}
