import jiwer
import numpy as np
import pytest

from jaxspeech.text.scoring import Score, score


def test_rates_equal_jiwer_s():
    random = np.random.default_rng(0)
    words = ["a", "an", "the", "then", "речь", "é"]
    texts = [" ".join(random.choice(words, random.integers(0, 9))) for _ in range(200)]
    references, hypotheses = texts[:100], texts[100:]
    assert "" in references and "" in hypotheses
    result = score(references, hypotheses)
    assert result.wer == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert result.cer == pytest.approx(100 * jiwer.cer(references, hypotheses))


def test_errors_are_summed_before_dividing():
    result = score(["a b c", "d"], ["a b c", ""])
    assert result == Score(1, 4, 1, 6, utterances=2, empty_hypotheses=1)
    assert result.wer == 25


def test_no_reference_words_is_no_division_by_zero():
    assert score([], []).wer == score([""], [""]).cer == 0
    assert score([""], ["a b"]).wer == 100 * jiwer.wer([""], ["a b"])


def test_unpaired_texts_are_refused():
    with pytest.raises(ValueError, match="2 references but 1"):
        score(["a", "b"], ["a"])
    with pytest.raises(TypeError, match="list"):
        score("ab", "ab")
