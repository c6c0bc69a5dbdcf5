"""Shows a new vocabulary, and points out the characters that are likely to be mistakes, with their rows."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxspeech.data.examples import Examples
from jaxspeech.text.letters import is_stray, letters_by_script, script_of
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.quoting import shown, shown_some
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

_MOST_SHOWN, _MOST_NAMED, _MOST_RARE_LINES, _MOST_ROWS = 300, 30, 5, 3
_ROWS_AT_ONCE = 20_000
# A rare character has at most this share of the text, kept between two counts. In a text shorter than
# `_LEAST_CHARACTERS`, ordinary letters are as few.
_RARE_SHARE, _RARE_COUNTS, _LEAST_CHARACTERS = 1e-4, (2, 100), 5000


class _Oddity(NamedTuple):
    characters: Sequence[str]
    what: str
    advice: str


def report_vocabulary(
    tokenizer: Tokenizer, examples: Examples, file: str, old: Tokenizer | None = None
) -> None:
    """Logs the characters of a vocabulary that will be saved in `file`, and warns of the doubtful ones.

    If it extends the vocabulary `old`, that one's characters are passed over. Phonemes count as characters.
    """
    spellings, is_phonemes = _spellings(tokenizer), isinstance(tokenizer, PhonemeTokenizer)
    if not (new := sorted(set().union(*spellings).difference(*(_spellings(old) if old else ())))):
        return
    counts = _count_characters(examples, spellings)
    unit = "phoneme" if is_phonemes else "character"
    listed = f"{len(new)} {'added ' if old else ''}{unit}{'s' if new[1:] else ''}"
    if len(new) <= _MOST_SHOWN:
        listed += f": {shown_some(new, _MOST_SHOWN)}"
    else:
        commonest = sorted(new, key=lambda each: -counts[each])
        listed += f", from the commonest: {shown_some(commonest, _MOST_NAMED)}"
    is_whole = len(new) <= _MOST_SHOWN and max(map(len, spellings)) == 1
    rest = "" if is_whole else f" ({file} lists them)"
    _log.info("the vocabulary has %d tokens%s, with %s", len(tokenizer), rest, listed)
    used = [each for each in new if counts[each]]
    oddities = [] if is_phonemes else list(_out_of_place(used, counts))
    oddities += _rare(set(used).difference(*(oddity.characters for oddity in oddities)), counts, unit)
    for oddity, rows in zip(oddities, _rows_holding(oddities, examples, spellings), strict=True):
        first, *others = (examples.utterances[row].where for row in rows[:_MOST_ROWS])
        more = f" and {len(rows) - _MOST_ROWS} more" if len(rows) > _MOST_ROWS else ""
        also = f", also in {', '.join(others)}{more}" if others else ""
        _log.warning("%s: %s%s; %s", first, oddity.what, also, oddity.advice)


def _spellings(tokenizer: Tokenizer) -> list[Sequence[str]]:
    """Returns the characters, or the one phoneme, that each token writes."""
    words = (tokenizer.spelling(token).split() for token in range(len(tokenizer)))
    return [each if isinstance(tokenizer, PhonemeTokenizer) else "".join(each) for each in words]


def _out_of_place(characters: Sequence[str], counts: Counter[str]) -> Iterator[_Oddity]:
    scripts, total = letters_by_script(counts), counts.total()
    if stray := [each for each in characters if is_stray(each, scripts)]:
        names = " and ".join(sorted({str(script_of(each)) for each in stray}))
        what = (
            f"{names} letters ({shown_some(stray, _MOST_NAMED)}) in a text in {scripts.most_common()[0][0]}"
        )
        yield _Oddity(stray, what, "respell or remove them, unless the model should write them")
    digits = [each for each in characters if each.isdecimal()]
    if digits and 2 * sum(map(counts.__getitem__, digits)) < total:
        yield _Oddity(digits, f"digits ({shown_some(digits, _MOST_NAMED)})", "spell numbers as they are said")


def _rare(characters: Collection[str], counts: Counter[str], unit: str) -> Iterator[_Oddity]:
    total = counts.total()
    most = np.clip(_RARE_SHARE * total, *_RARE_COUNTS) if total >= _LEAST_CHARACTERS else 0
    rare = [each for each in characters if counts[each] <= most]
    # A rare sign is more often a mistake than a rare letter, of which Chinese has thousands.
    rare.sort(key=lambda each: (each.isalpha(), counts[each], each))
    advice = "too few to learn from, so check for a mistake"
    for each in rare[:_MOST_RARE_LINES]:
        times = "once" if counts[each] == 1 else f"{counts[each]} times"
        name = ", ".join(unicodedata.name(part, f"U+{ord(part):04X}") for part in each)
        yield _Oddity([each], f"the rare {unit} {shown(each)} ({name}), seen {times}", advice)
    if rest := rare[_MOST_RARE_LINES:]:
        yield _Oddity(rest, f"{len(rest)} more rare {unit}s ({shown_some(rest, _MOST_NAMED)})", advice)


def _count_characters(examples: Examples, spellings: Sequence[Sequence[str]]) -> Counter[str]:
    tokens = np.zeros(len(spellings), np.int64)
    for _, labels in _in_blocks(examples):
        tokens += np.bincount(labels, minlength=len(spellings))
    counts = Counter[str]()
    for spelling, count in zip(spellings, tokens.tolist(), strict=True):
        for character in spelling:
            counts[character] += count
    return counts


def _rows_holding(
    oddities: Sequence[_Oddity], examples: Examples, spellings: Sequence[Sequence[str]]
) -> list[np.ndarray]:
    """Returns for each oddity the numbers of the examples that have one of its characters."""
    if not oddities:
        return []
    wanted = [set(oddity.characters) for oddity in oddities]
    holds = np.array([[not each.isdisjoint(spelling) for spelling in spellings] for each in wanted])
    lengths, is_odd = examples.label_counts(), np.asarray(holds.any(axis=0))
    found: list[list[np.ndarray]] = [[] for _ in oddities]
    for first, labels in _in_blocks(examples):
        places = np.flatnonzero(is_odd[labels])
        rows = first + np.searchsorted(lengths[first : first + _ROWS_AT_ONCE].cumsum(), places, "right")
        for blocks, tokens in zip(found, holds, strict=True):
            blocks.append(np.unique(rows[tokens[labels[places]]]))
    return list(map(np.concatenate, found))


def _in_blocks(examples: Examples) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the number of a block's first example, and the labels of all its examples end to end."""
    for first in range(0, len(examples), _ROWS_AT_ONCE):
        yield first, np.frombuffer(b"".join(examples.packed[first : first + _ROWS_AT_ONCE]), examples.dtype)
