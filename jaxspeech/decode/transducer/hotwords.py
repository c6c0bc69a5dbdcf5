"""Scores hotwords in a transducer's beam search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, UInt32

from jaxspeech.decode.transducer.hashing import HashedText, HashTable
from jaxspeech.decode.transducer.scorer import Reading, Scorer, TokenParts
from jaxspeech.text.scripts import UNSPACED_CHARACTER
from jaxspeech.text.word_marks import is_punctuation


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HotwordScorer(Scorer):
    """Adds `bonus` for each token of a hotword that is matched whole, from one word boundary to another.

    Case and punctuation must match. A partial match is lent its share, letter by letter, and loses it if the
    match fails. The state holds a hash of the text since each of the last few word starts, so matches may
    overlap, and a step costs the same for any number of hotwords. Of those that end together, the one with
    the most tokens counts.

    `prefixes` maps each prefix of a hotword to the number of bonuses lent for it, and the number it earns.
    """

    prefixes: HashTable
    bonus: Float32[Array, ""]
    nothing_spelt: UInt32[Array, "word 2"]

    @classmethod
    def of(cls, hotwords: Mapping[str, int], spellings: Sequence[str], bonus: float) -> Self:
        """`hotwords` maps each text to its usual number of tokens, and `spellings` has each token's text."""
        lent, earned = dict[str, float](), dict[str, int]()
        for hotword, tokens in hotwords.items():
            text = " ".join(_spaced(hotword).split())
            earned[text] = tokens
            for size in range(1, len(text) + 1):
                lent[text[:size]] = max(lent.get(text[:size], 0), tokens * size / len(text))
        values = np.array([(share, earned.get(prefix, 0)) for prefix, share in lent.items()])
        return cls(
            TokenParts.of([_spaced(spelling) for spelling in spellings]),
            HashTable.of(HashedText.of(list(lent)).hashes, values),
            jnp.float32(bonus),
            jnp.zeros((max(len(text.split()) for text in earned), 2), jnp.uint32),
        )

    def start(self) -> Reading:
        return Reading(jnp.float32(0), self.nothing_spelt, jnp.zeros(0, jnp.int32))

    def look_ahead(self, reading: Reading) -> Array:
        return self.bonus * self.prefixes.find(reading.spelt)[1][:, 0].max()

    def _after_word(self, reading: Reading) -> Reading:
        earned = self.bonus * self.prefixes.find(reading.spelt)[1][:, 1].max()
        spelt = jnp.roll(HashedText.of([" "]).appended_to(reading.spelt), 1, axis=0).at[0].set(0)
        return Reading(reading.settled + earned, spelt, reading.context)


def _spaced(text: str) -> str:
    """Puts spaces around punctuation marks and Chinese characters, so that a match may end beside one."""
    return "".join(
        f" {each} " if is_punctuation(each) or UNSPACED_CHARACTER.match(each) else each for each in text
    )
