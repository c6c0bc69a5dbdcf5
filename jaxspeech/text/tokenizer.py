"""Loads a saved tokeniser of any kind, and re-exports the tokeniser types."""

from pathlib import Path
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.files import check_version
from jaxspeech.io.text_files import read_json, read_text
from jaxspeech.text.byte_pairs import MERGES_FILE, BytePairTokenizer
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.ngram import UNKNOWN
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.phones import LEXICON_FILE, PhoneTokenizer
from jaxspeech.text.pieces import DICTIONARY_FILE, PieceTokenizer
from jaxspeech.text.subwords import MODEL_FILE, SentencePieceTokenizer
from jaxspeech.text.tokenizer_json import DEFINITION_FILE, JsonTokenizer
from jaxspeech.text.vocabulary import FORMAT_VERSION, VOCABULARY_FILE, Tokenizer, WordSpan

__all__ = ["CharacterTokenizer", "SentencePieceTokenizer", "Tokenizer", "WordSpan", "load_tokenizer"]


def load_tokenizer(folder: Path) -> Tokenizer:
    path = folder / VOCABULARY_FILE
    saved = read_json(path)
    check_version(path, saved, FORMAT_VERSION)
    try:
        return _restore(saved, folder)
    except KeyError as error:
        raise InputError(f"{path}: damaged: {error} is missing") from error
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: damaged: {first_line(error)}") from error


def _restore(saved: dict[str, Any], folder: Path) -> Tokenizer:
    tokens, blank = _tuple(saved, "tokens"), saved["blank"]
    normalizer = Normalizer(**saved["normalizer"], turkic=_flag(saved, "turkic"))
    if saved["kind"] == CharacterTokenizer.kind:
        if not isinstance(saved["delimiter"], str):
            raise InputError("'delimiter' is not a string")
        reserved, final_sigma = _tuple(saved, "reserved"), bool(_flag(saved, "final_sigma"))
        return CharacterTokenizer(tokens, blank, normalizer, saved["delimiter"], reserved, final_sigma)
    if saved["kind"] == PhonemeTokenizer.kind:
        if not isinstance(saved["delimiter"], str | None):
            raise InputError("'delimiter' is not a string")
        return PhonemeTokenizer(tokens, blank, normalizer, saved["delimiter"], _tuple(saved, "reserved"))
    if saved["kind"] == PieceTokenizer.kind:
        return PieceTokenizer(tokens, blank, normalizer, read_text(folder / DICTIONARY_FILE))
    if saved["kind"] == PhoneTokenizer.kind:
        rows = filter(None, map(str.split, read_text(folder / LEXICON_FILE).split("\n")))
        entries = tuple(Entry(word, tuple(units)) for word, *units in rows)
        used = {saved["silence"], *(unit for entry in entries for unit in entry.units or [""])} - {None}
        if used != set(tokens[1:]):
            raise InputError(f"{LEXICON_FILE} holds other units")
        if saved["maps_unknown"] and not any(entry.word.lower() == UNKNOWN for entry in entries):
            raise InputError(f"{LEXICON_FILE} has no {UNKNOWN} to map unknown words to")
        return PhoneTokenizer(tokens, blank, normalizer, entries, saved["silence"], saved["maps_unknown"])
    if saved["kind"] == BytePairTokenizer.kind:
        return BytePairTokenizer(tokens, blank, normalizer, read_text(folder / MERGES_FILE))
    if saved["kind"] == JsonTokenizer.kind:
        restored = JsonTokenizer(tokens, blank, normalizer, read_text(folder / DEFINITION_FILE))
        if tuple(restored.subwords.tokens) != tokens:
            raise InputError(f"{DEFINITION_FILE} holds other tokens")
        return restored
    if saved["kind"] != SentencePieceTokenizer.kind:
        raise InputError(f"unknown kind {saved['kind']!r}")
    tokenizer = _read_sentencepiece(folder / MODEL_FILE, normalizer)
    if (tokenizer.tokens, tokenizer.blank) != (tokens, blank):
        raise InputError(f"{MODEL_FILE} holds other tokens")
    return tokenizer


def _tuple(saved: dict[str, Any], key: str) -> tuple[str, ...]:
    if not isinstance(saved[key], list):
        raise InputError(f"{key!r} is not a list")
    return tuple(saved[key])


def _flag(saved: dict[str, Any], key: str) -> bool | None:
    if (value := saved.get(key)) is not None and not isinstance(value, bool):
        raise InputError(f"{key!r} is not true or false")
    return value


def _read_sentencepiece(path: Path, normalizer: Normalizer) -> SentencePieceTokenizer:
    try:
        if not (model := path.read_bytes()):
            raise InputError(f"{path.name} is empty")
        return SentencePieceTokenizer.from_model(model, normalizer)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path.name} cannot be read: {first_line(error)}") from error
