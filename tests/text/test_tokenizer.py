import json
from functools import partial

import numpy as np
import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer, WordSpan, load_tokenizer

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
LOWER = Normalizer(case="lower")
BUILDERS = {
    "characters": CharacterTokenizer.build,
    "unigram": partial(SentencePieceTokenizer.build, size=200),
    "bpe": partial(SentencePieceTokenizer.build, size=200, algorithm="bpe"),
}


@pytest.fixture(params=BUILDERS)
def build(request):
    return BUILDERS[request.param]


@pytest.mark.parametrize("text", ["three three seven", "teeth", ""])
def test_text_of_known_characters_decodes_back_unchanged(build, text):
    tokenizer = build(DIGITS, LOWER)
    ids = tokenizer.encode(text.upper())
    assert tokenizer.blank == 0 and 0 not in ids
    assert tokenizer.decode(np.array(ids, np.int32)) == text


def test_building_is_silent_and_deterministic(build, capfd):
    assert build(DIGITS * 3, LOWER) == build(tuple(DIGITS * 3), LOWER)
    assert capfd.readouterr() == ("", "")


def test_characters_outside_the_vocabulary_are_named(build):
    tokenizer = build(DIGITS, LOWER)
    assert tokenizer.unknown("Qq one é") == ["q", "q", "é"]
    with pytest.raises(InputError, match='"q", "é"'):
        tokenizer.encode("Qq one é")


@pytest.mark.parametrize(
    "text", ["a|b", "a▁b", "a▅b", "a\0b", "a <s> b", "a<unk>b", "<pad>", "a\u200bb", "a"]
)
def test_reserved_spellings_survive_or_are_refused(build, text):
    tokenizer = build([text], LOWER)
    if unknown := tokenizer.unknown(text):
        assert set(unknown) <= set("|▁▅\0")
        with pytest.raises(InputError):
            tokenizer.encode(text)
    else:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_character_seen_once_at_the_end_of_a_long_line_is_learnt(build):
    random = np.random.default_rng(0)
    unbroken = "".join(random.choice(list("abcd"), 6000)) + "語"
    tokenizer = build([" ".join(random.choice(DIGITS, 1200)) + " é", unbroken], LOWER)
    assert tokenizer.decode(tokenizer.encode("é 語")) == "é 語"


def test_each_span_holds_the_tokens_of_its_word(build):
    tokenizer = build(DIGITS * 2, LOWER)
    ids = tokenizer.encode("three six tooth")
    spelled = [tokenizer.decode(ids[span.first : span.last + 1]) for span in tokenizer.words(ids)]
    assert spelled == ["three", "six", "tooth"]


def test_stray_delimiters_and_blanks_make_no_words():
    tokenizer = CharacterTokenizer.build(["ba"], LOWER)
    assert tokenizer.tokens == ("<pad>", "|", "a", "b")
    assert tokenizer.words([1, 2, 0, 2, 1, 1, 3, 1]) == [WordSpan("aa", 1, 3), WordSpan("b", 6, 6)]


@pytest.mark.parametrize("token_id", [-1, 1000])
def test_an_id_beyond_the_vocabulary_is_refused(build, token_id):
    with pytest.raises(InputError, match="outside the vocabulary"):
        build(DIGITS, LOWER).decode([token_id])


def test_empty_transcripts_build_nothing(build):
    with pytest.raises(InputError, match="every transcript is empty"):
        build(["", " "], LOWER)


@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_the_smallest_size_is_named_and_works(algorithm):
    with pytest.raises(InputError, match="at least 18"):
        SentencePieceTokenizer.build(DIGITS * 5, LOWER, 17, algorithm)
    assert len(SentencePieceTokenizer.build(DIGITS * 5, LOWER, 18, algorithm)) == 18


def test_a_saved_tokenizer_loads_with_its_normalizer(build, tmp_path):
    tokenizer = build(DIGITS, LOWER).with_normalizer(Normalizer("NFC", "lower", "remove"))
    tokenizer.save(tmp_path)
    loaded = load_tokenizer(tmp_path)
    assert loaded == tokenizer
    assert loaded.decode(loaded.encode("One, two!")) == "one two"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade jaxspeech"),
        ({"format_version": None}, "damaged"),
        ({"kind": "words"}, "damaged"),
        ({"blank": 999}, "damaged"),
        ({"tokens": ["a", "a"]}, "damaged"),
        ({"normalizer": {"accents": 1}}, "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(build, tmp_path, change, message):
    build(DIGITS, LOWER).save(tmp_path)
    path = tmp_path / "vocabulary.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_damaged_sentencepiece_model_is_refused(tmp_path, content):
    SentencePieceTokenizer.build(DIGITS, LOWER, 30).save(tmp_path)
    (tmp_path / "sentencepiece.model").write_bytes(content)
    with pytest.raises(InputError, match=r"sentencepiece\.model"):
        load_tokenizer(tmp_path)
