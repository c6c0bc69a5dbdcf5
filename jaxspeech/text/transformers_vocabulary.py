"""Reads and writes the vocabulary files of transformers' `Wav2Vec2CTCTokenizer` and its form for phonemes."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line, located
from jaxspeech.io.files import write_json
from jaxspeech.io.limits import MOST_TOKENS
from jaxspeech.io.text_files import read_json
from jaxspeech.text.casing import FINAL_SIGMA, SIGMA, small_letters
from jaxspeech.text.characters import DELIMITER, CharacterTokenizer
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phonemes import AS_WRITTEN, PhonemeTokenizer
from jaxspeech.text.quoting import quote, quote_some
from jaxspeech.text.transformers_blank import BLANK_NAME, choose_blank
from jaxspeech.text.vocabulary import Tokenizer

_log = logging.getLogger(__name__)

_DEFAULT_NAMES = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}


def tokenizer_from_transformers(
    folder: Path, language: str | None = None, outputs: int | None = None
) -> Tokenizer | None:
    """Loads a transformers CTC tokeniser, or returns None if the folder has no `vocab.json`.

    `language` chooses among a vocabulary for each language, in place of the folder's `target_lang`. `outputs`
    is the size of that language's head, in place of the one in config.json.
    """
    path = folder / "vocab.json"
    if not path.exists():
        return None
    settings = _read_settings(folder)
    vocabulary, added = read_json(path), _optional_json(folder / "added_tokens.json")
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else None
    try:
        with located(path):
            chosen = _of_language(vocabulary, language or settings.get("target_lang"))
            numbered = settings
            if language not in (None, settings.get("target_lang")):
                # The ids in the other files are those of the language that the folder was saved for.
                config = config and _renumbered(
                    config, vocabulary.get(settings.get("target_lang", "")), chosen
                )
                added, numbered = {}, {}
            if outputs is not None:
                config = (config or {}) | {"vocab_size": outputs}
            by_id = _tokens_by_id(chosen, added, numbered)
            return _convert(by_id, settings, config, folder)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder}: the tokeniser's files are damaged: {first_line(error)}") from error


def save_for_transformers(tokenizer: Tokenizer, folder: Path, language: str | None = None) -> None:
    if not isinstance(tokenizer, CharacterTokenizer | PhonemeTokenizer):
        raise InputError(
            f"transformers' CTC tokenisers take characters or phonemes, not {tokenizer.kind}; "
            "use jaxspeech merge"
        )
    blank = tokenizer.tokens[tokenizer.blank]
    silent = sorted({*tokenizer.reserved} & {*tokenizer.tokens} - {blank})
    settings: dict[str, Any] = {key: name if name in silent else None for key, name in _DEFAULT_NAMES.items()}
    if "[UNK]" in silent and not settings["unk_token"]:
        settings["unk_token"] = "[UNK]"
    # The pad token is the one that transformers' decoder drops, so it must be the blank, whatever its name.
    settings |= {"pad_token": blank, "word_delimiter_token": tokenizer.delimiter}
    if unnamed := [token for token in silent if token not in settings.values()]:
        settings["additional_special_tokens"] = unnamed
    vocabulary: dict[str, Any] = {token: index for index, token in enumerate(tokenizer.tokens)}
    if isinstance(tokenizer, PhonemeTokenizer):
        settings |= {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer", "do_phonemize": False}
    else:  # Only this class reads a vocabulary under its language's name.
        settings["tokenizer_class"] = "Wav2Vec2CTCTokenizer"
        vocabulary = {language: vocabulary} if language else vocabulary
    write_json(folder / "vocab.json", vocabulary)
    write_json(folder / "tokenizer_config.json", settings | ({"target_lang": language} if language else {}))


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read_settings(folder: Path) -> dict[str, Any]:
    settings = _optional_json(folder / "tokenizer_config.json")
    # As in transformers, the older file counts only where the newer layout is absent.
    if "added_tokens_decoder" not in settings:
        settings |= _optional_json(folder / "special_tokens_map.json")
    return settings


def _of_language(vocabulary: dict[str, Any], language: Any) -> dict[str, Any]:
    languages = {name: entry for name, entry in vocabulary.items() if isinstance(entry, dict)}
    if languages and language not in languages:
        raise InputError(
            f"holds a vocabulary for each language ({quote_some(list(languages), 5)}); give --language, "
            "or set target_lang in tokenizer_config.json to the one that the weights are for"
        )
    return languages[language] if languages else vocabulary


def _renumbered(config: dict[str, Any], saved: Any, chosen: dict[str, Any]) -> dict[str, Any]:
    """Returns `config` for the vocabulary `chosen`, whose blank has the name of that in `saved`."""
    names = (token for token, index in (saved or {}).items() if index == config.get("pad_token_id"))
    blank = {"pad_token_id": chosen[name]} if (name := next(names, "")) in chosen else {}
    return config | blank | {"vocab_size": None}


def _tokens_by_id(
    vocabulary: dict[str, Any], added: dict[str, Any], settings: dict[str, Any]
) -> dict[int, str]:
    decoder = settings.get("added_tokens_decoder", {})
    described = {_name(entry): int(index) for index, entry in decoder.items()}
    tokens: dict[int, str] = {}
    for token, index in ((described or added) | vocabulary).items():
        if type(index) is not int or index < 0:
            raise InputError(f"the id of {quote(token)} is {index!r}, not a whole number from 0")
        if index not in tokens or token in vocabulary:
            if tokens.get(index) in vocabulary:
                raise InputError(f"{quote(tokens[index])} and {quote(token)} share id {index}")
            tokens[index] = token
    return tokens


def _name(entry: Any) -> str:
    return str(entry["content"] if isinstance(entry, dict) else entry)


def _convert(
    by_id: dict[int, str], settings: dict[str, Any], config: dict[str, Any] | None, folder: Path
) -> Tokenizer:
    of_phonemes = "Phoneme" in str(settings.get("tokenizer_class") or (config or {}).get("tokenizer_class"))
    delimiter = _name(settings.get("word_delimiter_token") or ("" if of_phonemes else DELIMITER))
    special = (_special_names(settings) | set(filter(BLANK_NAME.fullmatch, by_id.values()))) - {delimiter}
    if of_phonemes:  # The space between phonemes may be listed as a token.
        special |= {token for token in by_id.values() if not token.strip()} - {delimiter}
    outputs = (config or {}).get("vocab_size")
    size = max(by_id, default=-1) + 1 if outputs is None else outputs
    if type(size) is not int or size > MOST_TOKENS:
        raise InputError(f"its ids or config.json claim {size!r} tokens, not a number up to {MOST_TOKENS:,}")
    # transformers appends "<s>" and "</s>" whether or not the model has rows for them.
    optional = special | {delimiter}
    if beyond := [token for index, token in by_id.items() if index >= size and token not in optional]:
        raise InputError(f"{quote(beyond[0])} lies beyond the {size} outputs that config.json states")
    tokens = [by_id.get(index, f"<unused {index}>") for index in range(size)]
    reserved = tuple(token for index, token in enumerate(tokens) if token in special or index not in by_id)
    pad = _name(settings.get("pad_token") or _DEFAULT_NAMES["pad_token"])
    blank, doubt = choose_blank(tokens, {*reserved}, delimiter, pad, config)
    if doubt:
        _log.warning("%s: %s", folder, doubt)
    if of_phonemes:
        between_words = delimiter if delimiter and delimiter in tokens else None
        return PhonemeTokenizer(tuple(tokens), blank, AS_WRITTEN, between_words, reserved)
    tokenizer = CharacterTokenizer(tuple(tokens), blank, Normalizer(), delimiter, reserved)
    tokenizer = _in_lower_case(tokenizer) if settings.get("do_lower_case") else tokenizer
    return tokenizer.with_normalizer(Normalizer(case=tokenizer.normalizer.letters.case))


def _special_names(settings: dict[str, Any]) -> set[str]:
    named = [settings.get(key) or default for key, default in _DEFAULT_NAMES.items()]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = settings.get(key) or ()
        named.extend(more.values() if isinstance(more, dict) else more)
    added = settings.get("added_tokens_decoder", {}).values()
    named.extend(entry for entry in added if isinstance(entry, dict) and entry.get("special"))
    return {*map(_name, named), *_DEFAULT_NAMES.values()}


def _in_lower_case(tokenizer: CharacterTokenizer) -> CharacterTokenizer:
    """Returns `tokenizer` with its text tokens in lower case, as transformers' `do_lower_case` setting asks.

    If that would make two tokens equal, `tokenizer` is returned unchanged.
    """
    turkic = bool(tokenizer.normalizer.turkic)
    lowered = tuple(
        small_letters(token, turkic) if tokenizer.spelling(index).strip() and not token.islower() else token
        for index, token in enumerate(tokenizer.tokens)
    )
    if len(set(lowered)) < len(lowered):
        return tokenizer
    final_sigma = SIGMA.upper() in tokenizer.tokens and FINAL_SIGMA not in lowered
    return replace(tokenizer, tokens=lowered, final_sigma=final_sigma)
