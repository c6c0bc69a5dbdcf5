import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import quote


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
