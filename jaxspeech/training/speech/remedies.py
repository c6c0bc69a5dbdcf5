"""Finds the settings with which a run can train on text that its model's vocabulary lacks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jaxspeech.core.errors import InputError, NeedsSettings
from jaxspeech.models.zoo import Bundle
from jaxspeech.nn.lora import is_low_rank
from jaxspeech.text.census import count_characters
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.letters import CHINESE_OR_JAPANESE, letters_by_script
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.text.word_marks import is_punctuation
from jaxspeech.training.speech.config import Config, TokenizerConfig
from jaxspeech.training.speech.dataset import Dataset, OutsideVocabulary
from jaxspeech.training.speech.start import Start
from jaxspeech.training.speech.text_rules import builds_vocabulary
from jaxspeech.training.speech.vocabulary import choose_tokenizer

# With more of its letters missing than the first share, a text is in another language, and than the second,
# in another alphabet. Spanish has accents on about 2% of its letters.
_NEW_LANGUAGE_SHARE, _NEW_ALPHABET_SHARE = 0.005, 0.1
_PIECES_FOR_AN_ALPHABET = 256
# wav2vec2 learns a language at the second rate, which is suggested in place of any below the first.
_TOO_SLOW, _NEW_LANGUAGE_RATE = 1e-4, 2e-4
# A full stop does not show that a model punctuates, as plain transcripts have it in abbreviations.
_COMMAS = ",\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}"
_OR_LEAVE_OUT = "or mend those rows, or raise data.max_bad_share to leave them out"


class _Remedy(NamedTuple):
    """`tokenizer` has keys of that config section, and `training` any others."""

    purpose: str
    tokenizer: dict[str, Any]
    otherwise: str = _OR_LEAVE_OUT
    training: Mapping[str, Any] = {}


def with_remedy(
    error: OutsideVocabulary, config: Config, start: Start, dataset: Dataset, tokenizer: Tokenizer
) -> InputError:
    """Returns an error with the first remedy whose vocabulary is found to spell the text, or else `error`."""
    if builds_vocabulary(config, start) or config.data.lexicon:
        return error
    words = Counter(word for row in dataset.train for word in row.text.split())
    for remedy in _remedies(config, start, tokenizer, words):
        if not _spells(replace(config.tokenizer, **remedy.tokenizer), start, dataset, list(words)):
            continue
        if remedy.tokenizer.keys() & {"kind", "add_tokens"} and _adapts_tokens(start, tokenizer):
            return InputError(
                f"{error.fault}; init={config.init} is an adapter that is tied to its vocabulary, "
                "so start from the result of jaxspeech merge"
            )
        settings = {f"tokenizer.{key}": value for key, value in remedy.tokenizer.items()}
        settings.update(remedy.training)
        return NeedsSettings(error.fault, remedy.purpose, settings, remedy.otherwise)
    return error


def _remedies(config: Config, start: Start, tokenizer: Tokenizer, words: Counter[str]) -> Iterator[_Remedy]:
    """Yields the remedies that suit this model and text, from the smallest change to the largest."""
    if isinstance(tokenizer, PhonemeTokenizer):
        if 2 * sum(count for word, count in words.items() if tokenizer.unknown(word)) > words.total():
            otherwise = "or set tokenizer.kind=phonemes if the text is in other phonemes"
            yield _new_characters(config, start)._replace(otherwise=otherwise)
        else:
            yield _Remedy("add the missing phonemes to the vocabulary", {"add_tokens": 1})
        return
    rules = _rules_of_vocabulary(config.tokenizer, tokenizer, list(words))
    ruled = tokenizer.with_normalizer(replace(tokenizer.normalizer, **rules))
    missing, letters = Counter[str](), Counter[str]()
    for word, count in words.items():
        for counts, found in ((missing, "".join(ruled.unknown(word))), (letters, word)):
            for character in found:
                counts[character] += count
    scripts = letters_by_script(letters)
    share = letters_by_script(missing).total() / max(scripts.total(), 1)
    if rules and share <= _NEW_LANGUAGE_SHARE:
        yield _Remedy(f"train without the {' and '.join(rules)} that the model does not write", rules)
    if "punctuation" in rules and share > _NEW_LANGUAGE_SHARE:  # Its hyphens can be learnt with its letters.
        rules = rules | {"punctuation": "in_words"}
    otherwise = _OR_LEAVE_OUT
    if sum(count for each, count in missing.items() if each.isdecimal()) > missing.total() / 2:
        otherwise = "or, better, spell the numbers out as they are said"
    if isinstance(tokenizer, PieceTokenizer):  # It cannot be extended.
        is_chinese = 2 * scripts[CHINESE_OR_JAPANESE] >= scripts.total()
        size = {"size": 2 * len(letters)} if 2 * len(letters) > config.tokenizer.size else {}
        kind = {"kind": "chinese"} if is_chinese else {"kind": "sentencepiece", **size, **rules}
        yield _Remedy("build a vocabulary from your text", kind, otherwise)
    elif isinstance(tokenizer, CharacterTokenizer) and share > _NEW_LANGUAGE_SHARE:
        yield _new_characters(config, start)
    else:
        pieces = _PIECES_FOR_AN_ALPHABET if share > _NEW_ALPHABET_SHARE else 1
        yield _Remedy("add what is missing to the vocabulary", {"add_tokens": pieces, **rules}, otherwise)


def _new_characters(config: Config, start: Start) -> _Remedy:
    is_slow = config.optimizer.learning_rate < _TOO_SLOW and not config.lora.rank
    training = {"optimizer.learning_rate": _NEW_LANGUAGE_RATE} if is_slow else {}
    return _Remedy(
        "learn this language with a vocabulary of its own",
        {"kind": "characters"},
        "or set tokenizer.add_tokens=1 to keep the model's own letters too",
        training if start.family.name == "wav2vec2" else {},
    )


def _rules_of_vocabulary(
    config: TokenizerConfig, tokenizer: Tokenizer, words: Sequence[str]
) -> dict[str, Any]:
    """Returns the rules that take out of the text a case or punctuation that the model never writes.

    A rule that the user has set is left alone, as they may want to teach the model just that.
    """
    rules: dict[str, Any] = {}
    written = tokenizer.written_characters()
    lacking = count_characters(map("".join, map(tokenizer.unknown, words)))
    case = tokenizer.normalizer.letters.case
    in_other_case = {"lower": str.isupper, "upper": str.islower}.get(case)
    if config.case == "auto" and in_other_case and any(map(in_other_case, lacking)):
        rules["case"] = case
    punctuates = not written.isdisjoint(_COMMAS)
    if config.punctuation == "auto" and not punctuates and any(map(is_punctuation, lacking)):
        rules["punctuation"] = "in_words" if "-" in written else "remove"
    return rules


def _spells(config: TokenizerConfig, start: Start, dataset: Dataset, words: Sequence[str]) -> bool:
    """Whether these settings leave so few rows outside the vocabulary that the run would go on."""
    # Pieces take long to learn, and spell nothing that their characters do not.
    quick = replace(config, add_tokens=min(config.add_tokens, 1))
    quick = replace(quick, kind="characters") if config.kind == "sentencepiece" else quick
    try:
        unknown = set(filter(choose_tokenizer(quick, start, words).unknown, words))
    except InputError:
        return False
    return all(
        each.bad_rows.tolerates(row.where for row in each.split.train if unknown & {*row.text.split()})
        for each in dataset.sets
    )


def _adapts_tokens(start: Start, tokenizer: Tokenizer) -> bool:
    """Whether the run trains an adapter further that has low-rank weights on a head or an embedding."""
    if not (start.pretrained and start.pretrained.adapter):
        return False
    model = Bundle(start.family, start.model_config, tokenizer, {}).structure().model
    layers = tuple(f"{name.rpartition('.')[0]}." for name in model.token_parameters())
    return any(is_low_rank(name) and name.startswith(layers) for name in start.pretrained.parameters)
