"""Adds tokens for a new language to a pretrained vocabulary."""

import heapq
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from jaxspeech.core.errors import InputError
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.subword_conversion import as_json_tokenizer
from jaxspeech.text.subwords import SentencePieceTokenizer
from jaxspeech.text.tokenizer_json import WORD_START, JsonTokenizer
from jaxspeech.text.vocabulary import Tokenizer

_Pair = tuple[str, str]

_LONGEST_PIECE = 16
# Pieces are learnt from the commonest words; the characters come from all.
_MOST_WORDS = 100_000
# In a unigram model, a new piece scores just enough to win over its two halves.
_BONUS = 0.01


def extended(tokenizer: Tokenizer, texts: Sequence[str], pieces: int) -> Tokenizer:
    """Adds every character of `texts` that has no token, and up to `pieces` subword pieces learnt from them.

    Old tokens keep their ids, except that a blank that comes last stays last. A vocabulary of characters
    gets no pieces.
    """
    characters = missing_characters(tokenizer, texts)
    if isinstance(tokenizer, CharacterTokenizer | PhonemeTokenizer):
        tokens, blank = _inserted(tokenizer, characters)
        return replace(tokenizer, tokens=tokens, blank=blank)
    if not isinstance(tokenizer, JsonTokenizer | SentencePieceTokenizer):
        raise InputError(f"tokens cannot be added to a vocabulary of the kind {tokenizer.kind}")
    whole = _with_tokens(as_json_tokenizer(tokenizer), characters, [])
    counts = Counter(word for text in texts for word in text.split())
    words = Counter[tuple[str, ...]]()
    for word, count in counts.most_common(_MOST_WORDS):
        for part in () if whole.unknown(word) else whole.parts(whole.normalizer(word)):
            words[tuple(whole.tokens[token] for token in whole.split(part))] += count
    merges = _learn_merges(words, {*whole.tokens}, {*characters}, pieces)
    return _with_tokens(whole, [], merges) if characters or merges else tokenizer


def missing_characters(tokenizer: Tokenizer, texts: Iterable[str]) -> list[str]:
    """Returns, in order, the characters of `texts` for which `extended` would add a token."""
    words = sorted({word for text in texts for word in text.split()})
    if isinstance(tokenizer, CharacterTokenizer | PhonemeTokenizer):
        found = tokenizer.unknown(" ".join(words))
    elif isinstance(tokenizer, JsonTokenizer | SentencePieceTokenizer):
        found = as_json_tokenizer(tokenizer).missing(tokenizer.normalizer(" ".join(words)))
    else:
        return []
    return sorted({*found} - {*tokenizer.tokens, " "})


def spelt_in(old: Tokenizer, tokens: Iterable[str]) -> Iterator[list[int]]:
    """Yields the ids that spell each token in `old`, with -1 for a character that it has in neither case."""
    if isinstance(old, PhonemeTokenizer):  # A phoneme is not made of others.
        yield from ([-1] for _ in tokens)
        return
    model = as_json_tokenizer(old)
    known = {token for number, token in enumerate(model.tokens) if model.spelling(number)}
    for token in tokens:
        nearest = (
            each.swapcase() if each not in known and each.swapcase() in known else each for each in token
        )
        runs = ((is_known, "".join(run)) for is_known, run in groupby(nearest, known.__contains__))
        yield [each for is_known, run in runs for each in (model.split(run) if is_known else [-1] * len(run))]


def _inserted(tokenizer: Tokenizer, new: Sequence[str]) -> tuple[tuple[str, ...], int]:
    """Returns the tokens with `new` at their end, but before a blank that comes last, and the blank's id."""
    *others, last = tokenizer.tokens
    if tokenizer.blank == len(others):
        return (*others, *new, last), len(others) + len(new)
    return (*others, last, *new), tokenizer.blank


def _with_tokens(tokenizer: JsonTokenizer, characters: list[str], merges: list[_Pair]) -> JsonTokenizer:
    old = tokenizer.subwords
    tokens, blank = _inserted(tokenizer, [*characters, *dict.fromkeys(map("".join, merges))])
    if old.scores is None:  # New merges come last, so they only join what the old ones leave.
        new = replace(old, tokens=tokens, merges=[*old.merges, *merges])
    else:
        scores = old.scores | dict.fromkeys(characters, min(old.scores.values()))
        for left, right in merges:
            scores[left + right] = scores[left] + scores[right] + _BONUS
        new = replace(old, tokens=tokens, scores=scores)
    return JsonTokenizer.build(new, blank, tokenizer.normalizer)


def _learn_merges(
    counts: Counter[tuple[str, ...]], taken: set[str], new_characters: set[str], most: int
) -> list[_Pair]:
    """Continues byte-pair encoding on words that are split into tokens, until it has made `most` pieces.

    Pieces with one of `new_characters` come first, since they change no text that could be spelt before.
    No piece is in `taken`, occurs only once, or holds a digit or punctuation.
    """
    words, weights = list(counts), list(counts.values())
    pairs, places = Counter[_Pair](), defaultdict[_Pair, set[int]](set)
    queue: list[tuple[bool, int, _Pair]] = []

    def count(numbers: Iterable[int], sign: int) -> set[_Pair]:
        found = [(pair, number) for number in numbers for pair in pairwise(words[number])]
        for pair, number in found:
            pairs[pair] += sign * weights[number]
            places[pair].add(number)
        return {pair for pair, _ in found}

    def enqueue(changed: set[_Pair]) -> None:
        for pair in changed:
            if pairs[pair] > 1 and (piece := "".join(pair)) not in taken and _is_wordlike(piece):
                heapq.heappush(queue, (new_characters.isdisjoint(piece), -pairs[pair], pair))

    enqueue(count(range(len(words)), 1))
    merges, pieces = list[_Pair](), set[str]()
    while queue and len(pieces) < most:
        _, negated, best = heapq.heappop(queue)
        if pairs[best] != -negated:  # The count has changed since this entry was made.
            continue
        merges.append(best)
        pieces.add("".join(best))
        before = count(numbers := places.pop(best), -1)
        for number in numbers:
            words[number] = _merged(words[number], best)
        enqueue(before | count(numbers, 1))
    return merges


def _merged(word: tuple[str, ...], pair: _Pair) -> tuple[str, ...]:
    merged: list[str] = []
    for token in word:
        merged.append(merged.pop() + token if merged and (merged[-1], token) == pair else token)
    return tuple(merged)


def _is_wordlike(piece: str) -> bool:
    letters = piece.removeprefix(WORD_START)
    return len(letters) <= _LONGEST_PIECE and all(unicodedata.category(each)[0] in "LM" for each in letters)
