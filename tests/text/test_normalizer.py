import itertools
import unicodedata
from random import Random

import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote
from tests.text.random_text import SCRIPTS, random_text, random_word

RULES = [
    Normalizer(*rule)
    for rule in itertools.product(("NFKC", "NFC", "none"), ("keep", "lower", "upper"), ("keep", "remove"))
]


def test_white_space_always_collapses():
    assert Normalizer(form="none")(" a\t b\n\u00a0c ") == "a b c"


@pytest.mark.parametrize(
    ("form", "expected"),
    [("NFKC", "\u00e9 fi A"), ("NFC", "\u00e9 \ufb01 \uff21"), ("none", "e\u0301 \ufb01 \uff21")],
)
def test_form_decides_accents_ligatures_and_width(form, expected):
    assert Normalizer(form)("e\u0301 \ufb01 \uff21") == expected


def test_removal_keeps_apostrophes_only_inside_words():
    normalizer = Normalizer(case="lower", punctuation="remove")
    assert normalizer("'Don\u2019t,' she said--it's well-known!") == "don't she said it's well known"


def test_removal_keeps_combining_marks():
    assert Normalizer(punctuation="remove")("नमस्ते दुनिया। สวัสดี!") == "नमस्ते दुनिया สวัสดี"


@pytest.mark.parametrize("case", ["keep", "lower", "upper"])
@pytest.mark.parametrize("text", ["", "İstanbul \u0390 ǰ Straße", "a''b … ½"])
def test_normalising_twice_changes_nothing(case, text):
    normalizer = Normalizer(case=case, punctuation="remove")
    assert normalizer(normalizer(text)) == normalizer(text)


def test_a_misspelt_choice_is_refused():
    with pytest.raises(InputError, match="keep, lower, upper"):
        Normalizer(case="Lower")


def test_quoted_text_is_one_readable_line():
    assert quote('语音 "a"\n\u2028\u200b') == '"语音 \\"a\\"\\n\\u2028\\u200b"'


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_a_rule_settles_in_one_pass_and_never_reaches_from_word_to_word(rule):
    generator = Random(0)
    for text in (random_text(generator) for _ in range(500)):
        once = rule(text)
        assert rule(once) == once, ascii(text)
        assert [part for word in text.split() for part in rule(word).split()] == once.split(), ascii(text)
        assert rule.alphabet([text]) == set(once) - {" "}


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.form != "none"], ids=str)
def test_texts_that_unicode_calls_equivalent_become_one(rule):
    generator, decomposed = Random(1), rule.form.replace("C", "D")
    for text in (random_text(generator) for _ in range(200)):
        assert rule(unicodedata.normalize(decomposed, text)) == rule(text), ascii(text)


@pytest.mark.parametrize(("script", "stop"), [("hindi", "\u0964"), ("thai", "\u0e5a")])
def test_removal_takes_nothing_from_hindi_or_thai_but_the_stops(script, stop):
    generator = Random(2)
    for word in (random_word(generator, SCRIPTS[script]) for _ in range(200)):
        assert Normalizer("none", punctuation="remove")(word).split() == word.replace(stop, " ").split()
