"""A user's decoding options, on a small transducer with random weights."""

from dataclasses import replace

import numpy as np
import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.policy import Precision
from jaxspeech.decode.open_search import OpenSearch
from jaxspeech.decode.transducer.ngram import DEFAULT_WEIGHTS
from jaxspeech.inference.recognizer import Recognizer
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.models.transducer import FAMILY
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.arpa import format_arpa
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.kneser_ney import estimate
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.training.speech.config import LmConfig
from jaxspeech.training.speech.vocabulary import estimate_lm
from tests.decode.transducer.test_beam import scored

TOKENIZER = CharacterTokenizer.build(["Ab, aB."], Normalizer())
BUNDLE = Bundle(FAMILY, FAMILY.examples[1], TOKENIZER, {})
WITH_LM = replace(
    BUNDLE, lm=estimate_lm(LmConfig(order=2), ["Ab, ba.", "ab"], TOKENIZER, for_transducer=True)
)


def scores(search, *texts):
    rows = [TOKENIZER.encode(text) for text in texts]
    return scored(search.scorers[-1], np.array([row + [0] * (8 - len(row)) for row in rows]))[0].tolist()


def test_greedy_is_the_default_unless_hotwords_or_an_n_gram_are_in_play():
    assert choose_search(BUNDLE) == Search() and choose_search(WITH_LM, "greedy") == Search("greedy")
    assert choose_search(BUNDLE, beam=4) == Search("beam", 4)
    for search in (choose_search(BUNDLE, hotwords=["ab"]), choose_search(WITH_LM)):
        assert search.method == "beam" and len(search.scorers) == 1
    assert set(WITH_LM.lm.ngram().words) == {"<s>", "</s>", "<unk>", "ab", "ba"}


def test_a_runs_n_gram_gets_a_transducers_weights_unless_others_are_set():
    chosen = estimate_lm(LmConfig(0.5, order=1), ["ab"], TOKENIZER, for_transducer=True)
    assert WITH_LM.lm.weights == DEFAULT_WEIGHTS and chosen.weights.weight == 0.5


def test_a_hotword_keeps_its_case_but_may_start_a_sentence(caplog):
    search = choose_search(BUNDLE, hotwords=["ab", "aB", "x"], words=WordOptions(hotword_score=2))
    assert scores(search, "ab", "Ab,", "aB", "AB", "abb") == [4, 4, 4, 0, 0]
    assert 'hotword "x" cannot apply: the model has no token for "x"' in caplog.text


def test_an_upper_case_n_gram_scores_a_cased_model_and_spares_its_hotwords(tmp_path, caplog):
    (tmp_path / "lm").write_bytes(format_arpa(estimate([["AB", "BA"], ["AB", "A-B", "X"]], 2), gzipped=False))
    search = choose_search(BUNDLE, hotwords=["Bb"], words=WordOptions(tmp_path / "lm"))
    plain, cased, hot, unknown = scores(search, "ab ba", "Ab, ba.", "ab Bb", "ab aa")
    assert plain == cased > hot > unknown and "2 of its 4 words are not used" in caplog.text
    (tmp_path / "lm").write_bytes(format_arpa(estimate([["x"]], 1), gzipped=False))
    with pytest.raises(InputError, match="lm: the model can write none"):
        choose_search(BUNDLE, words=WordOptions(tmp_path / "lm"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "greedy", "hotwords": ["a"]}, "hotwords is for the beam search"),
        ({"method": "greedy", "words": WordOptions(lm="lm")}, "lm is for the beam search"),
        ({"words": WordOptions(lexicon="words")}, "lexicon is for CTC"),
        ({"words": WordOptions(lm_weight=1)}, "lm_weight needs an n-gram"),
        ({"beam": 2, "words": WordOptions(n_best=3)}, "needs a beam at least as wide"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        choose_search(BUNDLE, **options)


def test_hotwords_alone_on_the_ctc_head_choose_the_open_search():
    assert isinstance(choose_search(replace(BUNDLE, config=FAMILY.examples[2]), hotwords=["ab"]), OpenSearch)


@pytest.mark.slow
def test_a_recogniser_writes_a_strong_hotword_and_lists_its_best_texts():
    bundle = replace(WITH_LM, parameters=BUNDLE.structure().initialize(0))
    search = choose_search(bundle, hotwords=["Ba"], words=WordOptions(hotword_score=15, n_best=3))
    audio = 0.1 * np.random.default_rng(0).standard_normal(3000, np.float32)
    (found,) = Recognizer(bundle, Precision(), search=search).transcribe([audio], 16000)
    assert found.text.count("Ba") > 2 and found.alternatives[0].text == found.text
    assert len(found.alternatives) > 1 and found.alternatives[0].score > found.alternatives[1].score
    assert all(0 < word.confidence < 1 for word in found.words)
