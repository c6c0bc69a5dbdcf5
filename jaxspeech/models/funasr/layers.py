"""FunASR's tensors as the parameters of our shared layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxspeech.nn.encoders import EncoderConfig

Tree = dict[str, Any]


@dataclass(frozen=True)
class Tensors:
    """Those under a prefix. Reading removes a tensor, which frees it and shows what was never read."""

    stored: dict[str, np.ndarray]
    prefix: str = ""

    def __truediv__(self, name: object) -> "Tensors":
        return Tensors(self.stored, f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.stored

    def take(self, name: str = "weight") -> np.ndarray:
        return np.asarray(self.stored.pop(self.prefix + name), np.float32)

    def linear(self) -> Tree:
        """A convolution too, as a kernel whose rows run over taps, then input channels."""
        kernel = np.moveaxis(self.take(), (0, 1), (-1, -2))
        bias = {"bias": self.take("bias")} if "bias" in self else {}
        return {"kernel": kernel.reshape(-1, kernel.shape[-1]), **bias}

    def norm(self) -> Tree:
        return {"scale": self.take(), "bias": self.take("bias")}

    def each(self, count: int) -> list["Tensors"]:
        if count > len(self.stored):
            raise ValueError(f"it has too few tensors for {count} layers")
        return [self / index for index in range(count)]


def stack(convert: Callable[[Tensors], Tree], blocks: Sequence[Tensors]) -> Tree:
    return dict(jax.tree.map(lambda *layers: np.stack(layers), *map(convert, blocks)))


def attention(tensors: Tensors) -> Tree:
    """From any of the three ways in which FunASR splits the projections."""
    names = [name for name in ("q", "k", "v", "k_v", "q_k_v") if f"linear_{name}.weight" in tensors] or ["q"]
    joined = jax.tree.map(
        lambda *parts: np.concatenate(parts, axis=-1),
        *((tensors / f"linear_{name}").linear() for name in names),
    )
    width = joined["kernel"].shape[1] // 3
    return {
        "query": {name: array[..., :width] for name, array in joined.items()},
        "key_value": {name: array[..., width:] for name, array in joined.items()},
        "output": (tensors / "linear_out").linear(),
    }


def feed_forward(tensors: Tensors) -> Tree:
    return {"expand": (tensors / "w_1").linear(), "contract": (tensors / "w_2").linear()}


def encoder(tensors: Tensors, config: EncoderConfig) -> Tree:
    norm = (tensors / "after_norm").norm()
    if config.kind == "sanm":
        blocks = stack(_encoder_block, (tensors / "encoders").each(config.layers - 1))
        return {"first": _encoder_block(tensors / "encoders0.0"), "blocks": blocks, "norm": norm}
    block = _conformer_block if config.kind == "conformer" else _encoder_block
    blocks = stack(block, (tensors / "encoders").each(config.layers))
    return {"subsampling": _subsampling(tensors / "embed", config.width), "blocks": blocks, "norm": norm}


def decoder_ends(tensors: Tensors) -> Tree:
    """With `share_embedding` the output layer is the embedding too."""
    head = (tensors / "output_layer").linear()
    table = (tensors / "embed.0").take().T if "embed.0.weight" in tensors else head["kernel"].copy()
    return {"embedding": {"table": table}, "norm": (tensors / "after_norm").norm(), "head": head}


def transformer_decoder(tensors: Tensors, layers: int) -> Tree:
    def block(layer: Tensors) -> Tree:
        source = {"source_norm": (layer / "norm2").norm(), "source_attention": attention(layer / "src_attn")}
        return _encoder_block(layer, "norm3") | source

    return decoder_ends(tensors) | {"blocks": stack(block, (tensors / "decoders").each(layers))}


def _encoder_block(tensors: Tensors, second_norm: str = "norm2") -> Tree:
    memory = tensors / "self_attn.fsmn_block"
    return {
        "attention_norm": (tensors / "norm1").norm(),
        "attention": attention(tensors / "self_attn"),
        "memory": memory.linear() if "weight" in memory else None,
        "feed_forward_norm": (tensors / second_norm).norm(),
        "feed_forward": feed_forward(tensors / "feed_forward"),
    }


def _subsampling(tensors: Tensors, width: int) -> Tree:
    project = (tensors / "out.0").linear()
    # FunASR flattens channels, then bands; we flatten bands, then channels.
    project["kernel"] = project["kernel"].reshape(width, -1, width).swapaxes(0, 1).reshape(-1, width)
    return {
        "first": (tensors / "conv.0").linear(),
        "second": (tensors / "conv.2").linear(),
        "project": project,
    }


def _conformer_block(tensors: Tensors) -> Tree:
    norms = {
        "first": "ff_macaron",
        "attention": "mha",
        "convolution": "conv",
        "second": "ff",
        "final": "final",
    }
    projections = {"query": "q", "key": "k", "value": "v", "output": "out", "position": "pos"}
    attending, convolving = tensors / "self_attn", tensors / "conv_module"
    batch_norm = convolving / "norm"
    return {
        **{f"{ours}_norm": (tensors / f"norm_{theirs}").norm() for ours, theirs in norms.items()},
        "first_feed_forward": feed_forward(tensors / "feed_forward_macaron"),
        "second_feed_forward": feed_forward(tensors / "feed_forward"),
        "attention": {
            **{ours: (attending / f"linear_{theirs}").linear() for ours, theirs in projections.items()},
            "content_bias": attending.take("pos_bias_u")[:, None],
            "position_bias": attending.take("pos_bias_v")[:, None],
        },
        "convolution": {
            **(convolving / "depthwise_conv").linear(),
            "expand": (convolving / "pointwise_conv1").linear(),
            "norm": batch_norm.norm()
            | {"mean": batch_norm.take("running_mean"), "variance": batch_norm.take("running_var")},
            "output": (convolving / "pointwise_conv2").linear(),
        },
    }
