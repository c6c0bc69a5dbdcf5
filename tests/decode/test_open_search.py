"""The open-vocabulary search against every CTC path of a few frames."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.decode import open_search
from jaxspeech.decode.lexicon_search import LexiconSearch
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.arpa import format_arpa, read_arpa
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.kneser_ney import estimate
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.stored_lm import LmWeights, StoredLm
from jaxspeech.text.tokenizer import SentencePieceTokenizer

FAMILY = FAMILIES["conformer"]
LETTERS = CharacterTokenizer.build(["ab ba"], Normalizer())
SENTENCES = [["a", "ab"], ["ab", "ba", "a"], ["ba", "ba"], ["a", "abb"]]


def bundle(tokenizer=LETTERS):
    return Bundle(FAMILY, FAMILY.examples[0], tokenizer, {})


def write_lm(path, sentences=SENTENCES):
    path.write_bytes(format_arpa(estimate(sentences, 3), gzipped=False))
    return path


def spoken(tokenizer, text, doubt=()):
    """Returns logits that spell `text` with confidence, but for second choices (position, token, nats)."""
    ids = tokenizer.encode(text)
    logits = np.full((2 * len(ids), len(tokenizer)), -30, np.float32)
    logits[1::2, tokenizer.blank] = logits[np.arange(0, len(logits), 2), ids] = 0
    for place, token, behind in doubt:
        logits[2 * place, tokenizer.tokens.index(token)] = -behind
    return logits


def best_text(search, logits):
    return " ".join(span.word for span in search(logits)[0].spans)


def by_brute_force(logits, ngram, hotword, weight, word_score, bonus):
    letters = np.array([sum(word.count(each) for word in ("a", "ab", "ba", "abb")) for each in "ab"]) / 8
    frames, best = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), {}
    for path in itertools.product(range(len(LETTERS)), repeat=len(logits)):
        text = LETTERS.decode(token for token, _ in itertools.groupby(path))
        best[text] = max(best.get(text, -math.inf), frames[np.arange(len(path)), path].sum())
    for text in best:
        words = text.split()
        ids = [ngram.ids.get(word, ngram.ids["<unk>"]) for word in ["<s>", *words, "</s>"]]
        language = sum(ngram.score(tuple(ids[max(at - 2, 0) : at]), ids[at]) for at in range(1, len(ids)))
        unknown = "".join(word for word in words if word not in ngram.ids and word not in hotword)
        hits = sum(words[at : at + len(hotword)] == hotword for at in range(len(words)))
        best[text] += weight * (language + len(unknown) / 2 * letters @ np.log(letters))
        best[text] += word_score * len(words) + bonus * len(hotword) * hits
    return sorted(best.items(), key=lambda pair: -pair[1])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("hotword", [[], ["bab"], ["b", "a"]], ids=" ".join)
def test_the_best_texts_and_their_scores_are_those_of_brute_force(seed, hotword, tmp_path, monkeypatch):
    monkeypatch.setattr(open_search, "REACH", 99.0)
    monkeypatch.setattr(open_search, "MARGIN", 99.0)
    logits = 2 * np.random.default_rng(seed).standard_normal((5, len(LETTERS)), np.float32)
    expected = by_brute_force(logits, read_arpa(lm := write_lm(tmp_path / "lm")), hotword, 0.4, 1.0, 2.0)
    for n_best in (None, 4):
        options = WordOptions(lm, None, 0.4, 1.0, 2.0, n_best)
        found = choose_search(bundle(), None, 256, [" ".join(hotword)], options)(logits)
        wanted = expected[: n_best or 1]
        assert [LETTERS.decode(each.tokens) for each in found] == [text for text, _ in wanted]
        np.testing.assert_allclose([each.score for each in found], [score for _, score in wanted], atol=1e-4)


def test_the_n_gram_settles_a_doubt_but_a_clear_word_that_it_lacks_is_written(tmp_path):
    options = WordOptions(write_lm(tmp_path / "lm"))
    search, closed = (choose_search(bundle(), method, words=options) for method in (None, "lexicon"))
    assert best_text(search, spoken(LETTERS, "a bb", [(2, "a", 1.0)])) == "a ab"
    assert best_text(search, logits := spoken(LETTERS, "ab baaab a")) == "ab baaab a"
    assert "baaab" not in best_text(closed, logits)
    assert best_text(search, logits[:0]) == ""


@pytest.mark.parametrize(
    ("tokenizer", "heard", "doubt", "hotword", "expected"),
    [
        (LETTERS, "ab bb", (4, "a", 6.0), "ba", "ab ba"),
        (LETTERS, "ab bb", (4, "a", 6.0), "b", "ab bb"),
        (LETTERS, "ab bb", (4, "a", 12.0), "ba", "ab bb"),
        (LETTERS, "ab bb", (4, "a", 12.0), "ab ba", "ab ba"),
        (
            CharacterTokenizer.build(["张章伟好"], Normalizer()),
            "好章伟好",
            (1, "张", 6.0),
            "张伟",
            "好张伟好",
        ),
        (SentencePieceTokenizer.build(["xy, yx."], Normalizer(), 8), "x.", (-2, "y", 6.0), "y", "y."),
    ],
)
def test_hotwords_need_no_n_gram(tokenizer, heard, doubt, hotword, expected):
    assert (
        best_text(choose_search(bundle(tokenizer), hotwords=[hotword]), spoken(tokenizer, heard, [doubt]))
        == expected
    )


def test_a_lexicon_or_the_models_own_n_gram_keeps_the_lexicon_search(tmp_path):
    (lexicon := tmp_path / "lexicon.txt").write_text("ab a b\n")
    own = replace(bundle(), lm=StoredLm(write_lm(tmp_path / "lm").read_bytes(), LmWeights()))
    assert isinstance(choose_search(own), LexiconSearch)
    assert isinstance(choose_search(own, "open"), open_search.OpenSearch)
    assert isinstance(choose_search(bundle(), words=WordOptions(tmp_path / "lm", lexicon)), LexiconSearch)
    for arguments, message in [
        (("open", None, None, WordOptions(lexicon=lexicon)), "takes no lexicon"),
        ((None, None, ["a"], WordOptions(lm_weight=1)), "lm_weight needs an n-gram"),
        (("beam", None, ["a"]), "search 'beam' takes no hotwords"),
        ((None, None, [["a"]]), "one list of strings"),
    ]:
        with pytest.raises(InputError, match=message):
            choose_search(bundle(), *arguments)
