"""Writes a model of the transducer family as transformers' Parakeet or, if it streams, Nemotron."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.io.files import write_json
from jaxspeech.io.weights.tensors import write_tensors
from jaxspeech.models.transducer.config import TransducerConfig
from jaxspeech.models.transducer.transformers_settings import ENCODER_NAMES, NEMOTRON, FeatureExtractor
from jaxspeech.models.transducer.weights import to_tensors
from jaxspeech.models.zoo import Bundle
from jaxspeech.ops.mel import MelSpectrogram
from jaxspeech.text.parakeet_vocabulary import save_for_transformers
from jaxspeech.text.tokenizer import Tokenizer


def write_folder(bundle: Bundle, folder: Path) -> None:
    config, tokenizer = bundle.config, bundle.tokenizer
    streams, fbank = config.streaming.enabled, config.fbank
    prefix = "NemotronAsrStreaming" if streams else "Parakeet"
    _refuse_unsupported(config, prefix)
    save_for_transformers(tokenizer, folder, config.head == "ctc")
    kind = {
        "architectures": [f"{prefix}For{config.head.upper()}"],
        "model_type": NEMOTRON if streams else f"parakeet_{config.head}",
    }
    write_json(folder / "config.json", kind | (network := _network(config, tokenizer)))
    extractor = FeatureExtractor(
        fbank.bins, fbank.sample_rate, fbank.size, fbank.hop, fbank.points, fbank.preemphasis
    )
    processor: dict[str, Any] = {"processor_class": f"{prefix}Processor"}
    features = {"feature_extractor_type": f"{prefix}FeatureExtractor", "return_attention_mask": True}
    write_json(folder / "preprocessor_config.json", processor | features | asdict(extractor))
    if streams:
        lookahead = config.streaming.frames - 1
        processor |= {
            "default_num_lookahead_tokens": lookahead,
            "supported_num_lookahead_tokens": [lookahead],
        }
    write_json(folder / "processor_config.json", processor)
    if config.head != "ctc":
        write_json(folder / "generation_config.json", _generation(network))
    tensors = to_tensors(replace(config, ctc_weight=0.0), bundle.parameters, streams)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})


def _refuse_unsupported(config: TransducerConfig, name: str) -> None:
    """Raises `InputError` for the first setting that transformers' model, called `name`, has no place for."""
    encoder, streams, durations = config.encoder, config.streaming.enabled, list(config.tdt.durations)
    found_and_needed: dict[str, tuple[object, object]] = {
        "head": (config.head, "rnnt" if streams else config.head),
        "cmvn": (config.cmvn, "none" if streams else "standard"),
        "fbank.floor": (config.fbank.floor, MelSpectrogram.floor),
        "encoder.separable": (encoder.separable, True),
        "encoder.convolution_norm": (encoder.convolution_norm, "layer" if streams else "frozen_batch"),
    }
    if not streams and config.fbank.bins % encoder.subsampling:
        found_and_needed["fbank.bins"] = config.fbank.bins, f"a multiple of {encoder.subsampling}"
    if not streams and encoder.taps % 2 == 0:
        found_and_needed["encoder.taps"] = encoder.taps, "an odd number"
    if config.head != "ctc":
        found_and_needed["predictor.kind"] = config.predictor.kind, "lstm"
        found_and_needed["joint.width"] = config.joint.width, config.predictor.width
    if config.head == "tdt":  # transformers' search takes a duration's index for its value.
        found_and_needed["tdt.durations"] = durations, list(range(len(durations)))
    for key, (found, needed) in found_and_needed.items():
        if found != needed:
            raise InputError(f"model.{key} is {found}, but transformers' {name} needs {needed}")


def _network(config: TransducerConfig, tokenizer: Tokenizer) -> dict[str, Any]:
    encoder = {theirs: getattr(config.encoder, ours) for ours, theirs in ENCODER_NAMES.items()}
    encoder |= {"num_mel_bins": config.fbank.bins, "activation_dropout": config.encoder.dropout}
    if (chunks := config.streaming).enabled:
        encoder |= {"sliding_window": chunks.history + 1, "default_num_lookahead_tokens": chunks.frames - 1}
    network = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.blank, "encoder_config": encoder}
    if config.head == "ctc":
        return network
    if "<pad>" in tokenizer.tokens:
        network["pad_token_id"] = tokenizer.tokens.index("<pad>")
    if config.head == "tdt":
        network["durations"] = config.tdt.durations
    return network | {
        "blank_token_id": tokenizer.blank,
        "decoder_hidden_size": config.predictor.width,
        "num_decoder_layers": config.predictor.layers,
        "max_symbols_per_step": config.search.labels_per_frame,
    }


def _generation(network: dict[str, Any]) -> dict[str, Any]:
    """`generate` needs to know the first input, and that TDT's duration logits are not tokens."""
    settings = {"decoder_start_token_id": network["blank_token_id"], "pad_token_id": network["pad_token_id"]}
    durations = [network["vocab_size"] + index for index in range(len(network.get("durations", ())))]
    return settings | ({"suppress_tokens": durations} if durations else {})
