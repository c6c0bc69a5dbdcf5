"""Maps the transducer family's parameters to the tensors of transformers' and NeMo's models, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.io.weights.mapping import (
    DEPTHWISE,
    POINTWISE,
    Links,
    Tensors,
    batch_norm,
    changed,
    discard_unused,
    linear,
    norm,
    read_parameters,
    reading,
    stacked,
    tensor,
    transposed,
    write_parameters,
)
from jaxspeech.models.transducer.config import FastConformerConfig, TransducerConfig

_ATTENTION = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "o_proj"}
_FEED_FORWARDS = {"first_feed_forward": "feed_forward1", "second_feed_forward": "feed_forward2"}
_NORMS = {
    "first_norm": "norm_feed_forward1",
    "attention_norm": "norm_self_att",
    "convolution_norm": "norm_conv",
    "second_norm": "norm_feed_forward2",
    "final_norm": "norm_out",
}


def from_tensors(source: Path, config: TransducerConfig, tensors: Tensors, nemotron: bool = False) -> Tensors:
    """Converts tensors that have Parakeet's names in transformers, or Nemotron's, and empties `tensors`."""
    with reading(source):
        parameters = read_parameters(_model(config, nemotron), tensors)
        for part in ("kernel", "bias") if config.head == "tdt" else ():
            both = np.split(parameters[f"head.{part}"], [-len(config.tdt.durations)], axis=-1)
            parameters[f"head.{part}"], parameters[f"duration_head.{part}"] = both
    discard_unused(source, tensors)
    return parameters


def to_tensors(config: TransducerConfig, parameters: Mapping[str, Any], nemotron: bool) -> Tensors:
    joined = dict(parameters)
    for part in ("kernel", "bias") if config.head == "tdt" else ():
        joined[f"head.{part}"] = np.concatenate([joined[f"head.{part}"], joined[f"duration_head.{part}"]], -1)
    return write_parameters(_model(config, nemotron), joined)


def _model(config: TransducerConfig, nemotron: bool) -> Links:
    sizes, ctc_head = config.encoder, linear("ctc_head", POINTWISE)
    encoder = {
        "encoder.subsampling": _subsampling(sizes, nemotron),
        "encoder.blocks": stacked(lambda index: _block(sizes, f"encoder.layers.{index}"), sizes.layers),
    }
    if config.head == "ctc":
        return encoder | {"head": ctc_head}
    return encoder | {
        "predictor.embedding.table": transposed("decoder.embedding.weight"),
        **{f"predictor.layers.{index}": _lstm(index) for index in range(config.predictor.layers)},
        "joint.frames": linear("encoder_projector"),
        "joint.states": linear("decoder.decoder_projector"),
        "head": linear("joint.head"),
        "ctc_head": ctc_head if config.ctc_weight else None,
    }


def _subsampling(sizes: FastConformerConfig, nemotron: bool) -> Links:
    module = "encoder.subsampling"
    first = f"{module}.conv_in" if nemotron else f"{module}.layers.0"
    links = {"first": linear(first, (3, 3, 1)), "project": linear(f"{module}.linear")}
    for index in range(sizes.subsampling.bit_length() - 2):
        # Parakeet numbers its convolutions and activations in one sequence.
        names = (f"{index}.depthwise_conv", f"{index}.pointwise_conv")
        depthwise, pointwise = names if nemotron else (str(3 * index + 2), str(3 * index + 3))
        links[f"later.{index}"] = {
            "kernel": changed(
                tensor(f"{module}.layers.{depthwise}.weight"),
                lambda weight: weight.squeeze(1).transpose(1, 2, 0),
                lambda kernel: kernel.transpose(2, 0, 1)[:, None],
            ),
            "bias": tensor(f"{module}.layers.{depthwise}.bias"),
            "pointwise": linear(f"{module}.layers.{pointwise}", (1, 1, -1)),
        }
    return links


def _block(sizes: FastConformerConfig, layer: str) -> Links:
    links = {ours: norm(f"{layer}.{theirs}") for ours, theirs in _NORMS.items()}
    for ours, theirs in _FEED_FORWARDS.items():
        links[f"{ours}.expand"] = linear(f"{layer}.{theirs}.linear1", bias=sizes.bias)
        links[f"{ours}.contract"] = linear(f"{layer}.{theirs}.linear2", bias=sizes.bias)
    return links | {
        "attention": _attention(f"{layer}.self_attn", sizes.bias),
        "convolution": _convolution(sizes, f"{layer}.conv"),
    }


def _attention(module: str, bias: bool) -> Links:
    links: Links = {ours: linear(f"{module}.{theirs}", bias=bias) for ours, theirs in _ATTENTION.items()}
    for ours, theirs in (("content_bias", "bias_u"), ("position_bias", "bias_v")):
        links[ours] = changed(
            tensor(f"{module}.{theirs}"), lambda each: each[:, None], lambda each: each[:, 0]
        )
    return links | {"position": linear(f"{module}.relative_k_proj", bias=False)}


def _convolution(sizes: FastConformerConfig, module: str) -> Links:
    return linear(f"{module}.depthwise_conv", DEPTHWISE, sizes.convolution_bias) | {
        "expand": linear(f"{module}.pointwise_conv1", POINTWISE, sizes.convolution_bias),
        "norm": (norm if sizes.convolution_norm == "layer" else batch_norm)(f"{module}.norm"),
        "output": linear(f"{module}.pointwise_conv2", POINTWISE, sizes.convolution_bias),
    }


def _lstm(index: int) -> Links:
    """PyTorch's LSTM has two biases, which it adds. Ours is their sum."""
    bias = changed(
        {side: tensor(f"decoder.lstm.bias_{side}_l{index}") for side in ("ih", "hh")},
        lambda biases: biases["ih"] + biases["hh"],
        lambda total: {"ih": total, "hh": np.zeros_like(total)},
    )
    return {
        "input": {"kernel": transposed(f"decoder.lstm.weight_ih_l{index}"), "bias": bias},
        "recurrent.kernel": transposed(f"decoder.lstm.weight_hh_l{index}"),
    }
