"""Warns when reference transcripts have punctuation or letter case that the model cannot output.

Every word with such a character counts as an error, which inflates the error rate.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from jaxspeech.text.alphabet import Alphabet
from jaxspeech.text.quoting import quote_some
from jaxspeech.text.vocabulary import Tokenizer
from jaxspeech.text.word_marks import is_punctuation

_MOST_NAMED = 5


def describe_unwritable(
    references: Sequence[str], hypotheses: Sequence[str], tokenizer: Tokenizer
) -> Iterator[str]:
    """Yields a warning if `references` have punctuation that the model cannot output, and likewise for case.

    A character counts as possible output if `tokenizer` can decode to it, or if it occurs in `hypotheses`,
    since decoding with a lexicon can output other characters. Both lists must already be normalised for
    scoring.
    """
    own = tokenizer.written_characters()
    writable = own.union(*map(tokenizer.scored_form, own), *hypotheses)
    counts = Counter(itertools.chain.from_iterable(references))
    missing = sorted(counts.keys() - writable, key=lambda each: (-counts[each], each))
    marks = [each for each in missing if is_punctuation(each)]
    if marks and tokenizer.normalizer.punctuation != "remove":
        yield _describe(references, marks, "punctuation", "--punctuation remove")
    letters = [each for each in missing if each.swapcase()[0] in writable]
    if letters and tokenizer.normalizer.case == "keep" and (case := Alphabet(writable).case) != "keep":
        yield _describe(references, letters, "letters in a case", f"--case {case}")


def _describe(references: Sequence[str], characters: list[str], what: str, option: str) -> str:
    wanted = set(characters)
    rows = sum(not wanted.isdisjoint(reference) for reference in references)
    named = quote_some(characters, _MOST_NAMED)
    return (
        f"{rows} of {len(references)} references hold {what} that the model never writes ({named}), "
        f"and each such word counts as an error; consider {option}"
    )
