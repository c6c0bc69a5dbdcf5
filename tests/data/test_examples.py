"""The short cuts for ASCII text, against normalising and encoding each text whole."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from jaxspeech.data.examples import encode_examples
from jaxspeech.data.utterance import Utterance
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.normalizer import Normalizer

RULES = [Normalizer("NFKC", *pair) for pair in itertools.product(("keep", "lower"), ("keep", "remove"))]


def texts(count):
    generator, characters = np.random.default_rng(0), [*"aaabbAB   '.|\t\x1c\xe9"]
    return ["".join(generator.choice(characters, generator.integers(7))) for _ in range(count)]


@pytest.mark.parametrize("rule", RULES)
def test_an_alphabet_has_the_characters_of_all_texts(rule):
    for some in (["'a", "a'a"], ["a", "e", "e\u0301"], *np.reshape(texts(600), (-1, 6)).tolist()):
        assert rule.alphabet(some) == set("".join(map(rule, some))) - {" "}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("more", [(), ("ab",), tuple(map(chr, range(0x4E00, 0x4F00)))], ids=len)
def test_packed_labels_are_the_tokenizers(rule, more):
    tokenizer = CharacterTokenizer(("<pad>", *more, *"|abA'."), 0, rule)
    rows = [Utterance(None, "a.wav", text, 1.0, None, Path("m"), 1) for text in texts(600)]
    examples, problems = encode_examples(rows, tokenizer, 10)
    expected = [tokenizer.encode(row.text) for row in rows if not tokenizer.unknown(row.text)]
    assert [examples[number].labels.tolist() for number in range(len(examples))] == expected
    assert len(problems) == len(rows) - len(expected) > 0
