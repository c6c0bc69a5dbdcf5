from random import Random

import pytest

from jaxspeech import InputError
from jaxspeech.core.spellings import random_spelling
from jaxspeech.text.lexicon import Entry, read_lexicon, written_form
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.tokenizer import load_tokenizer

ENTRIES = [Entry("a", ("AH",)), Entry("a", ("EY",)), Entry("bee", ("B", "IY"))]


@pytest.mark.parametrize(
    "text",
    [
        "a AH\na EY\nbee B IY\n",
        "\ufeffa\tAH \r\n\r\na\tEY\r\nbee\tB IY\r\na AH",
        ";;; CMUdict\na  AH\na(2)  EY # a letter\nbee  B IY\n",
        "a AH #1\na 1 0.2 1.0 1.0 EY\nbee B IY\n",
        "# a remark\na 1.0 AH\na 0.25 EY\nbee 1 B IY\n",
        "a\t0.99\t0.1\t1.0\t1.0\tAH\na\tEY\nbee\t0.5\tB IY\n",
    ],
)
def test_the_usual_forms_give_the_same_entries(text, tmp_path):
    (tmp_path / "lexicon").write_bytes(text.encode())
    assert list(read_lexicon(tmp_path / "lexicon")) == ENTRIES


def test_digits_can_be_units(tmp_path):
    (tmp_path / "lexicon").write_text("10 1 0 |\n1 1 |\nC# C # |\n")
    assert [entry.units for entry in read_lexicon(tmp_path / "lexicon")] == [
        ("1", "0", "|"),
        ("1", "|"),
        ("C", "#", "|"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "has no entries"), ("new york\tN Y", "several words"), ("a AH\nb\n", ':2: "b" has no units')],
)
def test_a_bad_lexicon_is_named(text, message, tmp_path):
    (tmp_path / "lexicon").write_text(text)
    with pytest.raises(InputError, match=message):
        read_lexicon(tmp_path / "lexicon")


@pytest.mark.parametrize(
    ("silence", "maps", "expected"),
    [
        (False, True, {"AH <unk>", "EY <unk>"}),
        (False, False, {"AH", "EY"}),
        (True, False, {f"{a}{b}{c}" for a in ("", "SIL ") for b in ("AH", "EY") for c in ("", " SIL")}),
    ],
)
def test_labels_offer_each_pronunciation_and_silence_and_map_or_skip_a_word(
    silence, maps, expected, tmp_path
):
    tokenizer, generator = PhoneTokenizer.build(ENTRIES, Normalizer(case="upper"), silence, maps), Random(0)
    drawn = (random_spelling(tokenizer.encode("A sea"), len(tokenizer), generator) for _ in range(200))
    assert {" ".join(tokenizer.tokens[unit] for unit in units) for units in drawn} == expected
    assert (tokenizer.missing_words("A sea"), tokenizer.choices) == (["SEA"], 2 + silence)
    tokenizer.save(tmp_path)
    assert load_tokenizer(tmp_path) == tokenizer
    (tmp_path / "lexicon.txt").write_text("a AH\n")
    with pytest.raises(InputError, match=r"lexicon\.txt holds other units"):
        load_tokenizer(tmp_path)


def test_text_rules_do_not_erase_split_or_unmark_an_entry():
    rules, words = Normalizer(case="upper", punctuation="remove"), ["a.", ".", "x-ray", "[noise]", "<UNK>"]
    assert [written_form(word, rules) for word in words] == ["A", ".", "X-RAY", "[NOISE]", "<unk>"]
