"""A change of case gives a word one spelling, in any language."""

# ruff: noqa: RUF001 (these letters look like others on purpose)

import json
from types import SimpleNamespace

import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.inference.evaluation import evaluate, scoring_tokenizers
from jaxspeech.text.casing import is_turkic
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, load_tokenizer
from jaxspeech.training.speech.config import TokenizerConfig
from jaxspeech.training.speech.vocabulary import choose_tokenizer
from tests.text.test_tokenizer_properties import BUILDERS

ENGLISH = "abcdefghijklmnopqrstuvwxyz"
SMALL, CAPITALS, TITLE = "ılık ırmak istanbul içti", "ILIK IRMAK İSTANBUL İÇTİ", "Ilık Irmak İstanbul İçti"


def with_letters(letters, case="keep"):
    return CharacterTokenizer(("<pad>", "|", *sorted(set(letters) - {" "})), 0, Normalizer(case=case))


def chosen(texts, inherited=None, **settings):
    pretrained = inherited and SimpleNamespace(tokenizer=inherited)
    start = SimpleNamespace(family=SimpleNamespace(pretrains=bool), model_config=None, pretrained=pretrained)
    return choose_tokenizer(TokenizerConfig(**settings), start, texts)


@pytest.mark.parametrize(
    ("case", "expected", "spellings"),
    [
        ("lower", "istanbul", ["İstanbul", "İSTANBUL", "I\u0307stanbul", "İstanbul".lower(), "Istanbul"]),
        ("upper", "ISTANBUL", ["İstanbul", "istanbul"]),
        ("lower", "in diyarbakır", ["In Diyarbakır", "IN DİYARBAKIR"]),
        ("lower", "iaşi", ["Iaşi", "IAŞI"]),
        ("lower", "οδος σας", ["ΟΔΟΣ ΣΑΣ", "οδοσ σασ", "ΟΔΟΣ.ΣΑΣ", "Οδος-Σας"]),
        ("upper", "ΟΔΟΣ ΠΡΟΪΟΝ", ["οδός προϊόν", "ΟΔΌΣ ΠΡΟΪΌΝ", "ὁδός προϊόν"]),
        ("lower", "straße", ["STRAẞE", "Straße"]),
        ("upper", "STRASSE", ["STRAẞE", "Straße", "strasse"]),
    ],
)
def test_the_ways_to_write_a_word_become_one(case, expected, spellings):
    rule = Normalizer(case=case, punctuation="remove")
    assert set(map(rule, [expected, *spellings])) == {expected}


def test_a_sigma_before_an_apostrophe_is_not_final():
    assert Normalizer(case="lower")("ΆΣ' ΤΟ") == "άσ' το"


def test_every_letter_has_the_same_capitals_as_its_other_cases():
    rule = Normalizer(case="upper")
    for letter in (each for each in map(chr, range(0x2200)) if each.swapcase() != each):
        assert len({rule(f"a{each}a") for each in (letter, letter.lower(), letter.upper())}) == 1, letter


@pytest.mark.parametrize(("case", "expected"), [("lower", SMALL), ("upper", CAPITALS)])
@pytest.mark.parametrize("kind", BUILDERS)
def test_a_turkish_vocabulary_keeps_its_two_letters_i_apart(kind, case, expected, tmp_path):
    rule = Normalizer(case=case)
    entries = [Entry(word, tuple(word)) for word in SMALL.split()]
    built = (
        PhoneTokenizer.build(entries, rule, False, False)
        if kind == "phones"
        else BUILDERS[kind]([TITLE], rule)
    )
    built.save(tmp_path)
    for tokenizer in (built, load_tokenizer(tmp_path)):
        assert {tokenizer.normalizer(text) for text in (SMALL, CAPITALS, TITLE)} == {expected}
        assert tokenizer.encode(SMALL) == tokenizer.encode(CAPITALS) != []
        assert tokenizer.scored_form(SMALL) == tokenizer.scored_form(CAPITALS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ENGLISH + "âçëîöüğış", True),
        ("Bakı şəhəri çox gözəldir", True),
        (ENGLISH + "çğı", False),
        (ENGLISH + "äöüßéçğış", False),
        (ENGLISH + "äöüßçğış", False),
        (ENGLISH + "äöüçğış", False),
        ("I know what we saw when we were with Yıldız", False),
        ("Мы видели Işık", False),
        ("schön für", False),
    ],
)
def test_a_few_turkish_names_do_not_make_a_text_or_vocabulary_turkic(text, expected):
    assert is_turkic([text]) == expected


def test_the_training_text_decides_the_language_and_the_model_remembers(tmp_path):
    many = with_letters(ENGLISH + "äéèñçı", "lower")
    assert many.normalizer("IRMAK") == chosen(["I was"], many).normalizer("IRMAK") == "irmak"
    chosen([TITLE], many).save(tmp_path)
    assert load_tokenizer(tmp_path).normalizer("IRMAK") == "ırmak"
    assert chosen([TITLE], with_letters(ENGLISH.upper(), "upper")).normalizer("istanbul") == "ISTANBUL"


def test_a_vocabulary_saved_without_its_language_gets_it_from_its_letters(tmp_path):
    with_letters(SMALL, "lower").save(tmp_path)
    saved = json.loads((path := tmp_path / "vocabulary.json").read_text())
    assert saved["normalizer"].keys() == {"form", "case", "punctuation"}  # all that earlier releases take
    path.write_text(json.dumps({key: saved[key] for key in saved.keys() - {"turkic", "final_sigma"}}))
    assert load_tokenizer(tmp_path).normalizer(CAPITALS) == SMALL
    path.write_text(json.dumps(saved | {"turkic": "no"}))
    with pytest.raises(InputError, match="'turkic' is not true or false"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("own", "case", "other"),
    [
        ("STRAßE", "upper", "Straße"),
        ("STRAẞE", "upper", "straße"),
        ("strasse", "lower", "Straße"),
        ("ΟΔΌΣ", "upper", "οδός"),
        ("οδοσ", "lower", "ΟΔΟΣ"),
        ("οδοσ", "lower", "οδος"),
        ("WE QUIT İZMİR", "upper", "We quit İzmİr"),
    ],
)
def test_a_change_of_case_keeps_to_the_vocabulary_s_letters(own, case, other):
    for tokenizer in (with_letters(own, case), *([] if "ß" in own else [chosen([own])])):
        assert tokenizer.decode(tokenizer.encode(other)) == tokenizer.decode(tokenizer.encode(own)) == own


@pytest.mark.parametrize("case", ["lower", "upper"])
@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors"),
    [
        ("STRASSE", "straße", 0),
        ("Straße", "STRASSE", 0),
        ("Η ΟΔΟΣ", "η οδός", 0),
        ("η οδός", "Η ΟΔΟΣ", 0),
        ("πότε", "ποτέ", 1),
        (CAPITALS, SMALL, 0),
        (TITLE, CAPITALS, 0),
        ("we saw IRMAK", "we saw ırmak", 0),
        ("ŞIK ılık", "şik ılık", 1),
    ],
)
def test_scoring_without_case_forgives_only_what_capitals_cannot_show(reference, hypothesis, errors, case):
    assert word_errors(reference, hypothesis, case) == errors


def test_small_letters_that_differ_stay_an_error():
    assert word_errors("die Masse", "die maße", "lower") == word_errors("STRASSE", "STRAßE", "keep") == 1


def word_errors(reference, hypothesis, case):
    tokenizer, _ = scoring_tokenizers(with_letters(hypothesis), case, None)
    recognizer = SimpleNamespace(transcribe_each=lambda _, language: [SimpleNamespace(text=hypothesis)])
    recognizer._search = None
    rows = [SimpleNamespace(text=reference, clip=None, where="row")]
    return evaluate(recognizer, rows, tokenizer.scored_form).score.word_errors
