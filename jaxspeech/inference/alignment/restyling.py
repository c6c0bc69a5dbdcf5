"""Spells a transcript in the model's own case and punctuation, in preparation for forced alignment.

A model that writes "Go left." gives the tokens of "GO LEFT" almost no probability, so aligning those would
yield poor times and confidences. Only the tokens change here, and each word keeps its written form.
"""

from collections.abc import Sequence
from dataclasses import replace

from jaxspeech.inference.alignment.anchors import matching_runs
from jaxspeech.inference.alignment.spelling import SpeltWord, spell
from jaxspeech.inference.transcript import Word
from jaxspeech.text.marks import is_silent
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.scripts import join_words
from jaxspeech.text.tokenizer import Tokenizer


def restyled(said: Sequence[SpeltWord], heard: Sequence[Word], tokenizer: Tokenizer) -> list[SpeltWord]:
    """Gives each word of the transcript, `said`, the tokens of the same word among those recognised, `heard`.

    If the transcript is in capitals and the model's text is not, the unmatched words are spelt in lower case.
    """
    if isinstance(tokenizer, PhonemeTokenizer):  # Another case is another phoneme.
        return list(said)
    own, words = spell(join_words(word.word for word in heard), tokenizer), list(said)
    if _in_capitals(said) and not _in_capitals(own):
        words = [_lowered(word, tokenizer) for word in said]
    for first_own, first, size in matching_runs(list(map(_folded, own)), list(map(_folded, said))):
        for index, form in enumerate(own[first_own : first_own + size], first):
            words[index] = _spelt_as(words[index], form)
    return words


def _in_capitals(words: Sequence[SpeltWord]) -> bool:
    """Whether the words, leaving out single letters, are in capitals at least as often as in lower case."""
    longer = [word.spoken for word in words if len(_folded(word)) > 1]
    return sum(map(str.isupper, longer)) >= sum(map(str.islower, longer))


def _lowered(word: SpeltWord, tokenizer: Tokenizer) -> SpeltWord:
    """Spells a word in lower case, unless it is a single letter such as "I"."""
    forms = spell(replace(tokenizer.normalizer, case="lower")(word.spoken), tokenizer)
    return _spelt_as(word, forms[0]) if len(forms) == 1 and len(_folded(word)) > 1 else word


def _spelt_as(word: SpeltWord, form: SpeltWord) -> SpeltWord:
    return replace(form, word=word.word, gap=word.gap) if word.whole and form.whole else word


def _folded(word: SpeltWord) -> str:
    letters = word.spoken.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join("".join(" " if is_silent(each) else each for each in letters).split())
