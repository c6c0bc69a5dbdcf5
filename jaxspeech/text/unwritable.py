"""Case and punctuation that count against a model which could never have written them."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from jaxspeech.text.normalizer import only_case
from jaxspeech.text.quoting import quote_some
from jaxspeech.text.vocabulary import Tokenizer

_MOST_NAMED = 5


def describe_unwritable(
    references: Sequence[str], hypotheses: Sequence[str], tokenizer: Tokenizer
) -> Iterator[str]:
    """The texts are in the tokeniser's scored form. Hypotheses show what a search's own lexicon adds."""
    own = tokenizer.written_characters()
    writable = own.union(*map(tokenizer.scored_form, own), *hypotheses)
    counts = Counter(itertools.chain.from_iterable(references))
    missing = [
        each for each in sorted(counts, key=lambda each: (-counts[each], each)) if each not in writable
    ]
    marks = [each for each in missing if unicodedata.category(each).startswith("P")]
    if marks and tokenizer.normalizer.punctuation == "keep":
        yield _describe(references, marks, "punctuation", "--punctuation remove")
    letters = [each for each in missing if each.swapcase() in writable]
    if letters and tokenizer.normalizer.case == "keep" and (case := only_case(writable)) != "keep":
        yield _describe(references, letters, "letters in a case", f"--case {case}")


def _describe(references: Sequence[str], characters: list[str], what: str, cure: str) -> str:
    wanted = set(characters)
    rows = sum(not wanted.isdisjoint(reference) for reference in references)
    named = quote_some(characters, _MOST_NAMED)
    return (
        f"{rows} of {len(references)} references hold {what} that the model never writes ({named}), "
        f"and each such word counts as an error; consider {cure}"
    )
