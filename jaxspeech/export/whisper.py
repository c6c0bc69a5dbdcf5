"""Writes a Whisper model as a transformers folder, which faster-whisper's converter takes too."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from jaxspeech.core.errors import InputError
from jaxspeech.decode.whisper.controls import LATEST_FIRST_TIME
from jaxspeech.io.files import write_atomic, write_json
from jaxspeech.io.weights.tensors import write_tensors
from jaxspeech.models.whisper.from_transformers import (
    END,
    NO_TIMES,
    SIDES,
    STACK_NAMES,
    FeatureExtractor,
    Network,
)
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.models.whisper.weights import to_tensors
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.byte_pairs import BytePairTokenizer
from jaxspeech.text.languages import DETECT, LANGUAGES

_STEERING = ("translate", "transcribe", "startoflm", "startofprev", "nospeech")


def write_folder(bundle: Bundle, folder: Path) -> None:
    model, tokenizer = cast(Whisper, bundle.structure().model), bundle.tokenizer
    if not isinstance(tokenizer, BytePairTokenizer):
        raise InputError("has a vocabulary of its own, but transformers' Whisper needs a byte-level one")
    seconds = model.window_samples / model.sample_rate
    if seconds % 1 or model.config.window_frames < model.config.frames:
        raise InputError(f"it hears windows of {seconds:g} s, to which transformers cannot be set")
    end = model.controls.end
    ids = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": end + 1}
    kind = {"architectures": ["WhisperForConditionalGeneration"], "model_type": "whisper"}
    unset = {"suppress_tokens": None, "begin_suppress_tokens": None}  # The defaults are an English model's.
    write_json(folder / "config.json", kind | asdict(_network(model)) | ids | unset)
    write_json(folder / "generation_config.json", ids | _generation(model))
    features = {"feature_extractor_type": "WhisperFeatureExtractor", "processor_class": "WhisperProcessor"}
    sizes = {"feature_size": model.config.bins, "chunk_length": int(seconds)}
    write_json(folder / "preprocessor_config.json", features | sizes | asdict(FeatureExtractor()))
    _write_tokenizer(model, tokenizer, folder)
    tensors = to_tensors(model.config, len(tokenizer), bundle.parameters)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})


def _network(model: Whisper) -> Network:
    config = model.config
    return Network(
        vocab_size=model.controls.size,
        num_mel_bins=config.bins,
        d_model=config.width,
        max_source_positions=config.frames,
        max_target_positions=config.tokens.positions,
        dropout=config.dropout,
        **{
            f"{side}_{theirs}": getattr(getattr(config, side), ours)
            for side in SIDES
            for ours, theirs in STACK_NAMES.items()
        },
    )


def _generation(model: Whisper) -> dict[str, Any]:
    config, controls = model.config, model.controls
    settings: dict[str, Any] = {
        "is_multilingual": controls.multilingual,
        "max_length": controls.positions,
        "max_initial_timestamp_index": LATEST_FIRST_TIME,
        "no_timestamps_token_id": controls.no_times,
        "prev_sot_token_id": controls.previous,
        "suppress_tokens": [
            *controls.suppressed,
            controls.start,
            *range(controls.translate, controls.no_times),
        ],
        "begin_suppress_tokens": controls.suppressed_first,
    }
    if config.alignment_heads:
        settings["alignment_heads"] = config.alignment_heads
    if not controls.multilingual:
        return settings
    return settings | {
        "lang_to_id": {
            f"<|{code}|>": controls.language_token(code) for code in LANGUAGES[: controls.languages]
        },
        "task_to_id": {"transcribe": controls.transcribe, "translate": controls.translate},
        "task": config.task,
        "language": None if config.language == DETECT else config.language,
    }


def _write_tokenizer(model: Whisper, tokenizer: BytePairTokenizer, folder: Path) -> None:
    names = ("startoftranscript", *LANGUAGES[: model.controls.languages], *_STEERING)
    special, library = [END, *(f"<|{name}|>" for name in names), NO_TIMES], tokenizer.library()
    library.add_special_tokens(special)
    library.add_tokens(
        [f"<|{frame * model.frame_seconds:.2f}|>" for frame in range(model.controls.frames + 1)]
    )
    write_atomic(folder / "tokenizer.json", library.to_str())
    settings = {"tokenizer_class": "WhisperTokenizer", "additional_special_tokens": special[1:]}
    write_json(
        folder / "tokenizer_config.json",
        settings | dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), END),
    )
