"""Scores words with a back-off n-gram model in a transducer's beam search (shallow fusion)."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from jaxspeech.decode.transducer.hashing import HashedText, HashTable, with_id
from jaxspeech.decode.transducer.scorer import Reading, Scorer, TokenParts
from jaxspeech.text.ngram import END, IMPOSSIBLE, START, UNKNOWN, NGram, ids_of
from jaxspeech.text.scripts import folded
from jaxspeech.text.stored_lm import LmWeights

# The word score repays the n-gram's usual cost of a word. Without it, the search would drop words.
DEFAULT_WEIGHTS = LmWeights(0.3, 1.0)
# `<unk>` stands for all unknown words together, so any one of them gets only a share of its probability.
UNKNOWN_LOG_SHARE = math.log(1e-3)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NGramScorer(Scorer):
    """Adds `weight` times each word's log probability, and `word_score`. Unknown words are allowed.

    `grams` maps the word ids of an n-gram to its log probability and back-off weight. `words` maps a word's
    letters to its id. `prefixes` maps the start of a word to the best unigram log probability of any word
    that starts so, and `unknown_guess` is the log probability of a word that starts otherwise.
    """

    grams: HashTable
    words: HashTable
    prefixes: HashTable
    first_context: Int32[Array, " word"]
    end: Int32[Array, ""]
    unknown: Int32[Array, ""]
    unknown_guess: Float32[Array, ""]
    weight: Float32[Array, ""]
    word_score: Float32[Array, ""]

    @classmethod
    def of(
        cls,
        ngram: NGram,
        ids: Mapping[str, int],
        spellings: Sequence[str],
        weights: LmWeights,
        favoured: Collection[str] = (),
        grams: HashTable | None = None,
    ) -> Self:
        """`ids` maps case-folded words to their ids in `ngram`, and `spellings` has the text of each token.

        Those `favoured` words that `ids` lacks get the whole probability of `<unk>`. `grams` is that table of
        another scorer of the same n-gram, to share.
        """
        # One more word, in no longer n-gram, pads the first context and stands in for a missing `<unk>`.
        unigrams, extra = ngram.tables[0].probabilities, len(ngram.words)
        unigrams = np.append(unigrams, unigrams.min(initial=0, where=unigrams > IMPOSSIBLE / 2))
        unknown = ngram.ids.get(UNKNOWN, ngram.ids.get(UNKNOWN.upper(), extra))
        unknown = unknown if unigrams[unknown] > IMPOSSIBLE / 2 else extra
        ids, guesses = dict.fromkeys(favoured, unknown) | dict(ids), (math.log(10) * unigrams).tolist()
        by_prefix = {
            word[:size]: guesses[ids[word]]
            for word in sorted(ids, key=lambda word: guesses[ids[word]])
            for size in range(1, len(word) + 1)
        }
        return cls(
            TokenParts.of([folded(spelling) for spelling in spellings]),
            grams or _gram_table(ngram, unigrams[extra]),
            _text_table(ids),
            _text_table(by_prefix),
            jnp.array([*[extra] * ngram.order, ngram.ids[START]], jnp.int32)[2:],
            *map(jnp.int32, (ngram.ids[END], unknown)),
            *map(jnp.float32, (guesses[unknown] + UNKNOWN_LOG_SHARE, weights.weight, weights.word_score)),
        )

    def start(self) -> Reading:
        return Reading(jnp.float32(0), jnp.zeros((1, 2), jnp.uint32), self.first_context)

    def look_ahead(self, reading: Reading) -> Array:
        known, (best,) = self.prefixes.find(reading.spelt[0])
        guess = self.weight * jnp.where(known, best, self.unknown_guess) + self.word_score
        return jnp.where(reading.spelt.any(), guess, 0)

    def final(self, reading: Reading) -> Array:
        last = self._at_boundary(reading)
        return last.settled + self.weight * self._log_probability(jnp.append(last.context, self.end))

    def _after_word(self, reading: Reading) -> Reading:
        known, (number,) = self.words.find(reading.spelt[0])
        gram = jnp.append(reading.context, jnp.where(known, number.astype(jnp.int32), self.unknown))
        score = self._log_probability(gram) + jnp.where(known, 0, UNKNOWN_LOG_SHARE)
        settled = reading.settled + self.weight * score + self.word_score
        return Reading(settled, jnp.zeros_like(reading.spelt), gram[1:])

    def _log_probability(self, gram: Int32[Array, " order"]) -> Array:
        """Returns the log probability of the last word of `gram`, given the words before it."""
        order = len(gram)
        contexts = jnp.zeros((order, 2), jnp.uint32)  # from the longest to the empty one
        for place in range(order - 1):
            contexts = jnp.where(jnp.arange(order)[:, None] <= place, with_id(contexts, gram[place]), 0)
        found, rows = self.grams.find(jnp.stack([with_id(contexts, gram[-1]), contexts]))
        longest = found[0].argmax()
        return rows[0, longest, 0] + jnp.where(jnp.arange(order) < longest, rows[1, :, 1], 0).sum()


def _gram_table(ngram: NGram, extra_probability: float) -> HashTable:
    """Hashes all n-grams, and one extra unigram after the last word, with their scores in natural logs."""
    grams = [*(ids_of(table.keys) for table in ngram.tables), np.array([[len(ngram.words)]])]
    hashes = [reduce(with_id, each.T, np.zeros(2, np.uint32)) for each in grams]
    values = [np.stack([table.probabilities, table.backoffs], axis=1) for table in ngram.tables]
    values.append(np.array([[extra_probability, 0]], np.float32))
    return HashTable.of(np.concatenate(hashes), math.log(10) * np.concatenate(values))


def _text_table(numbers: Mapping[str, float]) -> HashTable:
    return HashTable.of(HashedText.of(list(numbers)).hashes, np.array(list(numbers.values()))[:, None])
