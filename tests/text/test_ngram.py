import gzip
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.core.parameters import Structure
from jaxspeech.models.criterion import BigramWeights, Criterion
from jaxspeech.text.arpa import format_arpa, read_arpa
from jaxspeech.text.kneser_ney import estimate, sentence_words
from jaxspeech.text.normalizer import Normalizer

ARPA = """made by hand

\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.6\ta\t-0.25
-0.7\tnew\u00a0york

\\2-grams:
-0.2 a a -0.125
-0.1\t<s> a\t-0.0625

\\3-grams:
-0.05\t<s> a a

\\end\\
"""


def sentences(count, words):
    generator = np.random.default_rng(0)
    sizes = generator.integers(0, 8, count)
    return [[f"w{int(words**draw)}" for draw in generator.random(size)] for size in sizes]


def textbook(text, order, vocabulary):
    """Chen and Goodman's recursion, on dictionaries."""
    rows = [("<s>", *words, "</s>") for words in text]
    raw = Counter(
        row[at : at + n] for row in rows for n in range(1, order + 1) for at in range(len(row) - n + 1)
    )
    counts = Counter(gram[1:] for gram in raw if len(gram) > 1)
    counts.update({gram: count for gram, count in raw.items() if len(gram) == order or gram[0] == "<s>"})
    del counts["<s>",]

    @cache
    def discount(length, count):
        n = Counter(seen for gram, seen in counts.items() if len(gram) == length)
        if all(n[k] for k in (1, 2, 3, 4)):
            found = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            if min(found) > 0:
                return [0, *found][min(count, 3)]
        return min(count, 3) / 2

    def probability(context, word):
        lower = probability(context[1:], word) if context else 1 / len(vocabulary)
        seen, count = [counts[(*context, each)] for each in vocabulary], counts[(*context, word)]
        spared = sum(discount(len(context) + 1, each) for each in seen)
        return (
            (count - discount(len(context) + 1, count) + spared * lower) / sum(seen) if any(seen) else lower
        )

    return probability


@pytest.mark.parametrize(("count", "words"), [(2, 4), (300, 300)])
@pytest.mark.parametrize("order", [1, 2, 3, 6])
def test_kneser_ney_is_the_textbooks_sums_to_one_and_survives_a_file(order, count, words, tmp_path):
    text = sentences(count, words)
    (tmp_path / "lm").write_bytes(format_arpa(estimate(text, order), gzipped=order > 2))
    model = read_arpa(tmp_path / "lm")
    vocabulary = [word for word in model.words if word != "<s>"]
    expected = textbook(text, order, vocabulary)
    for row in [*text[:4], ["<unk>", text[0][0]]]:
        context = ("<s>", *row)[max(len(row) + 2 - order, 0) :]
        scores = [model.score(tuple(map(model.ids.get, context)), model.ids[word]) for word in vocabulary]
        assert np.exp(scores).sum() == pytest.approx(1, abs=1e-5)
        np.testing.assert_allclose(np.exp(scores[:30]), [expected(context, w) for w in vocabulary[:30]], 1e-5)


@pytest.mark.parametrize("dense_units", [9, 1])
def test_the_unit_bigram_is_kneser_neys_with_the_blank_for_the_edge(dense_units):
    generator = np.random.default_rng(0)
    rows = [generator.choice([0, 1, 3, 4], size).tolist() for size in generator.integers(0, 4, 12)]

    def probabilities(successors):
        structure = Structure(BigramWeights(Criterion(dense_units=dense_units, successors=successors), 6, 2))
        return structure.bind(structure.model.estimate(rows))().spread(np.eye(6, dtype=np.float32))

    expected = textbook(rows, 2, [0, 1, "</s>", 3, 4, 5])
    table = [[expected((a,), b) for b in (0, 1, "</s>", 3, 4, 5)] for a in (0, 1, "<s>", 3, 4, 5)]
    np.testing.assert_allclose(probabilities(6), table, rtol=1e-5)
    np.testing.assert_allclose(probabilities(2).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        ARPA.encode(),
        gzip.compress(ARPA.encode(), mtime=0),
        ARPA[14:].replace("\n", " \r\n").encode("utf-8-sig"),
        ARPA.encode("utf-16"),
    ],
    ids=["plain", "gzip", "windows", "utf-16"],
)
def test_an_arpa_file_backs_off_as_the_format_says(content, tmp_path):
    (tmp_path / "lm").write_bytes(content)
    model = read_arpa(tmp_path / "lm")
    assert model.words == ("<s>", "</s>", "a", "new\u00a0york")
    cases = {
        (0, 2, 2): -0.05,
        (2, 2, 2): -0.325,
        (0, 2, 1): -1.3125,
        (3, 2, 2): -0.2,
        (3, 3): -0.7,
        (0, 3): -1.2,
    }
    for ids, expected in cases.items():
        assert model.score(ids[:-1], ids[-1]) == pytest.approx(expected * math.log(10))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hello world\n", "lm: is not an ARPA file"),
        ("iARPA\n" + ARPA, "IRSTLM"),
        ("mmap lm http", "lm: is a KenLM binary"),
        (ARPA[:-8], "lm: is cut short in the 3-grams"),
        (gzip.compress(ARPA.encode(), mtime=0)[:-20], "lm: damaged gzip data"),
        (ARPA.encode("latin-1"), r"lm:\d+: not UTF-8"),
        (ARPA.replace("2=2", "2=3"), "lm:14: has 2 2-grams, but its header says 3"),
        (ARPA.replace("-0.2 a a", "-0.2 a b"), 'lm:15: "b" is not among the unigrams'),
        (ARPA.replace("-0.2 a a", "-0.2 <s> a"), "lm:16: repeats the 2-gram of line 15"),
        (ARPA.replace("</s>", "b"), "lm: has no unigram for </s>"),
        (ARPA.replace("ngram 3=1\n", ""), r"lm:17: expected \\end"),
        *(
            (ARPA.replace("-0.2 a a -0.125", line), "lm:15: expected a log probability, 2 word")
            for line in ["nan a a", "0.5 a a", "-0,2 a a", "-1 a", "-1 a a a", "-1 a a 0 0"]
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_arpa_file_is_named_with_its_line(content, message, tmp_path):
    (tmp_path / "lm").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        read_arpa(tmp_path / "lm")


def test_marks_pass_the_text_rules_and_unspaced_chinese_is_split():
    rules = Normalizer(case="upper", punctuation="remove")
    assert sentence_words("<s> go, <UNK> </s>", rules) == ["<s>", "GO", "<unk>", "</s>"]
    assert [sentence_words(line, rules) for line in ("去北京", "去 北京")] == [[*"去北京"], ["去", "北京"]]
