"""Builds a stream's transcript as its tokens arrive, without reading the earlier ones again."""

from dataclasses import replace

import jax

from jaxspeech.core.model import Emissions
from jaxspeech.decode.streaming import joined_rows
from jaxspeech.inference.transcript import DecodedRow, Transcript, Word, timed_words
from jaxspeech.text.tokenizer import Tokenizer

# A later token can lengthen the last word, or split it from the letters that it had been joined to.
_OPEN_WORDS = 3


class GrowingTranscript:
    """Keeps the words that can no longer change, and the tokens of the others.

    The tokens of the last settled word are kept too, as the next word's start and confidence depend on them.
    """

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float) -> None:
        self._tokenizer, self._frame_seconds = tokenizer, frame_seconds
        self._tail: list[Emissions] = []
        self._settled = self.transcript = Transcript("", ())

    def extend(self, row: Emissions, seconds: float) -> None:
        """Adds unpadded tokens, decoded when the stream had lasted `seconds`."""
        tail, repeated = joined_rows([*self._tail, row]), 1 if self._settled.words else 0
        words = timed_words(DecodedRow(tail), self._tokenizer, self._frame_seconds, seconds)
        self._tail, self.transcript = [tail], self._settled_and(words[repeated:])
        spans = self._tokenizer.words(tail.tokens.values.tolist())
        for last in range(len(spans) - _OPEN_WORDS - 1, 0, -1):
            cut = spans[last - 1].last + 1
            end = tail.ends[spans[last].last]
            # A token may belong to two words, two words may share a frame, and a word's end may still be
            # clipped to the audio so far.
            apart = cut <= spans[last].first and end < tail.ends[spans[last + 1].first]
            if apart and self._frame_seconds * end < seconds:
                self._settled, self._tail = self._settled_and(words[repeated : last + 1]), [_from(tail, cut)]
                return

    def _settled_and(self, words: list[Word]) -> Transcript:
        before = [word.word for word in self._settled.words[-1:]]
        added = self._tokenizer.join([*before, *(word.word for word in words)]).removeprefix("".join(before))
        return Transcript(self._settled.text + added, self._settled.words + tuple(words))


def _from(row: Emissions, first: int) -> Emissions:
    rest: Emissions = jax.tree.map(lambda leaf: leaf[first:] if leaf.ndim else leaf, row)
    return replace(rest, tokens=jax.tree.map(lambda leaf: leaf if leaf.ndim else leaf - first, rest.tokens))
