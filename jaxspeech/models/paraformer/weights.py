"""Maps the tensors of FunASR's Paraformer classes to and from the parameters of `Paraformer`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.io.weights.mapping import (
    DEPTHWISE,
    POINTWISE,
    Links,
    changed,
    linear,
    norm,
    stacked,
    tensor,
    transposed,
)
from jaxspeech.models.family import Described
from jaxspeech.models.funasr import layers
from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.funasr.writing import write_folder
from jaxspeech.models.paraformer.config import ParaformerConfig, ParallelDecoderConfig
from jaxspeech.models.paraformer.funasr_settings import MODELS, funasr_config, paraformer_settings
from jaxspeech.models.paraformer.predictor import TAPS
from jaxspeech.text.tokenizer import Tokenizer


def describe_funasr(path: Path) -> Described | None:
    if (folder := FunasrFolder(path)).model not in MODELS:
        return None
    config = folder.parse(ParaformerConfig, paraformer_settings(folder))
    shared = config.hotwords.enabled and folder.section("model").take("use_decoder_embedding", False)
    # Early releases of FunASR saved an embedding with SeACo that it never used.
    own = ["bias_embed.weight"]
    return folder.described(
        config, _mapping(config), own if shared else [], own if config.seaco.enabled else []
    )


def export_funasr(
    folder: Path, config: ParaformerConfig, tokenizer: Tokenizer, parameters: Mapping[str, Any]
) -> None:
    write_folder(folder, funasr_config(config, tokenizer), tokenizer, _mapping(config), parameters)


def _mapping(config: ParaformerConfig) -> Links:
    decoder = (
        layers.decoder_ends() | _sanm_layers("decoder", config.decoder, config.hotwords.enabled)
        if config.decoder.kind == "sanm"
        else layers.transformer_decoder(config.decoder.layers)
    )
    return {
        "encoder": layers.encoder(config.encoder),
        "predictor": _predictor(config.predictor.kind),
        "decoder": decoder,
        "ctc_head": linear("ctc.ctc_lo") if config.ctc_weight else None,
        "timestamps": _timestamps(config.timestamps.recurrent) if config.timestamps.enabled else None,
        "hotwords": _hotwords() if config.hotwords.enabled else None,
        "seaco": _seaco(config.seaco.decoder) if config.seaco.enabled else None,
    }


def _predictor(kind: str) -> Links:
    convolution, output = "predictor.cif_conv1d", {"output": linear("predictor.cif_output")}
    if kind == "v1":
        memory = linear(convolution, DEPTHWISE, bias=False)
        return output | {"memory": memory, "bias": tensor(f"{convolution}.bias")}
    return output | {"convolution": linear(convolution, (TAPS, -1))}


def _sanm_layers(module: str, config: ParallelDecoderConfig, contextual: bool = False) -> Links:
    count, later = config.layers, config.layers_without_attention

    def block(index: int) -> Links:
        name = f"{module}.last_decoder" if contextual and index == count - 1 else f"{module}.decoders.{index}"
        return _memory_block(name) | {
            "source_norm": norm(f"{name}.norm3"),
            "source_attention": layers.attention(f"{name}.src_attn", "q", "k_v"),
        }

    later_blocks = stacked(lambda index: _memory_block(f"{module}.decoders2.{index}"), later)
    return {
        "blocks": stacked(block, count),
        "later_blocks": later_blocks if later else None,
        "feed_forward": _feed_forward(f"{module}.decoders3.0"),
    }


def _feed_forward(block: str) -> Links:
    norms = {"input_norm": norm(f"{block}.norm1"), "norm": norm(f"{block}.feed_forward.norm")}
    return layers.feed_forward(f"{block}.feed_forward", last_bias=False) | norms


def _memory_block(block: str) -> Links:
    return {
        "feed_forward": _feed_forward(block),
        "memory_norm": norm(f"{block}.norm2"),
        "memory": layers.memory(block),
    }


def _lstm(module: str, suffix: str = "l0") -> Links:
    bias = changed(
        {side: tensor(f"{module}.bias_{side}_{suffix}") for side in ("ih", "hh")},
        lambda biases: biases["ih"] + biases["hh"],
        lambda bias: {"ih": bias, "hh": np.zeros_like(bias)},
    )
    return {
        "input": {"kernel": transposed(f"{module}.weight_ih_{suffix}"), "bias": bias},
        "recurrent": {"kernel": transposed(f"{module}.weight_hh_{suffix}")},
    }


def _timestamps(recurrent: bool) -> Links:
    kernel = changed(
        tensor("predictor.upsample_cnn.weight"),
        lambda weight: weight.swapaxes(1, 2).reshape(len(weight), -1),
        lambda kernel: kernel.reshape(len(kernel), -1, len(kernel)).swapaxes(1, 2),
    )
    lstms = {"0": _lstm("predictor.blstm"), "1": _lstm("predictor.blstm", "l0_reverse")}
    return {
        "upsample": {"kernel": kernel},
        "bias": tensor("predictor.upsample_cnn.bias"),
        "lstms": lstms if recurrent else None,
        "output": linear("predictor.cif_output2"),
    }


def _seaco(config: ParallelDecoderConfig) -> Links:
    ends = {"norm": norm("seaco_decoder.after_norm"), "head": linear("hotword_output_layer")}
    return {
        "lstms": {str(layer): _lstm("bias_encoder", f"l{layer}") for layer in range(2)},
        "decoder": ends | _sanm_layers("seaco_decoder", config),
    }


def _hotwords() -> Links:
    # FunASR's mix replaces the last block's attention output and jaxspeech's adds to it, hence the identity.
    mix = changed(
        linear("decoder.bias_output", POINTWISE)["kernel"],
        lambda kernel: kernel - np.eye(*kernel.shape, dtype=np.float32),
        lambda kernel: kernel + np.eye(*kernel.shape, dtype=np.float32),
    )
    return {
        "embedding": {"table": transposed("bias_embed.weight")},
        "lstm": _lstm("bias_encoder"),
        "norm": norm("decoder.bias_decoder.norm3"),
        "attention": layers.attention("decoder.bias_decoder.src_attn", "q", "k_v"),
        "mix": {"kernel": mix},
    }
