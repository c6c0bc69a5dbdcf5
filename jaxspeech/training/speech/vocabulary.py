"""Builds a run's tokeniser and word n-gram model from its config, transcripts and lexicon."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxspeech.core.errors import InputError, located
from jaxspeech.data.corpus import foreign_text
from jaxspeech.data.utterance import Utterance
from jaxspeech.decode.transducer.ngram import DEFAULT_WEIGHTS
from jaxspeech.io.files import user_path
from jaxspeech.text.arpa import format_arpa
from jaxspeech.text.byte_pairs import BytePairTokenizer
from jaxspeech.text.casing import DOTLESS_I, DOTTED_I, is_turkic, only_case
from jaxspeech.text.extension import extended
from jaxspeech.text.kneser_ney import estimate, sentence_words
from jaxspeech.text.lexicon import read_lexicon
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.scripts import folded, split_words
from jaxspeech.text.stored_lm import LmWeights, StoredLm
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer, Tokenizer
from jaxspeech.text.tokenizer_json import JsonTokenizer
from jaxspeech.text.vocabulary import BLANK_TOKEN
from jaxspeech.training.speech.config import LmConfig, TokenizerConfig
from jaxspeech.training.speech.start import Start

_log = logging.getLogger(__name__)

_SAMPLE = 1000
_SHOUTED_SHARE = 0.9


def choose_tokenizer(
    config: TokenizerConfig, start: Start, texts: Sequence[str], lexicon: str | None = None
) -> Tokenizer:
    if start.family.pretrains(start.model_config):  # there are no labels, but the loader needs a tokeniser
        return CharacterTokenizer.build(["a"], Normalizer())
    chosen: dict[str, Any] = {
        key: value for key in ("form", "case", "punctuation") if (value := getattr(config, key)) != "auto"
    }
    inherited = start.pretrained.tokenizer if start.pretrained else None
    if config.kind == "auto" and not lexicon and inherited:
        # The text shows the language better than a vocabulary that has letters of many.
        if (config.add_tokens or inherited.written_characters() & {DOTLESS_I, DOTTED_I}) and is_turkic(texts):
            chosen["turkic"] = True
        kept = inherited.with_normalizer(replace(inherited.normalizer, **chosen))
        with located("tokenizer.add_tokens"):
            return extended(kept, texts, config.add_tokens) if config.add_tokens else kept
    if config.add_tokens:
        raise InputError(
            "tokenizer.add_tokens extends the vocabulary of init, but this run builds a new one; "
            "set it to 0, or set init to a model with a vocabulary, tokenizer.kind=auto and no data.lexicon"
        )
    if config.kind == "phonemes" and not lexicon:
        built = PhonemeTokenizer.build(texts)
        return built.with_normalizer(replace(built.normalizer, **chosen))  # This refuses harmful rules.
    normalizer = Normalizer(**chosen).for_language_of(texts)
    if config.case == "auto" and (case := only_case(texts)) != "keep":
        # Later text takes this text's one case and its letters, so references in the other case score fairly.
        normalizer = replace(normalizer.for_vocabulary(normalizer.alphabet(texts)), case=case)
    if lexicon:
        return phone_tokenizer(lexicon, config, normalizer)
    if config.kind == "sentencepiece":
        return SentencePieceTokenizer.build(texts, normalizer, config.size, config.algorithm)
    return (PieceTokenizer if config.kind == "chinese" else CharacterTokenizer).build(texts, normalizer)


def without_shouting(config: TokenizerConfig, start: Start, texts: Sequence[str]) -> TokenizerConfig:
    """Sets `case` to lower, and says so, if text in capitals would train a cased subword vocabulary.

    Such a vocabulary has few pieces in capitals, so the model would have to learn its spelling anew.
    """
    inherited = start.pretrained.tokenizer if start.pretrained else None
    cased = isinstance(inherited, JsonTokenizer | BytePairTokenizer) and inherited.normalizer.case == "keep"
    if not cased or (config.kind, config.case) != ("auto", "auto"):
        return config
    # Counting allows for a few tags in small letters, and for acronyms in a script that has no case.
    sample = "".join(texts[:: len(texts) // _SAMPLE + 1])
    if sum(map(str.isupper, sample)) <= _SHOUTED_SHARE * sum(map(str.isalpha, sample)):
        return config
    _log.warning(
        "the text is in capitals, but the model writes both cases, so it is trained and scored with "
        "tokenizer.case=lower; set tokenizer.case=keep to teach it capitals"
    )
    return replace(config, case="lower")


def phone_tokenizer(lexicon: str, config: TokenizerConfig, normalizer: Normalizer) -> PhoneTokenizer:
    if config.kind != "auto":
        raise InputError(f"data.lexicon gives the tokens, so tokenizer.kind must be auto, not {config.kind}")
    entries = read_lexicon(path := user_path(lexicon))
    if line := next((line for entry, line in entries.items() if BLANK_TOKEN in entry.units), None):
        raise InputError(f"{path}:{line}: {BLANK_TOKEN} is the blank's name, so no unit can have it")
    return PhoneTokenizer.build(entries, normalizer, config.silence, config.unknown_words == "map")


def report_missing_words(utterances: Sequence[Utterance], tokenizer: Tokenizer) -> None:
    if not isinstance(tokenizer, PhoneTokenizer) or not (found := foreign_text(utterances, tokenizer)).rows:
        return
    report = (
        f"{found.rows[0].where}: the lexicon lacks {len(found.counts)} different words, in {len(found.rows)} "
        f"of {len(utterances)} rows and {found.share:.2%} of the text: {found.commonest}"
    )
    if found.share > 0.5:
        raise InputError(f"{report}; check data.lexicon, tokenizer.case and tokenizer.punctuation")
    _log.warning("%s; they are %s", report, "mapped to <unk>" if tokenizer.maps_unknown else "skipped")


def estimate_lm(
    config: LmConfig, texts: Sequence[str], tokenizer: Tokenizer, for_transducer: bool
) -> StoredLm | None:
    """Estimates the run's n-gram. A transducer's has no case or punctuation, and its own default weights."""
    if not config.order:
        return None
    weights = LmWeights(config.weight, config.word_score)
    if for_transducer:
        weights = DEFAULT_WEIGHTS if weights == LmWeights() else weights
        texts = [" ".join(folded(tokenizer.normalizer(text)).split()) for text in texts]
    by_character = isinstance(tokenizer, PieceTokenizer)
    unspaced = sum(len(text.split()) < len(split_words(text)) / 4 for text in texts[:_SAMPLE])
    if not by_character and unspaced > len(texts[:_SAMPLE]) / 2:
        raise InputError(
            "lm.order needs words, but the text has no spaces; set tokenizer.kind=chinese or lm.order=0"
        )
    sentences = (sentence_words(text, tokenizer.normalizer, by_character) for text in texts)
    model = estimate(sentences, config.order)
    return StoredLm(format_arpa(model, gzipped=True), weights)
