"""Reads and writes wav2vec2, HuBERT, WavLM and MMS models as folders of the transformers library."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.io.text_files import read_json
from jaxspeech.io.transformers_folder import optional_settings
from jaxspeech.io.weights.mapping import Tensors, discard_unused, read_parameters, reading, write_parameters
from jaxspeech.io.weights.tensors import (
    holds_weights,
    language_files,
    read_transformers_tensors,
    write_tensors,
)
from jaxspeech.models.family import Described, Fetch, Imported
from jaxspeech.models.wav2vec2.languages import read_language
from jaxspeech.models.wav2vec2.model import Wav2Vec2Config
from jaxspeech.models.wav2vec2.tensor_names import (
    ADAPTER_PARAMETERS,
    HEAD,
    MASK,
    encoder_links,
    language_tensors,
    pretraining_links,
)
from jaxspeech.models.wav2vec2.transformers_settings import (
    CTC_CLASSES,
    read_config,
    read_pretraining,
    write_config,
)
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import CharacterTokenizer, Tokenizer
from jaxspeech.text.transformers_languages import target_language, vocabulary_languages
from jaxspeech.text.transformers_vocabulary import save_for_transformers, tokenizer_from_transformers

_log = logging.getLogger(__name__)

_OLD_SPELLINGS = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
}


def describe_transformers(folder: Path) -> Described | None:
    """Reads the settings of a model of the family saved by transformers. Any other `folder` gives None."""
    settings = optional_settings(folder / "config.json")
    if (ctc_class := CTC_CLASSES.get(str(settings.get("model_type")))) is None:
        return None
    config, read = read_config(folder, settings), partial(import_transformers, folder)
    if config.adapter_width and vocabulary_languages(folder):
        return Described(config, 0, read, in_language=partial(_describe_language, folder, config))
    # Only the weights show for certain whether there is a CTC head. Until they are here, the class must do.
    has_head = not holds_weights(folder) and ctc_class in str(settings.get("architectures"))
    tokens = len(_tokenizer(folder)) if has_head else 0
    return Described(config, tokens, read, (folder / "vocab.json").is_file())


def _describe_language(folder: Path, config: Wav2Vec2Config, language: str, fetch: Fetch) -> Described:
    own = read_language(folder, config, language, fetch)
    with located(folder):
        config = parse_settings(Wav2Vec2Config, dump_settings(config) | {"language": language})
    tokenizer = _tokenizer(folder, language, own["lm_head.bias"].size if own else None)

    def read() -> Imported:
        return _imported(folder, config, _tensors(folder, config) | own, tokenizer)

    return Described(config, len(tokenizer), read)


def import_transformers(folder: Path) -> Imported:
    """Loads the weights that are in the model's own files, whichever language they are for."""
    config = read_config(folder, read_json(folder / "config.json"))
    tensors = _tensors(folder, config)
    tokenizer = _tokenizer(folder) if "lm_head.weight" in tensors else None
    if tokenizer and config.adapter_width and (count := len(vocabulary_languages(folder))) > 1:
        _log.warning(
            f"no language is chosen, so the model takes {quote(str(target_language(folder)))} of its "
            f"{count:,}; give --language, or set model.language"
        )
    return _imported(folder, config, tensors, tokenizer)


def _imported(
    folder: Path, config: Wav2Vec2Config, tensors: Tensors, tokenizer: Tokenizer | None
) -> Imported:
    absent: tuple[str, ...] = () if "masked_spec_embed" in tensors else ("mask_vector",)
    mapping, stored = (HEAD if tokenizer else {}) | ({} if absent else MASK), config
    if "quantizer.codevectors" in tensors and not tokenizer:
        config = replace(config, pretraining=read_pretraining(folder, read_json(folder / "config.json")))
        mapping["pretraining"] = pretraining_links(config.pretraining)
    # An encoder that is only pretrained has no adapters yet. New ones change nothing until they are trained.
    if config.adapter_width and not tokenizer and language_tensors(config).isdisjoint(tensors):
        absent, stored = (*absent, *ADAPTER_PARAMETERS), replace(config, adapter_width=0)
    with reading(folder):
        parameters = read_parameters(encoder_links(stored) | mapping, tensors)
    discard_unused(folder, tensors)
    return Imported(config, tokenizer, parameters, absent)


def export_transformers(
    folder: Path, config: Wav2Vec2Config, tokenizer: Tokenizer, parameters: Mapping[str, Any]
) -> None:
    if not isinstance(tokenizer, CharacterTokenizer | PhonemeTokenizer):
        raise InputError(f"transformers' CTC tokenisers take characters or phonemes, not {tokenizer.kind}")
    if config.criterion.kind == "mmi":
        raise InputError("an LF-MMI model decodes with its bigram, for which transformers has no place")
    save_for_transformers(tokenizer, folder, config.language)
    # transformers expects a mask vector only if time or channel masking is on.
    masks = MASK if config.time_mask_share or config.channel_mask_share else {}
    tensors = write_parameters(encoder_links(config) | masks | HEAD, parameters)
    _write(folder / "model.safetensors", tensors, config)
    if config.language:
        own = {name: tensors[name] for name in language_tensors(config)}
        _write(folder / language_files(config.language)[0], own, config)
    write_config(folder, config, tokenizer)


def _tokenizer(folder: Path, language: str | None = None, outputs: int | None = None) -> Tokenizer:
    if (tokenizer := tokenizer_from_transformers(folder, language, outputs)) is None:
        raise InputError(f"{folder}: has a CTC head but no vocab.json; copy in the processor's files")
    return tokenizer


def _tensors(folder: Path, config: Wav2Vec2Config) -> Tensors:
    tensors = {}
    for name, array in read_transformers_tensors(folder).items():
        for new, old in _OLD_SPELLINGS.items():
            name = name.replace(new, old)
        tensors[name.removeprefix(f"{config.variant}.")] = array
    return tensors


def _write(path: Path, tensors: Tensors, config: Wav2Vec2Config) -> None:
    prefixed = {
        name if name.startswith("lm_head.") else f"{config.variant}.{name}": array
        for name, array in tensors.items()
    }
    write_tensors(path, prefixed, {"format": "pt"})
