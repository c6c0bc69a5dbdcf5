"""Reads one language's adapter from a transformers folder that has one for each, as MMS's do."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.io.weights.mapping import Tensors
from jaxspeech.io.weights.tensors import language_files, read_tensors
from jaxspeech.models.family import Fetch
from jaxspeech.models.wav2vec2.model import Wav2Vec2Config
from jaxspeech.models.wav2vec2.tensor_names import language_tensors
from jaxspeech.text.quoting import quote, quote_some
from jaxspeech.text.transformers_languages import target_language, vocabulary_languages

_MOST_NAMED = 6


def read_language(folder: Path, config: Wav2Vec2Config, language: str, fetch: Fetch) -> Tensors:
    """Returns a language's adapter and head, which replace those among the model's own weights.

    It is empty if the language has no file because the model's own weights are for it.
    """
    if language not in (known := vocabulary_languages(folder)):
        raise InputError(f"{folder}: has no language {quote(language)}; {_advice(language, known)}")
    fetch(files := language_files(language))
    if (path := next((folder / file for file in files if (folder / file).exists()), None)) is None:
        if language == target_language(folder):
            return {}
        raise InputError(f"{folder}: has a vocabulary for {quote(language)}, but no {' or '.join(files)}")
    tensors = {name.removeprefix(f"{config.variant}."): array for name, array in read_tensors(path).items()}
    # A tensor that the file lacked would be left as another language's.
    if missing := sorted((expected := language_tensors(config)) - tensors.keys()):
        raise InputError(f"{path}: lacks {missing[0]}, which config.json calls for")
    if extra := sorted(tensors.keys() - expected):
        raise InputError(f"{path}: holds {extra[0]}, which is no part of an adapter or of the head")
    return tensors


def _advice(language: str, known: Sequence[str]) -> str:
    new = "To train a new one, set model.base_language to a related one"
    if len(known) <= _MOST_NAMED:
        return f"it has {quote_some(known, _MOST_NAMED)}. {new}"
    # A code may go on with a script or a dialect, as in cmn-script_simplified.
    wanted = language.lower()
    near = [each for each in known if each.startswith(wanted[:3])]
    near += difflib.get_close_matches(wanted[:3] if wanted.isalpha() else wanted, known, _MOST_NAMED)
    nearest = f"the nearest are {quote_some([*dict.fromkeys(near)], _MOST_NAMED)}, and " if near else ""
    return f"{nearest}vocab.json lists all {len(known):,}, which for MMS are ISO 639-3 codes. {new}"
