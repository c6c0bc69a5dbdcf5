"""What holds for every kind of tokeniser, on seeded text in many scripts."""

import itertools
from random import Random

import pytest

from jaxspeech.core.spellings import random_spelling
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer, load_tokenizer
from jaxspeech.text.unwritable import describe_unwritable
from tests.text.random_text import random_text, random_word

RULES = [
    Normalizer(),
    Normalizer("NFKC", "lower", "remove"),
    Normalizer("NFC", "upper", "remove"),
    Normalizer("none", "lower", "keep"),
]


def words_of(texts, rule):
    return sorted({word for text in texts for word in rule(text).split()})


def phones(texts, rule):
    """A word is said as its code points, and one of odd length backwards too."""
    said = {word: tuple(f"p{ord(each)}" for each in word) for word in words_of(texts, rule)}
    backwards = [Entry(word, units[::-1]) for word, units in said.items() if len(word) % 2]
    return PhoneTokenizer.build([*itertools.starmap(Entry, said.items()), *backwards], rule, True, False)


BUILDERS = {
    "characters": CharacterTokenizer.build,
    "unigram": lambda texts, rule: SentencePieceTokenizer.build(texts, rule, 250),
    "bpe": lambda texts, rule: SentencePieceTokenizer.build(texts, rule, 250, "bpe"),
    "pieces": PieceTokenizer.build,
    "phones": phones,
}
SPACED = ["characters", "unigram", "bpe"]


def built(kind, rule):
    generator = Random(f"{kind} {rule}")
    texts = [random_text(generator) for _ in range(150)]
    return BUILDERS[kind](texts, rule), texts, generator


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("kind", SPACED)
def test_vocabulary_text_comes_back_and_a_perfect_model_scores_no_error(kind, rule):
    tokenizer, texts, generator = built(kind, rule)
    alphabet = sorted(rule.alphabet(texts))
    unseen = [" ".join(random_word(generator, alphabet) for _ in range(3)) for _ in range(100)]
    for text in texts + [text for text in unseen if rule(text) == text]:
        assert not tokenizer.unknown(text) and tokenizer.blank not in (ids := tokenizer.encode(text))
        assert tokenizer.decode(ids) == rule(text)
        assert tokenizer.scored_form(tokenizer.decode(ids)) == tokenizer.scored_form(text)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_a_vocabulary_without_a_space_gives_back_every_character(rule):
    tokenizer, texts, _ = built("pieces", rule)
    for text in texts:
        written, expected = tokenizer.decode(tokenizer.encode(text)), rule(text)
        assert written.replace(" ", "").upper() == expected.replace(" ", "").upper()


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_word_pieces_amid_chinese_come_back_and_score_as_right(rule):
    generator = Random(0)
    english = [rule(random_word(generator, "abc") + "d") for _ in range(20)]
    pieces = {word: [*(f"{each}@@" for each in word[:-2]), word[-2:]] for word in english}
    tokens = ("<blank>", *"我用话", *sorted({piece for each in pieces.values() for piece in each}))
    dictionary = "".join(f"{word}\t{' '.join(each)}\n" for word, each in pieces.items())
    tokenizer = PieceTokenizer(tokens, 0, rule, dictionary)
    for _ in range(100):
        units = generator.choices([*english, *"我用话" * 7], k=generator.randint(0, 8))
        ids = tokenizer.encode(text := " ".join(units).replace("我 ", "我"))
        assert [span.word for span in tokenizer.words(ids)] == units
        assert tokenizer.scored_form(tokenizer.decode(ids)) == tokenizer.scored_form(text)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_every_path_through_phone_labels_says_the_words_of_the_text(rule):
    tokenizer, texts, generator = built("phones", rule)
    for text in texts:
        assert not tokenizer.missing_words(text)
        path = random_spelling(tokenizer.encode(text), len(tokenizer), generator)
        rest = "".join(chr(int(unit[1:])) for unit in tokenizer.decode(path).split())
        for word in rule(text).split():
            assert rest[: len(word)] in (word, word[::-1])
            rest = rest[len(word) :]
        assert not rest


@pytest.mark.parametrize("kind", BUILDERS)
def test_any_ids_make_ordered_spans_that_hold_their_words(kind):
    tokenizer, _, generator = built(kind, RULES[0])
    for _ in range(200):
        ids = generator.choices([*range(len(tokenizer)), *[0, 1] * 20], k=generator.randint(0, 20))
        spans = tokenizer.words(ids)
        assert all(one.last < other.first for one, other in itertools.pairwise(spans))
        for span in spans:
            assert 0 <= span.first <= span.last < len(ids)
            assert tokenizer.decode(ids[span.first : span.last + 1]) == span.word


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("kind", BUILDERS)
def test_a_saved_tokenizer_is_equal_and_keeps_its_rule(kind, rule, tmp_path):
    tokenizer, texts, _ = built(kind, rule)
    tokenizer.save(tmp_path)
    assert (loaded := load_tokenizer(tmp_path)) == tokenizer
    for text in texts:
        assert loaded.encode(text) == tokenizer.encode(text) == tokenizer.encode(rule(text))
        assert loaded.scored_form(text) == tokenizer.scored_form(rule(text))


def test_text_of_overlapping_digraphs_is_never_outside_the_vocabulary():
    generator = Random(0)
    for _ in range(200):
        units = sorted({random_word(generator, "abc")[:3] for _ in range(4)})
        tokenizer = CharacterTokenizer(("<pad>", "|", *units), 0, Normalizer())
        text = " ".join(random_word(generator, units) for _ in range(2))
        assert tokenizer.decode(tokenizer.encode(text)) == text
        assert "z" in tokenizer.unknown(f"{text}z")


@pytest.mark.parametrize("kind", BUILDERS)
def test_only_what_a_model_cannot_write_is_warned_of(kind):
    tokenizer = BUILDERS[kind](["don't go"], Normalizer())

    def warnings(text):
        return "\n".join(describe_unwritable([tokenizer.scored_form(text)], [""], tokenizer))

    assert not warnings("go don't zoo")
    assert '("!")' in warnings("don't go!") and "--case" not in warnings("don't go!")
    assert ("--case lower" in warnings("Go")) == (kind != "pieces")
