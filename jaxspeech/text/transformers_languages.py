"""Reads which languages a transformers CTC tokeniser has a vocabulary for. MMS's have one for each."""

from pathlib import Path

from jaxspeech.io.transformers_folder import optional_settings


def target_language(folder: Path) -> str | None:
    """Returns the language that the tokeniser was saved for, which is that of the weights beside it."""
    language = optional_settings(folder / "tokenizer_config.json").get("target_lang")
    return language if isinstance(language, str) and language else None


def vocabulary_languages(folder: Path) -> list[str]:
    """Returns the languages in vocab.json, sorted. A single vocabulary has its target language, if any."""
    vocabulary = optional_settings(folder / "vocab.json")
    if nested := sorted(name for name, entry in vocabulary.items() if isinstance(entry, dict)):
        return nested
    return [target] if vocabulary and (target := target_language(folder)) else []
