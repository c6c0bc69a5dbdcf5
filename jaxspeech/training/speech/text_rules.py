"""Settles the `auto` rules for case and punctuation of a new character vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import replace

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
    user has set stays, as does one that would change nothing in this text.
    """
    if config.kind not in ("auto", "characters") or "auto" not in (config.case, config.punctuation):
        return config
    characters = [character for character, _ in count_characters(texts).most_common()]
    changes, chosen, undoing = [], [], []
    cased = [each for each in characters if each.lower() != each.upper()]
    if config.case == "auto" and cased and only_case(cased) == "keep":
        config = replace(config, case="lower")
        changes.append("is put in lower case")
        chosen.append("tokenizer.case=lower")
        undoing.append("tokenizer.case=keep")
    if config.punctuation == "auto" and (marks := list(filter(is_sentence_mark, characters))):
        config = replace(config, punctuation="in_words")
        changes.append(f"loses the punctuation that is not part of a word ({shown_some(marks, _MOST_NAMED)})")
        chosen.append("tokenizer.punctuation=in_words")
        undoing.append("tokenizer.punctuation=keep")
    if changes:
        _log.info(
            "%s: for training and scoring, the text %s; to learn it as written, set %s",
            *(" ".join(chosen), " and ".join(changes), " ".join(undoing)),
        )
    return config
