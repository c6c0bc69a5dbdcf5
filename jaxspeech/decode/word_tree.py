"""The lexicon as a prefix tree of spellings, and the language model's scores for its words."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from jaxspeech.text.ngram import END, IMPOSSIBLE, START, UNKNOWN, NGram
from jaxspeech.text.stored_lm import LmWeights

CACHED_SCORES = 1 << 16


class LexiconWord(NamedTuple):
    """A word of the lexicon. `number` is its id in the n-gram model, or -1 if the model lacks it."""

    text: str
    number: int


Context = tuple[LexiconWord, ...]


class WordScores:
    """Scores words for a search on the host: weighted n-gram log probability, word score and hotword bonus.

    `unlisted` is the number of lexicon words that the n-gram model lacks. Those words share equally the
    probability of `<unk>`, or of the rarest word if the model has no `<unk>`. A hotword that the model lacks
    gets that whole probability.
    """

    def __init__(
        self,
        ngram: NGram | None,
        weights: LmWeights,
        hotwords: Collection[tuple[str, ...]] = (),
        bonus: float = 0.0,
        unlisted: int = 1,
    ) -> None:
        self._ngram, self._weights, self._bonus = ngram, weights, bonus
        self._phrases, self._hot = set(hotwords), {word for phrase in hotwords for word in phrase}
        self._remembered = max([ngram.order if ngram else 1, *map(len, hotwords)]) - 1
        self.after = lru_cache(CACHED_SCORES)(self._after)
        # The highest score that a word can get: with probability 1, and ending the longest hotword.
        self.headroom = max(weights.word_score, 0) + max(bonus, 0) * max(map(len, hotwords), default=0)
        self.start: Context = ()
        self._unknown, self._rarest, self._unlisted = None, 0.0, math.log(max(unlisted, 1))
        if ngram:
            self.start = (LexiconWord(START, ngram.ids[START]),)[: self._remembered]
            unigrams = ngram.tables[0].probabilities
            possible = unigrams > IMPOSSIBLE / 2
            self._rarest = math.log(10) * float(unigrams.min(initial=0, where=possible))
            unknown = ngram.ids.get(UNKNOWN, ngram.ids.get(UNKNOWN.upper()))
            if unknown is not None and possible[unknown]:
                self._unknown = unknown

    def guess(self, word: LexiconWord, share: float = 1.0) -> float:
        """Scores a word without context, as a look-ahead for ranking hypotheses in the middle of a word.

        A hotword gets `share` of its bonus.
        """
        score = self._language((), word) + self._weights.word_score
        return score + share * self._bonus if word.text in self._hot else score

    def ending(self, context: Context) -> float:
        return self._language(context, LexiconWord(END, self._ngram.ids[END])) if self._ngram else 0.0

    def _after(self, context: Context, word: LexiconWord) -> tuple[float, Context]:
        words, score = (*context, word), self._language(context, word) + self._weights.word_score
        if word.text in self._hot:
            tails = (tuple(each.text for each in words[first:]) for first in range(len(words)))
            score += self._bonus * max((len(tail) for tail in tails if tail in self._phrases), default=0)
        return score, words[max(len(words) - self._remembered, 0) :]

    def _language(self, context: Context, word: LexiconWord) -> float:
        if self._ngram is None:
            return 0.0
        known: tuple[int, ...] = ()
        for each in (*context, word)[-self._ngram.order :]:
            number = self._unknown if each.number < 0 else each.number
            known = () if number is None else (*known, number)
        score = self._ngram.score(known[:-1], known[-1]) if known else self._rarest
        if word.number < 0 and word.text not in self._hot:
            score -= self._unlisted
        return self._weights.weight * score


@dataclass(slots=True, eq=False)
class Node:
    """A node of the lexicon's prefix tree, with its `children` by token id and the `words` that end here.

    `guess` is the language-model look-ahead: the best unigram score among the words below this node.
    """

    children: dict[int, "Node"] = field(default_factory=dict)
    words: tuple[LexiconWord, ...] = ()
    guess: float = -math.inf


def word_tree(spellings: Iterable[tuple[LexiconWord, Sequence[int]]], scores: WordScores) -> Node:
    root = Node()
    for word, tokens in spellings:
        node, guess = root, scores.guess(word)
        for token in tokens:
            node.guess = max(node.guess, guess)
            node = node.children.get(token) or node.children.setdefault(token, Node())
        if word not in node.words:
            node.words += (word,)
    root.guess = 0.0
    return root
