"""Chooses the trained output row, if any, from which each token of a new vocabulary starts."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.letters import is_stray, latin_sound, letters_by_script, script_of
from jaxspeech.text.tokenizer import Tokenizer

# In a new script, a token without letters keeps its row only if it has this share of the text's tokens.
_COMMON_SHARE = 0.001


class RowPlan(NamedTuple):
    """For each new token, the old row that it starts from (or -1), and what is added to its bias.

    `borrowed` marks tokens that take the row of a letter that sounds alike, and `withheld` those that the old
    vocabulary has, but that do not keep their rows.
    """

    sources: np.ndarray
    offsets: np.ndarray
    borrowed: np.ndarray
    withheld: np.ndarray


def same_rows(old: Tokenizer, new: Tokenizer, loosely: bool = True) -> RowPlan:
    """Gives each token the row that it has in `old`, whatever the text.

    If `loosely`, a token with no exact match is looked up in normalised form, and then in the opposite case.
    """
    exact = {token: row for row, token in enumerate(old.tokens) if row != old.blank}
    forms = (
        (token, old.normalizer(token), token.swapcase()) if loosely else (token,) for token in new.tokens
    )
    rows = np.array([next((exact[form] for form in each if form in exact), -1) for each in forms])
    rows[new.blank] = old.blank
    nobody = np.zeros(len(new), bool)
    return RowPlan(rows, np.zeros(len(new), np.float32), nobody, nobody)


def helpful_rows(old: Tokenizer, new: Tokenizer, labels: Iterable[list[int]]) -> RowPlan:
    """Gives each token the row that suits it in a text with these `labels`.

    A trained row fires on its sound in any language. So in a new script, the letters of one stray Latin
    transcript would take over every hypothesis, whereas a new letter does well with the row of its sound.
    """
    counts = np.bincount(np.array([token for row in labels for token in row], int), minlength=len(new))
    own = same_rows(old, new).sources
    withheld = (own >= 0) & _out_of_place(old, new, counts)
    alike = np.array(rows_that_sound_alike(old, new.tokens))
    borrowed = (own < 0) & (alike >= 0) & isinstance(new, CharacterTokenizer)
    sources = np.where(borrowed, alike, np.where(withheld, -1, own))
    return RowPlan(sources, _shares(sources, counts), borrowed, withheld)


def rows_that_sound_alike(old: Tokenizer, tokens: Iterable[str]) -> list[int]:
    """Returns for each token the row of the Latin letter nearest in sound, or -1 if there is none.

    Only a vocabulary of characters has such rows: among subwords, a single letter is a last resort.
    """
    is_characters = isinstance(old, CharacterTokenizer)
    spellings = {old.spelling(row): row for row in range(len(old))} if is_characters else {}
    sounds = (latin_sound(token) if len(token) == 1 else "" for token in tokens)
    return [spellings.get(sound.lower(), spellings.get(sound, -1)) if sound else -1 for sound in sounds]


def _out_of_place(old: Tokenizer, new: Tokenizer, counts: np.ndarray) -> np.ndarray:
    """Marks the tokens that the text hardly uses, if most of its letters are new to `old`."""
    spellings = [new.spelling(token) for token in range(len(new))]
    letters = Counter[str]()
    for spelling, count in zip(spellings, counts.tolist(), strict=True):
        for letter in filter(script_of, spelling):
            letters[letter] += count
    written = old.written_characters()
    known = sum(count for letter, count in letters.items() if written & {letter, letter.swapcase()})
    if 2 * known >= letters.total():
        return np.zeros(len(new), bool)
    scripts = letters_by_script(letters)
    stray = [any(is_stray(each, scripts) for each in spelling) for spelling in spellings]
    is_mark = [bool(spelling) and not any(map(script_of, spelling)) for spelling in spellings]
    return np.where(is_mark, counts < _COMMON_SHARE * counts.sum(), stray)


def _shares(sources: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns the log of each token's share, in the text, among the tokens that start from the same row.

    Added to their biases, it divides the row's probability among them, so that the commonest is written.
    """
    weights = counts + 0.5  # A token may be missing from the sample that was counted.
    totals = np.bincount(sources + 1, weights)[sources + 1]
    return np.where(sources >= 0, np.log(weights / totals), 0).astype(np.float32)
