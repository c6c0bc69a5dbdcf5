"""The settings of FunASR's Paraformer classes as ours."""

from typing import Any

import numpy as np

from jaxspeech.models.funasr import settings
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.funasr.section import Section
from jaxspeech.models.funasr.settings import Settings

_DECODERS = ("ParaformerSANMDecoder", "ContextualParaformerDecoder", "ParaformerSANDecoder")


def paraformer_settings(folder: FunasrFolder) -> Settings:
    model, decoder = folder.section("model"), folder.section("decoder", *_DECODERS)
    predictor = folder.section("predictor", "CifPredictor", "CifPredictorV2", "CifPredictorV3")
    found = settings.shared(folder) | {
        "length_weight": model.take("predictor_weight", 0.0),
        "sampling_ratio": model.take("sampling_ratio", 0.2),
        "decoder": _decoder(decoder),
        "timestamps": _timestamps(predictor) if predictor.kind == "CifPredictorV3" else {},
        "predictor": _predictor(predictor) | {"predicts_end": model.choose("predictor_bias", 0, 0, 1) == 1},
    }
    if decoder.kind == "ContextualParaformerDecoder":
        model.require(bias_encoder_type="lstm")
        found["hotwords"] = {"enabled": True}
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


def _predictor(section: Section) -> Settings:
    first = section.kind == "CifPredictor"
    section.require(l_order=1, r_order=1, threshold=1.0)
    found = {
        "kind": "v1" if first else "v2",
        "scale": section.take("smooth_factor", 1.0),
        "threshold": section.take("noise_threshold", 0.0),
        # With no tail FunASR rounds the sum, which a tail of one half does too.
        "tail": section.take("tail_threshold", 0.45 * first) or 0.5,
        "dropout": section.take("dropout", 0.1),
    }
    section.close("idim", "tail_mask")
    return found


def _timestamps(section: Section) -> Settings:
    return {
        "enabled": True,
        "upsampling": section.take("upsample_times", 5),
        "recurrent": section.choose("upsample_type", "cnn", "cnn", "cnn_blstm") == "cnn_blstm",
        "reads_predictor": section.take("use_cif1_cnn", True),
        "scale": section.take("smooth_factor2", 1.0),
        "threshold": section.take("noise_threshold2", 0.0),
    }


def _streaming(section: Section) -> Settings:
    lists: list[Any] = [
        section.take(key, [default])
        for key, default in zip(settings.CHUNK_KEYS, (16, 10, 0, 1, 1), strict=True)
    ]
    try:
        window, frames, behind, *histories = np.array(np.broadcast_arrays(*lists), int)
    except (TypeError, ValueError) as error:
        raise section.refusal(
            "chunk_size", "and the lists beside it are not numbers of one length"
        ) from error
    names = ("frames", "ahead", "behind", "encoder_history", "decoder_history")
    sizes = (frames, window - frames - behind, behind, *histories)
    return {"enabled": True} | {name: each.tolist() for name, each in zip(names, sizes, strict=True)}
