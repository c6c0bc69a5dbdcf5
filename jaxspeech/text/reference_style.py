"""Decides whether case and punctuation count in a score, from the reference transcripts as a whole."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from jaxspeech.text.casing import Case, is_turkic
from jaxspeech.text.normalizer import Punctuation
from jaxspeech.text.vocabulary import Tokenizer

_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\{[^{}]*\}")
# Plain transcripts hold these too: apostrophes, signs that are read aloud, and the marks in 3.5 and U.S.A.
_SPELLING = re.compile(r"['\u2019\uff07%&#@/*]|(?<=\d)[.,:](?=\d)|(?<=\b[A-Za-z])(?<!['\u2019].)\.")
_HYPHENS_AND_UNDERSCORES = ("Pd", "Pc")


def fit_to_references(
    tokenizer: Tokenizer,
    references: Sequence[str],
    case: Case | None = None,
    punctuation: Punctuation | None = None,
) -> tuple[Tokenizer, list[str]]:
    """Returns a tokeniser that scores case and punctuation only if it and most references have them.

    The list names the rules that were changed for this: "case", "punctuation", both or neither. A rule that
    the caller has chosen (not None) is left for the caller to apply. Nothing changes unless the tokeniser
    `follows_references`.
    """
    if not tokenizer.follows_references:
        return tokenizer, []
    texts, rules, ignored = [_TAG.sub(" ", text) for text in references], tokenizer.normalizer, []
    if is_turkic(texts):  # A vocabulary of many languages does not show which casing of I applies.
        rules = replace(rules, turkic=True)
    if case is None and rules.case == "keep" and not (rules.letters.case == "keep" and _are_cased(texts)):
        rules = replace(rules, case="lower")
        ignored.append("case")
    punctuates = any(map(_has_punctuation, tokenizer.written_characters()))
    if punctuation is None and rules.punctuation == "keep" and not (punctuates and _are_punctuated(texts)):
        rules = replace(rules, punctuation="remove")
        ignored.append("punctuation")
    return tokenizer.with_normalizer(rules), ignored


def count_digit_mismatches(references: Sequence[str], hypotheses: Sequence[str]) -> int:
    """Counts the utterances that have digits in the hypothesis and none in the reference."""
    pairs = zip(references, hypotheses, strict=True)
    return sum(any(map(str.isdecimal, heard)) and not any(map(str.isdecimal, said)) for said, heard in pairs)


def _are_cased(texts: Sequence[str]) -> bool:
    """Whether at least half of the texts mix capitals and small letters, leaving out caseless scripts."""
    # Text in capitals often keeps "ß", which has no capital in common use.
    letters = (text.replace("ß", "") for text in texts)
    mixed = [not (text.isupper() or text.islower()) for text in letters if text.lower() != text.upper()]
    return 2 * sum(mixed) >= len(mixed)


def _are_punctuated(texts: Sequence[str]) -> bool:
    marked = [_has_punctuation(text) for text in texts if text.strip()]
    return 2 * sum(marked) >= max(len(marked), 1)


def _has_punctuation(text: str) -> bool:
    kinds = map(unicodedata.category, set(_SPELLING.sub("", text)))
    return any(kind.startswith("P") and kind not in _HYPHENS_AND_UNDERSCORES for kind in kinds)
