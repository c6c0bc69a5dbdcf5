"""The text rules reach n-grams, alignment and a new vocabulary's output rows."""

# ruff: noqa: RUF001 (these letters look like others on purpose)

import unicodedata

import pytest

from jaxspeech.inference.alignment.spelling import spell
from jaxspeech.text.arpa import read_arpa
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.training.speech.output_rows import same_rows
from tests.text.test_casing import CAPITALS, SMALL, TITLE, with_letters
from tests.training.runs import run


def test_an_n_gram_of_turkish_text_has_each_word_once(tmp_path):
    (tmp_path / "text.txt").write_text(f"{SMALL}\n{CAPITALS}\n{TITLE}\n", encoding="utf-8")
    assert run("lm", tmp_path / "text.txt", "--case", "lower", "-o", tmp_path / "lm.arpa").status == 0
    assert set(read_arpa(tmp_path / "lm.arpa").words) == {"<s>", "</s>", "<unk>", *SMALL.split()}


@pytest.mark.parametrize("word", ["café", "한글"])
def test_a_decomposed_word_beside_punctuation_is_aligned_whole(word):
    tokenizer = with_letters(word)
    (spelt,) = spell(unicodedata.normalize("NFD", word) + ",", tokenizer)
    assert spelt.whole and list(spelt.tokens) == tokenizer.encode(word)


def test_turkish_capitals_find_their_pronunciations():
    entries = [Entry(word, (word,)) for word in SMALL.split()]
    tokenizer = PhoneTokenizer.build(entries, Normalizer(), False, False)
    assert tokenizer.decode(token for word in spell(CAPITALS, tokenizer) for token in word.tokens) == SMALL


def test_each_turkish_i_inherits_the_row_of_its_own_capital():
    old, new = with_letters("Iİ", "upper"), with_letters("iı", "lower")
    assert [old.tokens[row] for row in same_rows(old, new).sources[2:]] == ["İ", "I"]
