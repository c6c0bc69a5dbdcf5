"""Settles the `auto` rules for case and punctuation of a new vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxspeech.text.casing import only_case
from jaxspeech.text.census import count_characters
from jaxspeech.text.quoting import shown_some
from jaxspeech.text.word_marks import is_sentence_mark
from jaxspeech.training.speech.config import Config, TokenizerConfig
from jaxspeech.training.speech.start import Start

_log = logging.getLogger(__name__)

_MOST_NAMED = 20


def builds_vocabulary(config: Config, start: Start) -> bool:
    """Whether a new run makes its tokens from its transcripts, and not from `init` or a lexicon."""
    inherits = config.tokenizer.kind == "auto" and start.pretrained and start.pretrained.tokenizer
    return not (inherits or config.data.lexicon or start.family.pretrains(start.model_config))


def with_spoken_text(config: TokenizerConfig, texts: Sequence[str]) -> TokenizerConfig:
    """Gives a vocabulary of characters one case and no sentence punctuation, and says so.

    Neither can be heard, and each would split the examples of one sound among several tokens. A rule that the
    user has set stays, as does one that would change nothing in this text. Subwords can learn both from whole
    words, so they keep them.
    """
    if config.kind == "phonemes" or "auto" not in (config.case, config.punctuation):
        return config
    characters = [character for character, _ in count_characters(texts).most_common()]
    cased = [each for each in characters if each.lower() != each.upper() and each != "ß"]
    rules: dict[str, Any] = {}
    found = []
    if config.case == "auto" and cased and only_case(cased) == "keep":
        rules["case"] = "lower"
        found.append("capitals")
    if config.punctuation == "auto" and (marks := list(filter(is_sentence_mark, characters))):
        rules["punctuation"] = "in_words"
        found.append(f"punctuation ({shown_some(marks, _MOST_NAMED)})")
    if not rules:
        return config
    what, plain = " and ".join(found), " ".join(f"tokenizer.{key}={rule}" for key, rule in rules.items())
    if config.kind == "sentencepiece":
        _log.info("the text keeps its %s; for plain words, set %s", what, plain)
        return config
    written = " ".join(f"tokenizer.{key}=keep" for key in rules)
    _log.info("the text loses its %s, by %s; to learn it as written, set %s", what, plain, written)
    return replace(config, **rules)
