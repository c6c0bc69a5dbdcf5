"""Reads Parakeet and Nemotron models from folders of the transformers library."""

from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.settings import dump_settings, parse_foreign_settings, parse_settings
from jaxspeech.io.transformers_folder import feature_extractor_settings, optional_settings
from jaxspeech.io.weights.tensors import read_transformers_tensors
from jaxspeech.models.family import Described, Imported
from jaxspeech.models.transducer.config import TransducerConfig
from jaxspeech.models.transducer.transformers_settings import (
    ENCODER_NAMES,
    NEMOTRON,
    FeatureExtractor,
    Network,
    Processor,
)
from jaxspeech.models.transducer.weights import from_tensors
from jaxspeech.nn.chunks import ALL_HISTORY
from jaxspeech.text import parakeet_vocabulary

# For each model type: its head, and the size of its vocabulary if the folder gives none.
_KINDS = {
    "parakeet_ctc": ("ctc", 1025),
    "parakeet_rnnt": ("rnnt", 8193),
    "parakeet_tdt": ("tdt", 8193),
    NEMOTRON: ("rnnt", 1025),
}


def describe_transformers(folder: Path) -> Described | None:
    """Reads the settings of a Parakeet or Nemotron model. Any other kind of `folder` gives None."""
    settings = optional_settings(folder / "config.json")
    if (kind := str(settings.get("model_type"))) not in _KINDS:
        return None
    head, size = _KINDS[kind]
    with located(folder / "config.json"):
        defaults = {"vocab_size": size, "blank_token_id": size - 1}
        network = parse_foreign_settings(Network, defaults | settings)
        if (blank := network.pad_token_id if head == "ctc" else network.blank_token_id) is None:
            raise InputError("pad_token_id is null, but it should be the blank's id")
    values = _values(network, head) | {"fbank": _fbank(folder, network)}
    if kind == NEMOTRON:
        values |= {"cmvn": "none", "streaming": _streaming(folder, network)}
        values["encoder"]["convolution_norm"] = "layer"
    with located(folder / "config.json"):
        config = parse_settings(TransducerConfig, values)

    def read() -> Imported:
        tokenizer = parakeet_vocabulary.from_transformers(folder, network.vocab_size, blank)
        tensors = read_transformers_tensors(folder)
        return Imported(config, tokenizer, from_tensors(folder, config, tensors, kind == NEMOTRON))

    return Described(config, network.vocab_size, read)


def _values(network: Network, head: str) -> dict[str, Any]:
    encoder = {ours: getattr(network.encoder_config, theirs) for ours, theirs in ENCODER_NAMES.items()}
    return {
        "encoder": encoder | {"convolution_norm": "frozen_batch"},
        "head": head,
        "predictor": {"width": network.decoder_hidden_size, "layers": network.num_decoder_layers},
        "joint": {"width": network.decoder_hidden_size},
        "tdt": {"durations": network.durations},
        "search": {"labels_per_frame": network.max_symbols_per_step},
    }


def _fbank(folder: Path, network: Network) -> dict[str, Any]:
    bins = network.encoder_config.num_mel_bins
    settings = {"feature_size": bins} | feature_extractor_settings(folder)
    with located(f"{folder}: its feature extractor"):
        fbank = parse_foreign_settings(FeatureExtractor, settings).fbank()
        if fbank.bins != bins:
            raise InputError(f"feature_size is {fbank.bins}, but the encoder's num_mel_bins is {bins}")
    return dump_settings(fbank)


def _streaming(folder: Path, network: Network) -> dict[str, Any]:
    encoder, settings = network.encoder_config, optional_settings(path := folder / "processor_config.json")
    with located(path):
        processor = parse_foreign_settings(Processor, settings)
    choices = (processor.default_num_lookahead_tokens, *(processor.supported_num_lookahead_tokens or ()))
    lookahead = next((each for each in choices if each is not None), encoder.default_num_lookahead_tokens)
    history = encoder.sliding_window - 1 if encoder.sliding_window > 0 else ALL_HISTORY
    return {"enabled": True, "frames": lookahead + 1, "history": history}
