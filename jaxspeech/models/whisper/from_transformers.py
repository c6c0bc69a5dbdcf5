"""Reads Whisper models from folders of the transformers library."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxspeech.core.bounds import NonNegative, Positive, Rate
from jaxspeech.core.errors import InputError, first_line, located
from jaxspeech.io.settings import parse_foreign_settings, parse_settings
from jaxspeech.io.text_files import read_json, read_text
from jaxspeech.io.transformers_folder import feature_extractor_settings, optional_settings
from jaxspeech.io.weights.tensors import read_transformers_tensors
from jaxspeech.models.family import Described, Imported
from jaxspeech.models.whisper.config import WhisperConfig
from jaxspeech.models.whisper.weights import from_tensors
from jaxspeech.text.byte_pairs import MERGES_FILE, BytePairTokenizer
from jaxspeech.text.languages import DETECT, LANGUAGES
from jaxspeech.text.normalizer import Normalizer

END, NO_TIMES = "<|endoftext|>", "<|notimestamps|>"
SIDES = ("encoder", "decoder")
STACK_NAMES = {"layers": "layers", "heads": "attention_heads", "hidden": "ffn_dim"}
# Between the end and `NO_TIMES` come the languages, and this many other control tokens.
_OTHER_CONTROLS = 6
_ENGLISH_ONLY_SIZE = 51864


@dataclass(frozen=True)
class Network:
    """The keys of config.json that matter, with transformers' defaults."""

    vocab_size: Positive = 51865
    num_mel_bins: Positive = 80
    d_model: Positive = 384
    encoder_layers: Positive = 4
    encoder_attention_heads: Positive = 6
    encoder_ffn_dim: Positive = 1536
    decoder_layers: Positive = 4
    decoder_attention_heads: Positive = 6
    decoder_ffn_dim: Positive = 1536
    max_source_positions: Positive = 1500
    max_target_positions: Positive = 448
    dropout: Rate = 0.0
    activation_function: Literal["gelu"] = "gelu"
    scale_embedding: Literal[False] = False


@dataclass(frozen=True)
class FeatureExtractor:
    sampling_rate: Literal[16000] = 16000
    n_fft: Literal[400] = 400
    hop_length: Literal[160] = 160


@dataclass(frozen=True)
class Generation:
    """The keys of generation_config.json that matter. `forced_decoder_ids` is obsolete, and often wrong."""

    suppress_tokens: tuple[int, ...] | None = None
    begin_suppress_tokens: tuple[int, ...] | None = None
    alignment_heads: tuple[tuple[NonNegative, NonNegative], ...] | None = None
    is_multilingual: bool | None = None
    no_timestamps_token_id: int | None = None
    language: str | None = None
    task: Literal["transcribe", "translate"] | None = None


def describe_transformers(folder: Path) -> Described | None:
    """Reads the settings of a Whisper model. Any other kind of `folder` gives None."""
    settings = optional_settings(folder / "config.json")
    if settings.get("model_type") != "whisper":
        return None
    with located(folder / "config.json"):
        network = parse_foreign_settings(Network, settings)
    audio, stored = feature_extractor_settings(folder), optional_settings(folder / "generation_config.json")
    with located(f"{folder}: its feature extractor"):
        parse_foreign_settings(FeatureExtractor, audio)
    with located(folder / "generation_config.json"):  # An older folder has these keys in config.json.
        generation = parse_foreign_settings(Generation, stored or settings)
    tokenizer, no_times = _read_tokenizer(folder)
    with located(folder):
        tokens = _tokens(network, generation, len(tokenizer), no_times or generation.no_timestamps_token_id)
        config = parse_settings(WhisperConfig, _values(network, generation) | {"tokens": tokens})

    def read() -> Imported:
        return Imported(
            config, tokenizer, from_tensors(folder, config, len(tokenizer), read_transformers_tensors(folder))
        )

    return Described(config, len(tokenizer), read)


def _values(network: Network, generation: Generation) -> dict[str, Any]:
    sides = {
        side: {ours: getattr(network, f"{side}_{theirs}") for ours, theirs in STACK_NAMES.items()}
        for side in SIDES
    }
    # A distilled model may still list its teacher's heads. It then gets the default ones.
    heads = generation.alignment_heads or ()
    return sides | {
        "bins": network.num_mel_bins,
        "frames": network.max_source_positions,
        "width": network.d_model,
        "dropout": network.dropout,
        "alignment_heads": heads if all(layer < network.decoder_layers for layer, _ in heads) else (),
        "language": generation.language or DETECT,
        "task": generation.task or "transcribe",
    }


def _tokens(network: Network, generation: Generation, texts: int, no_times: int | None) -> dict[str, Any]:
    before_times = network.vocab_size - network.max_source_positions - 2
    languages, multilingual = before_times - texts - _OTHER_CONTROLS, generation.is_multilingual
    if no_times not in (None, before_times) or not 0 < languages <= len(LANGUAGES):
        raise InputError(
            f"vocab_size is {network.vocab_size}, which is not its {texts} text tokens and Whisper's control "
            "tokens; a model with added tokens is not supported"
        )
    return {
        "positions": network.max_target_positions,
        "languages": languages,
        "multilingual": network.vocab_size != _ENGLISH_ONLY_SIZE if multilingual is None else multilingual,
        "suppressed": [token for token in generation.suppress_tokens or () if 0 <= token < texts],
        "suppressed_first": [token for token in generation.begin_suppress_tokens or () if 0 <= token < texts],
    }


def _read_tokenizer(folder: Path) -> tuple[BytePairTokenizer, int | None]:
    """Returns the text tokens, which stop at `END`, and the id of `NO_TIMES` if it is given."""
    whole, vocabulary = folder / "tokenizer.json", folder / "vocab.json"
    if not (path := whole if whole.is_file() else vocabulary).is_file():
        raise InputError(f"{folder}: has no tokenizer.json; copy that of the model that it was trained from")
    content = read_json(path)
    try:
        if path == whole:
            ids = content["model"]["vocab"] | {
                each["content"]: each["id"] for each in content["added_tokens"]
            }
            merges = [
                pair if isinstance(pair, str) else " ".join(pair) for pair in content["model"]["merges"]
            ]
        else:
            ids = content | optional_settings(folder / "added_tokens.json")
            merges = [
                line
                for line in read_text(folder / MERGES_FILE).split("\n")
                if line and "#version" not in line
            ]
        names = {number: token for token, number in ids.items()}
        tokens = tuple(names[number] for number in range(ids[END] + 1))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not Whisper's tokeniser: {first_line(error)} is missing or wrong"
        ) from error
    with located(path):
        return BytePairTokenizer(tokens, ids[END], Normalizer("NFC"), "\n".join(merges)), ids.get(NO_TIMES)
