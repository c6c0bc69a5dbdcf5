"""Maps FunASR's tensors to and from the parameters of the layers that several families share."""

from typing import Any

import jax
import numpy as np

from jaxspeech.io.weights.mapping import (
    DEPTHWISE,
    POINTWISE,
    Link,
    Links,
    Tensors,
    batch_norm,
    changed,
    linear,
    norm,
    stacked,
    tensor,
    transposed,
)
from jaxspeech.nn.encoders import EncoderConfig

_SQUARE = (3, 3, -1)


def attention(module: str, *groups: str) -> Link:
    """Returns the two-way mapping between a FunASR attention module's tensors and jaxspeech's parameters.

    `groups` says how FunASR splits the query, key and value projections: `"q", "k", "v"` for three separate
    layers, or `"q_k_v"` for one fused layer.
    """

    def to_ours(tree: Any) -> Any:
        joined = _joined(*(tree[group] for group in groups))
        query, key_value = _parted(joined, [1])
        return {"query": query, "key_value": key_value, "output": tree["out"]}

    def to_theirs(tree: Any) -> Any:
        ends = np.cumsum([len(group.split("_")) for group in groups[:-1]], dtype=int).tolist()
        parts = _parted(_joined(tree["query"], tree["key_value"]), ends)
        return dict(zip(groups, parts, strict=True)) | {"out": tree["output"]}

    return changed({name: linear(f"{module}.linear_{name}") for name in (*groups, "out")}, to_ours, to_theirs)


def feed_forward(module: str, last_bias: bool = True) -> Links:
    return {"expand": linear(f"{module}.w_1"), "contract": linear(f"{module}.w_2", bias=last_bias)}


def memory(block: str) -> Links:
    return linear(f"{block}.self_attn.fsmn_block", DEPTHWISE, bias=False)


def encoder(config: EncoderConfig) -> Links:
    def block(name: str) -> Links:
        if config.kind == "conformer":
            return _conformer_block(name, config.convolution_norm == "frozen_batch")
        return _block(name, sanm=config.kind == "sanm")

    sanm = config.kind == "sanm"
    later = config.layers - 1 if sanm else config.layers
    return {
        "first": block("encoder.encoders0.0") if sanm else None,
        "subsampling": None if sanm else _subsampling("encoder.embed", config.width),
        "blocks": stacked(lambda index: block(f"encoder.encoders.{index}"), later),
        "norm": norm("encoder.after_norm"),
    }


def decoder_ends() -> Links:
    return {
        "embedding": {"table": transposed("decoder.embed.0.weight")},
        "norm": norm("decoder.after_norm"),
        "head": linear("decoder.output_layer"),
    }


def transformer_decoder(layers: int) -> Links:
    def block(index: int) -> Links:
        name = f"decoder.decoders.{index}"
        return _block(name, second_norm="norm3") | {
            "source_norm": norm(f"{name}.norm2"),
            "source_attention": attention(f"{name}.src_attn", "q", "k", "v"),
        }

    return decoder_ends() | {"blocks": stacked(block, layers)}


def _joined(*layers: Tensors) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *layers)


def _parted(layer: Tensors, thirds: list[int]) -> list[Tensors]:
    ends = [third * (layer["kernel"].shape[1] // 3) for third in thirds]
    parts = {name: np.split(array, ends, axis=-1) for name, array in layer.items()}
    return [{name: each[index] for name, each in parts.items()} for index in range(len(ends) + 1)]


def _block(name: str, sanm: bool = False, second_norm: str = "norm2") -> Links:
    return {
        "attention_norm": norm(f"{name}.norm1"),
        "attention": attention(f"{name}.self_attn", *(["q_k_v"] if sanm else ["q", "k", "v"])),
        "memory": memory(name) if sanm else None,
        "feed_forward_norm": norm(f"{name}.{second_norm}"),
        "feed_forward": feed_forward(f"{name}.feed_forward"),
    }


def _subsampling(module: str, width: int) -> Link:
    """Returns the two-way mapping between FunASR's and jaxspeech's weights for convolutional subsampling.

    FunASR's convolutions always have `width` channels, so narrower ones are zero-padded on export.
    """

    def widened(tree: Any) -> Any:
        channels = len(tree["first"]["bias"])

        def grown(array: np.ndarray, *axes: int) -> np.ndarray:
            return np.pad(array, [(0, width - channels if at in axes else 0) for at in range(array.ndim)])

        first, second, project = (tree[name]["kernel"] for name in ("first", "second", "project"))
        kernels = {
            "first": grown(first, 1),
            "second": grown(second.reshape(-1, channels, channels), 1, 2).reshape(-1, width),
            "project": grown(project.reshape(-1, channels, width), 1).reshape(-1, width),
        }
        biases = {name: np.pad(tree[name]["bias"], (0, width - len(tree[name]["bias"]))) for name in tree}
        return {name: {"kernel": kernels[name], "bias": biases[name]} for name in tree}

    project = linear(f"{module}.out.0")
    # FunASR flattens in the order (channel, band), and jaxspeech in the order (band, channel).
    project["kernel"] = changed(
        project["kernel"],
        lambda kernel: kernel.reshape(width, -1, width).swapaxes(0, 1).reshape(-1, width),
        lambda kernel: kernel.reshape(-1, width, width).swapaxes(0, 1).reshape(-1, width),
    )
    first, second = (linear(f"{module}.conv.{index}", _SQUARE) for index in (0, 2))
    return changed({"first": first, "second": second, "project": project}, lambda tree: tree, widened)


def _conformer_block(name: str, frozen: bool) -> Links:
    norms = {
        "first": "ff_macaron",
        "attention": "mha",
        "convolution": "conv",
        "second": "ff",
        "final": "final",
    }
    projections = {"query": "q", "key": "k", "value": "v", "output": "out"}
    attending, convolving = f"{name}.self_attn", f"{name}.conv_module"

    def by_head(bias: str) -> Link:
        return changed(tensor(f"{attending}.{bias}"), lambda each: each[:, None], lambda each: each[:, 0])

    return {
        **{f"{ours}_norm": norm(f"{name}.norm_{theirs}") for ours, theirs in norms.items()},
        "first_feed_forward": feed_forward(f"{name}.feed_forward_macaron"),
        "second_feed_forward": feed_forward(f"{name}.feed_forward"),
        "attention": {
            **{ours: linear(f"{attending}.linear_{theirs}") for ours, theirs in projections.items()},
            "position": linear(f"{attending}.linear_pos", bias=False),
            "content_bias": by_head("pos_bias_u"),
            "position_bias": by_head("pos_bias_v"),
        },
        "convolution": {
            **linear(f"{convolving}.depthwise_conv", DEPTHWISE),
            "expand": linear(f"{convolving}.pointwise_conv1", POINTWISE),
            "norm": (batch_norm if frozen else norm)(f"{convolving}.norm"),
            "output": linear(f"{convolving}.pointwise_conv2", POINTWISE),
        },
    }
