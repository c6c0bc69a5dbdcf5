"""The tensors of FunASR's Paraformer classes as our parameters."""

from functools import partial
from pathlib import Path

import numpy as np

from jaxspeech.models.family import Imported
from jaxspeech.models.funasr import layers
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.funasr.layers import Tensors, Tree
from jaxspeech.models.paraformer.config import ParaformerConfig
from jaxspeech.models.paraformer.funasr_settings import paraformer_settings

_MODELS = ("Paraformer", "ParaformerStreaming", "BiCifParaformer", "ContextualParaformer")


def import_funasr(path: Path) -> Imported | None:
    if (folder := FunasrFolder.holding(path, _MODELS)) is None:
        return None
    config = folder.parse(ParaformerConfig, paraformer_settings(folder))
    shared_embedding = folder.section("model").take("use_decoder_embedding", False)
    return folder.imported(config, partial(_convert, config, shared_embedding))


def _convert(config: ParaformerConfig, shared_embedding: bool, tensors: Tensors) -> Tree:
    decoding, predicting = tensors / "decoder", tensors / "predictor"
    decoder = (
        _sanm_decoder(decoding, config)
        if config.decoder.kind == "sanm"
        else layers.transformer_decoder(decoding, config.decoder.layers)
    )
    predictor = {"convolution": (predicting / "cif_conv1d").linear()}
    if config.predictor.kind == "v1":
        predictor = {"bias": predictor["convolution"].pop("bias"), "memory": predictor["convolution"]}
    hotwords = _hotwords(tensors) if config.hotwords.enabled else None
    if hotwords and shared_embedding:
        hotwords["embedding"] = {"table": decoder["embedding"]["table"].copy()}
    return {
        "encoder": layers.encoder(tensors / "encoder", config.encoder),
        "predictor": predictor | {"output": (predicting / "cif_output").linear()},
        "decoder": decoder,
        "ctc_head": (tensors / "ctc.ctc_lo").linear() if config.ctc_weight else None,
        "timestamps": _timestamps(predicting, config.timestamps.recurrent)
        if config.timestamps.enabled
        else None,
        "hotwords": hotwords,
    }


def _sanm_decoder(tensors: Tensors, config: ParaformerConfig) -> Tree:
    blocks, later = (
        (tensors / "decoders").each(config.decoder.layers),
        config.decoder.layers_without_attention,
    )
    if config.hotwords.enabled:
        blocks[-1] = tensors / "last_decoder"
    return layers.decoder_ends(tensors) | {
        "blocks": layers.stack(_block, blocks),
        "later_blocks": layers.stack(_memory_block, (tensors / "decoders2").each(later)) if later else None,
        "feed_forward": _feed_forward(tensors / "decoders3.0"),
    }


def _feed_forward(block: Tensors) -> Tree:
    norms = {"input_norm": (block / "norm1").norm(), "norm": (block / "feed_forward.norm").norm()}
    return layers.feed_forward(block / "feed_forward") | norms


def _memory_block(block: Tensors) -> Tree:
    return {
        "feed_forward": _feed_forward(block),
        "memory_norm": (block / "norm2").norm(),
        "memory": (block / "self_attn.fsmn_block").linear(),
    }


def _block(block: Tensors) -> Tree:
    source = {
        "source_norm": (block / "norm3").norm(),
        "source_attention": layers.attention(block / "src_attn"),
    }
    return _memory_block(block) | source


def _lstm(tensors: Tensors, suffix: str = "l0") -> Tree:
    bias = tensors.take(f"bias_ih_{suffix}") + tensors.take(f"bias_hh_{suffix}")
    return {
        "input": {"kernel": tensors.take(f"weight_ih_{suffix}").T, "bias": bias},
        "recurrent": {"kernel": tensors.take(f"weight_hh_{suffix}").T},
    }


def _timestamps(tensors: Tensors, recurrent: bool) -> Tree:
    kernel = (tensors / "upsample_cnn").take().swapaxes(1, 2)
    return {
        "upsample": {"kernel": kernel.reshape(len(kernel), -1)},
        "bias": (tensors / "upsample_cnn").take("bias"),
        "lstms": [_lstm(tensors / "blstm", suffix) for suffix in ("l0", "l0_reverse") if recurrent],
        "output": (tensors / "cif_output2").linear(),
    }


def _hotwords(tensors: Tensors) -> Tree:
    mix = (tensors / "decoder.bias_output").linear()["kernel"]
    return {
        "embedding": {"table": (tensors / "bias_embed").take().T},
        "lstm": _lstm(tensors / "bias_encoder"),
        "norm": (tensors / "decoder.bias_decoder.norm3").norm(),
        "attention": layers.attention(tensors / "decoder.bias_decoder.src_attn"),
        # FunASR's replaces what the last block attended to; ours is added to that.
        "mix": {"kernel": mix - np.eye(*mix.shape, dtype=np.float32)},
    }
