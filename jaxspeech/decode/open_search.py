"""A CTC beam search that scores words with an n-gram and hotwords, and can write any word.

It runs on the host, and reads the letters that tokens spell, so every tokenisation of a word scores alike.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from jaxspeech.decode.lexicon_search import DEFAULT_LEXICON_BEAM, Found
from jaxspeech.decode.word_tree import CACHED_SCORES, Context, LexiconWord, WordScores
from jaxspeech.text.ngram import NGram
from jaxspeech.text.scripts import folded
from jaxspeech.text.tokenizer import Tokenizer

# A token is tried if it is within the first number of nats of its frame's best, and a hypothesis is kept
# if it is within the second of the best. They were chosen on held-out speakers of AN4's training set.
REACH, MARGIN = 8.0, 10.0
# Each letter of an unknown word costs this share of the known words' letter entropy. It is the least with
# which the same speakers' WER was no worse than the lexicon search's.
_ENTROPY_SHARE = 0.5
_TOKENS_A_FRAME = 16
_SCORE = itemgetter(0)
_UNKNOWN = LexiconWord("", -1)

# A hypothesis has its latest words, the letters of its unfinished word, and its last token, which may be the
# blank. Letters that begin no known word are None, as all such words score alike. Hypotheses that agree in
# all this have the same future, so only the best is kept. For an n-best list, the whole text must agree too.
_State = tuple[Context, str | None, int, str]


class KnownWords:
    """An n-gram's words, case-folded, sorted so that those with the same first letters lie together."""

    def __init__(self, ngram: NGram | None = None, ids: Mapping[str, int] = {}) -> None:
        self.ids, self._words = ids, sorted(ids)
        self._unigrams = ngram.tables[0].probabilities[[ids[word] for word in self._words]] if ngram else None
        counts = np.array(list(Counter("".join(ids)).values()))
        entropy = -float(counts @ np.log(counts / counts.sum()) / counts.sum()) if ids else 0.0
        self.letter_cost = _ENTROPY_SHARE * entropy

    def likeliest(self, prefix: str) -> LexiconWord | None:
        """Returns the word with the best unigram probability among those that start with `prefix`."""
        first, end = (bisect.bisect_left(self._words, prefix + last) for last in ("", "\U0010ffff"))
        if self._unigrams is None or first == end:
            return None
        word = self._words[first + int(self._unigrams[first:end].argmax())]
        return LexiconWord(word, self.ids[word])


class OpenSearch:
    """Finds the best CTC path under word `scores`. `weight` is the n-gram's, and `hot` has hotwords' words.

    `slack` widens the pruning by as much as a hotword can earn, so that its unlikely tokens are tried.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        known: KnownWords,
        scores: WordScores,
        weight: float,
        hot: Collection[str] = (),
        slack: float = 0.0,
        beam: int = DEFAULT_LEXICON_BEAM,
        n_best: int | None = None,
    ) -> None:
        self.blank, self.n_best, self._room = tokenizer.blank, n_best, beam * (n_best or 1)
        self._tokenizer, self._known, self._scores = tokenizer, known, scores
        self._spellings = list(map(tokenizer.spelling, range(len(tokenizer))))
        self._letter_score = -weight * known.letter_cost
        self._reach, self._margin = (max(2 * weight, 1) * each + slack for each in (REACH, MARGIN))
        self._hot = {word: LexiconWord(word, known.ids.get(word, -1)) for word in hot}
        self._hot_guesses: dict[str, float] = {}
        for text, word in self._hot.items():
            for size in range(1, len(text) + 1):
                guess = scores.guess(word, size / len(text))
                self._hot_guesses[text[:size]] = max(guess, self._hot_guesses.get(text[:size], guess))
        self._guess = lru_cache(CACHED_SCORES)(self._look_ahead)
        self._read = lru_cache(CACHED_SCORES)(self._after_token)

    def __call__(self, logits: np.ndarray) -> list[Found]:
        """Returns the best texts for one utterance's logits, best first."""
        behind = logits - logits.max(axis=-1, keepdims=True)
        best_path = -float(np.log(np.exp(behind).sum(axis=-1)).sum())
        hypotheses: list[tuple[float, Any, _State]] = [
            (best_path, None, (self._scores.start, "", self.blank, ""))
        ]
        for frame in _choices(behind, self._reach):
            hypotheses = self._advance(hypotheses, frame)
        endings = []
        for score, trace, (context, letters, _, _) in hypotheses:
            gain, context = self._after_word(context, letters)
            endings.append((score - self._guess(letters) + gain + self._scores.ending(context), trace))
        texts: dict[tuple[str, ...], Found] = {}
        for score, trace in sorted(endings, key=_SCORE, reverse=True):
            spans = self._tokenizer.words(tokens := _unwound(trace))
            texts.setdefault(tuple(span.word for span in spans), Found(score, tokens, spans))
            if len(texts) == (self.n_best or 1):
                break
        return list(texts.values())

    def _advance(
        self, hypotheses: list[tuple[float, Any, _State]], frame: list[tuple[int, float]]
    ) -> list[tuple[float, Any, _State]]:
        """Extends the hypotheses by the frame's tokens. Both come best first, and so does the result."""
        following: dict[_State, tuple[float, Any, _State]] = {}
        read, blank, margin, floor = self._read, self.blank, self._margin, -math.inf
        for before, trace, (context, letters, last, text) in hypotheses:
            for token, behind in frame:
                if (score := before + behind) < floor:
                    break
                later, spelt, longer, tokens = context, letters, text, trace
                if token != blank and token != last:
                    gain, finished, spelt = read(letters, token)
                    score, tokens = score + gain, (trace, token)
                    for word in finished:
                        gain, later = self._after_word(later, word)
                        score += gain
                    if score < floor:
                        continue
                    if self.n_best:
                        longer = (text + self._spellings[token]).replace("  ", " ")
                if (state := (later, spelt, token, longer)) not in following or following[state][0] < score:
                    following[state] = score, tokens, state
                    if score - margin > floor:
                        floor = score - margin
        kept = [each for each in following.values() if each[0] >= floor]
        return sorted(kept, key=_SCORE, reverse=True)[: self._room]

    def _after_token(
        self, letters: str | None, token: int
    ) -> tuple[float, tuple[str | None, ...], str | None]:
        """Returns a token's gain in look-ahead, the words that it finishes, and the letters after them."""
        gain, words = -self._guess(letters), list[str | None]()
        for index, part in enumerate(folded(self._spellings[token]).split(" ")):
            if index:
                words, letters = [*words, letters], ""
            if letters is None:
                gain += self._letter_score * len(part)
            elif self._guess(letters := letters + part) == -math.inf:
                gain, letters = gain + self._letter_score * len(letters), None
        return gain + self._guess(letters), tuple(word for word in words if word != ""), letters

    def _after_word(self, context: Context, letters: str | None) -> tuple[float, Context]:
        if letters == "":
            return 0.0, context
        if letters is not None and (letters in self._hot or letters in self._known.ids):
            return self._scores.after(context, LexiconWord(letters, self._known.ids.get(letters, -1)))
        score, context = self._scores.after(context, _UNKNOWN)
        return score + self._letter_score * len(letters or ""), context

    def _look_ahead(self, letters: str | None) -> float:
        """Scores an unfinished word as the best that it may become. Minus infinity means no known word."""
        if not letters:
            return 0.0 if letters == "" else self._scores.guess(_UNKNOWN)
        word = self._known.likeliest(letters)
        return max(
            self._scores.guess(word, 0.0) if word else -math.inf, self._hot_guesses.get(letters, -math.inf)
        )


def _choices(behind: np.ndarray, reach: float) -> list[list[tuple[int, float]]]:
    """Lists the tokens worth trying in each frame, best first, with how far each is `behind` the best.

    A frame whose only token is also the only one of the frame before would change nothing, and is left out.
    """
    near = behind > -reach
    only = np.where(near.sum(axis=1) == 1, behind.argmax(axis=1), -1)
    near[1:] &= ((only[1:] < 0) | (only[1:] != only[:-1]))[:, None]
    times, tokens = near.nonzero()
    order = np.lexsort((-behind[times, tokens], times))
    pairs = list(zip(tokens[order].tolist(), behind[times, tokens][order].tolist(), strict=True))
    starts = np.flatnonzero(np.diff(times, prepend=-1, append=-1)).tolist()
    return [pairs[first : min(end, first + _TOKENS_A_FRAME)] for first, end in itertools.pairwise(starts)]


def _unwound(trace: Any) -> list[int]:
    tokens = []
    while trace:
        trace, token = trace
        tokens.append(token)
    return tokens[::-1]
