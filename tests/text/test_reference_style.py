import string

import pytest

from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.reference_style import count_digit_mismatches, fit_to_references
from jaxspeech.text.subword_conversion import as_json_tokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer


class Following(CharacterTokenizer):
    follows_references = True


CASED = Following.build([string.ascii_letters, string.digits, ".,?-'"], Normalizer())
BOTH = ["case", "punctuation"]


@pytest.mark.parametrize(
    ("references", "ignored"),
    [
        (["GO LEFT", "STOP"], BOTH),
        (["go left", "STOP"], BOTH),
        (["Go left", "Stop"], ["punctuation"]),
        (["go, left.", "stop!"], ["case"]),
        (["Go left.", "OK?", "Yes", "I don't.", "", ""], []),
        (["I don't."], []),
        (["it's the dogs' well-known th- thing"], BOTH),
        (["the u.s.a. has 3.5% at 10:30"], BOTH),
        (["GO <unk> LEFT [noise]"], BOTH),
        (["DIE STRAßE"], BOTH),
        (["go left"] * 50 + ["Go left, Mr. Smith."], BOTH),
        (["Go left."] * 50 + ["go left"], []),
        (["你好\N{FULLWIDTH COMMA}世界"], []),
        (["नमस्ते दुनिया"], ["punctuation"]),
        (["नमस्ते दुनिया।"], []),
        (["你好", "世界", "打开 WIFI"], BOTH),
    ],
)
def test_case_and_punctuation_are_each_decided_by_most_references(references, ignored):
    assert fit_to_references(CASED, references)[1] == ignored


@pytest.mark.parametrize(
    ("reference", "hypothesis", "equal"),
    [
        ("WELL-KNOWN", "Well known.", True),
        ("IT'S", "It\N{RIGHT SINGLE QUOTATION MARK}s", True),
        ("ITS", "It's", False),
        ("35", "3.5", False),
        ("ILIK İÇ IŞIK", "Il\u0131k iç, \u0131ş\u0131k.", True),
        ("किताब", "किताब।", True),
        ("किताब", "कताब", False),
    ],
)
def test_only_case_and_punctuation_are_forgiven(reference, hypothesis, equal):
    scored = fit_to_references(CASED, [reference])[0].scored_form
    assert (scored(reference) == scored(hypothesis)) == equal


def test_what_the_model_cannot_write_is_ignored_too():
    plain = Following.build([string.ascii_lowercase, "'"], Normalizer())
    assert fit_to_references(plain, ["Go left."])[1] == BOTH


def test_parakeet_s_kind_of_vocabulary_follows_the_references_and_older_kinds_do_not():
    older = CharacterTokenizer.build(["Go on."], Normalizer())
    assert fit_to_references(older, ["GO ON"]) == (older, [])
    assert fit_to_references(as_json_tokenizer(older), ["GO ON"])[1] == BOTH


def test_saved_rules_that_already_ignore_them_stay():
    saved = CASED.with_normalizer(Normalizer(case="upper", punctuation="remove"))
    assert fit_to_references(saved, ["go"]) == (saved, [])


def test_digits_are_counted_only_where_the_reference_has_none():
    assert count_digit_mismatches(["one", "1 two", "1", "one"], ["1", "1 2", "one", "one"]) == 1
