"""Fills the gaps in a transcript with recognised words, in preparation for forced alignment.

A gap is speech that the transcript omits, or whose text the vocabulary cannot spell, such as digits. Forced
alignment must cover all the audio with the given tokens, so a gap would stretch the words around it. Aligning
the recognised words in its place avoids that, and works with any model that can transcribe.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxspeech.inference.alignment.anchors import bare_words, matching_parts
from jaxspeech.inference.alignment.spelling import SpeltWord, spell
from jaxspeech.inference.alignment.wildcards import Costs, wildcards
from jaxspeech.inference.transcript import Word
from jaxspeech.text.scripts import join_words
from jaxspeech.text.tokenizer import Tokenizer

# These were chosen on AN4's training clips. An extra word of one letter is an omission if its confidence is
# over 0.3. Lower costs find a few more omissions, but take part of "mister" for one where the text has "Mr".
_COSTS = Costs(edit=100, letter=30, omission=40, split=150)
# The edit distance takes 8 bytes for each pair of letters.
_MOST_LETTER_PAIRS = 2**22


class Passage(NamedTuple):
    """A run of the transcript's words, `written`, with any recognised words to align in their place.

    `stand_ins` is empty for ordinary text. It holds recognised words where the vocabulary cannot spell
    `written`, or where the transcript omits some speech, in which case `written` is empty.
    """

    written: Sequence[SpeltWord]
    stand_ins: Sequence[SpeltWord] = ()

    @property
    def aligned(self) -> Sequence[SpeltWord]:
        return self.stand_ins or self.written


def completed(said: Sequence[SpeltWord], heard: Sequence[Word], tokenizer: Tokenizer) -> list[Passage]:
    """Splits the transcript, `said`, into passages, and fills its gaps from the recognised words, `heard`.

    A gap is speech that the transcript omits, or a run of words that `tokenizer` cannot spell. Each gap
    becomes a passage of its own, which holds the words recognised there.
    """
    passages, done = list[Passage](), 0
    for place, runs in itertools.groupby(_unwritten(said, heard), key=lambda run: run[0]):
        place, speech = max(place, done), join_words(text for _, text in runs)
        end = next((index for index in range(place, len(said)) if said[index].whole), len(said))
        if stand_ins := spell(speech, tokenizer):
            passages += [Passage(said[done:place]), Passage(said[place:end], stand_ins)]
            done = end
    return [*passages, Passage(said[done:])]


def _unwritten(said: Sequence[SpeltWord], heard: Sequence[Word]) -> Iterator[tuple[int, str]]:
    """Yields (index in `said`, text) for each run of the recognised words, `heard`, that `said` lacks.

    `said` is the transcript, and the text belongs before the word at that index. Words that the vocabulary
    cannot spell count as lacking.
    """
    written = [_lowered(_spaced(word.spoken) or " ") if word.whole else "" for word in said]
    recognised = [_spaced(word.word) for word in heard]
    for words, speech in matching_parts(written, heard, _MOST_LETTER_PAIRS):
        text = "".join(recognised[speech])
        weights = np.repeat([word.confidence for word in heard[speech]], list(map(len, recognised[speech])))
        for found in wildcards(written[words], _lowered(text), weights, _COSTS):
            yield words.start + found.words, text[found.first : found.last]


def _spaced(text: str) -> str:
    """Returns the words of a text without punctuation, each followed by a space."""
    return "".join(word + " " for word in bare_words(text))


def _lowered(text: str) -> str:
    """Lowers the case without changing the number of characters."""
    return "".join(character.lower()[0] for character in text)
