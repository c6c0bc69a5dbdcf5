"""The base class of the scorers that a beam search adds to a transducer's own scores.

A scorer reads the letters that tokens spell, so every tokenisation of a word gets the same score.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32, UInt32

from jaxspeech.core.model import Emissions, Search
from jaxspeech.core.padded import Padded
from jaxspeech.decode.transducer.hashing import HashedText

_PART = re.compile(r"\s*\S+|\s+")


@runtime_checkable
class TakesScorers(Protocol):
    """A model whose own beam search takes scorers, and can list its best texts."""

    def best_texts(self, audio: Padded, search: Search) -> tuple[list[Emissions], Array]:
        """Returns `search.n_best` texts, best first, and each row's scores for them."""


class TokenParts(NamedTuple):
    """Each token's text, cut at word boundaries. A part may end the word before it, and then adds letters."""

    ends_word: Bool[Array, "*token part"]
    letters: HashedText

    @classmethod
    def of(cls, spellings: Sequence[str]) -> Self:
        """`spellings` has the text of each token, with white space for a word boundary."""
        rows = [_PART.findall(spelling) for spelling in spellings]
        width = max(map(len, rows))
        parts = [part for row in rows for part in row + [""] * (width - len(row))]
        ends_word = np.array([part[:1].isspace() for part in parts])
        flat = ends_word, HashedText.of([part.strip() for part in parts])
        return cls(*jax.tree.map(lambda each: jnp.asarray(each.reshape(-1, width, *each.shape[1:])), flat))


class Reading(NamedTuple):
    """A scorer's state after the tokens of one hypothesis.

    `settled` is the score of the finished words, and `context` is what the scorer remembers of them. `spelt`
    holds hashes that grow with each letter, of which the first is that of the unfinished word.
    """

    settled: Float32[Array, ""]
    spelt: UInt32[Array, "text 2"]
    context: Int32[Array, " word"]


@dataclass(frozen=True)
class Scorer(ABC):
    """Scores the words of one hypothesis, token by token. A subclass is a pytree of its tables."""

    parts: TokenParts

    @abstractmethod
    def start(self) -> Reading: ...

    @abstractmethod
    def look_ahead(self, reading: Reading) -> Float32[Array, ""]:
        """Estimates the score of what is unfinished. It guides pruning, and is no part of the final score."""

    @abstractmethod
    def _after_word(self, reading: Reading) -> Reading:
        """Scores the word that has been spelt, and starts the next."""

    def after(self, reading: Reading, token: Int32[Array, ""]) -> Reading:
        def read(before: Reading, part: TokenParts) -> tuple[Reading, None]:
            before = self._at_boundary(before, part.ends_word)
            return before._replace(spelt=part.letters.appended_to(before.spelt)), None

        return jax.lax.scan(read, reading, jax.tree.map(lambda table: table[token], self.parts))[0]

    def final(self, reading: Reading) -> Float32[Array, ""]:
        """Returns the score of the whole text, if it ends here."""
        return self._at_boundary(reading).settled

    def _at_boundary(self, reading: Reading, is_boundary: Array | bool = True) -> Reading:
        ends = is_boundary & reading.spelt[0].any()
        chosen: Reading = jax.tree.map(
            lambda *both: jnp.where(ends, *both), self._after_word(reading), reading
        )
        return chosen
