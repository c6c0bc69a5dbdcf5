"""FunASR's settings as ours. Each default here is that of FunASR 1.4."""

from typing import Any

from jaxspeech.models.funasr.folder import FunasrFolder
from jaxspeech.models.funasr.section import Section

Settings = dict[str, Any]

_ENCODERS = {
    "ConformerEncoder": "conformer",
    "TransformerEncoder": "transformer",
    "SANMEncoder": "sanm",
    "SANMEncoderChunkOpt": "sanm",
}
CHUNK_KEYS = (
    "chunk_size",
    "stride",
    "pad_left",
    "encoder_att_look_back_factor",
    "decoder_att_look_back_factor",
)
_HARMLESS = ("positional_dropout_rate", "pos_enc_class", "padding_idx", "positionwise_conv_kernel_size")


def shared(folder: FunasrFolder) -> Settings:
    """Those of `EncoderDecoderConfig`."""
    folder.section("normalize", None)
    model, front = folder.section("model"), folder.section("frontend", "WavFrontend", "WavFrontendOnline")
    model.require(interctc_weight=0)
    front.require(snip_edges=True, upsacle_samples=True)
    return {
        "fbank": {
            "sample_rate": front.take("fs", 16000),
            "bins": front.take("n_mels", 80),
            "window_ms": front.take("frame_length", 25),
            "hop_ms": front.take("frame_shift", 10),
            "window": front.choose("window", "hamming", "hamming", "povey"),
        },
        "lfr": {"frames": front.take("lfr_m", 1), "stride": front.take("lfr_n", 1)},
        "spec_augment": _spec_augment(folder.section("specaug")),
        "encoder": _encoder(folder.section("encoder", *_ENCODERS)),
        "ctc_weight": model.take("ctc_weight", 0.5),
        "label_smoothing": model.take("lsm_weight", 0.0),
        "length_normalized_loss": model.take("length_normalized_loss", False),
        "start_token": model.take("sos", 1),
        "end_token": model.take("eos", 2),
    }


def transformer_decoder(section: Section, *harmless: str) -> Settings:
    section.require(input_layer="embed", use_output_layer=True)
    settings = _blocks(section) | {"attention_dropout": section.take("src_attention_dropout_rate", 0.0)}
    section.close(*_HARMLESS, "self_attention_dropout_rate", *harmless)
    return settings


def memory_shift(section: Section) -> Any:
    """FunASR misspells the key, and some configs do not. None means causal."""
    key = "sanm_shift" if "sanm_shift" in section else "sanm_shfit"
    return section.take(key, None) if key in section else 0


def _blocks(section: Section) -> Settings:
    section.require(normalize_before=True, concat_after=False)
    return {
        "layers": section.take("num_blocks", 6),
        "heads": section.take("attention_heads", 4),
        "hidden": section.take("linear_units", 2048),
        "dropout": section.take("dropout_rate", 0.1),
    }


def _encoder(section: Section) -> Settings:
    kind, width = _ENCODERS[str(section.kind)], section.take("output_size", 256)
    section.require(positionwise_layer_type="linear", interctc_layer_idx=[], interctc_use_conditioning=False)
    section.choose("input_layer", "conv2d", *(("pe", "pe_online") if kind == "sanm" else ("conv2d",)))
    settings = _blocks(section) | {"kind": kind, "width": width, "subsampling_channels": width}
    settings["attention_dropout"] = section.take("attention_dropout_rate", 0.0)
    if kind == "sanm":
        section.require(selfattention_layer_type="sanm")
        settings |= {"taps": section.take("kernel_size", 11), "shift": memory_shift(section)}
    elif kind == "conformer":
        section.choose("macaron_style", False, True)
        section.choose("pos_enc_layer_type", "rel_pos", "rel_pos", "legacy_rel_pos")
        section.choose("selfattention_layer_type", "rel_selfattn", "rel_selfattn", "legacy_rel_selfattn")
        section.require(activation_type="swish", use_cnn_module=True, zero_triu=False)
        legacy = section.choose("rel_pos_type", "legacy", "legacy", "latest") == "legacy"
        settings |= {
            "taps": section.take("cnn_module_kernel", 31),
            "positions": "legacy" if legacy else "relative",
            "convolution_norm": "frozen_batch",
        }
    section.close(*_HARMLESS, "stochastic_depth_rate", *CHUNK_KEYS)
    return settings


def _spec_augment(section: Section) -> Settings:
    def widest(key: str, default: object) -> Any:
        """A width is drawn from below the top of its range."""
        limits = default if (given := section.take(key, None)) is None else given
        top = limits[-1] if isinstance(limits, list) and limits else limits
        return max(top - 1, 0) if isinstance(top, int) and "ratio" not in key else top

    def masks(axis: str) -> Any:
        return (
            section.take(f"num_{axis}_mask", 2)
            if section.kind and section.take(f"apply_{axis}_mask", True)
            else 0
        )

    return {
        "frequency_masks": masks("freq"),
        "frequency_width": widest("freq_mask_width_range", [20]),
        "time_masks": masks("time"),
        "time_width": widest("time_mask_width_range", [10**6]),
        "time_share": widest("time_mask_width_ratio_range", [1.0]),
    }
