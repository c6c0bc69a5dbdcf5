"""The beam search against every path of a tiny transducer, and its scorers against plain Python."""

import math
import re
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxspeech import Padded
from jaxspeech.decode.transducer.beam import beam_search
from jaxspeech.decode.transducer.hashing import HashedText, HashTable
from jaxspeech.decode.transducer.hotwords import HotwordScorer
from jaxspeech.decode.transducer.ngram import UNKNOWN_LOG_SHARE, NGramScorer
from jaxspeech.text.arpa import parse_arpa
from jaxspeech.text.kneser_ney import estimate
from jaxspeech.text.stored_lm import LmWeights
from tests.decode.transducer.test_greedy_and_align import (
    BLANK,
    HEADS,
    TOKENS,
    Additive,
    frame_by_frame,
    rows_of,
)

SPELLINGS = [" a", "b", " b", "", "a", " ab", " A", ",", " ", "-b", "b ", "北京"]
WORDS = ["a", "b", "ab", "ba", "abb", "北", "京"]
HOTWORDS = {"ab": 1, "b a": 2, "a a b": 3, "A-b": 1, "北京": 2}
WEIGHTS, BONUS = LmWeights(0.7, 0.4), 1.5
WITHOUT_UNK = (
    b"\\data\\\nngram 1=4\nngram 2=1\n\\1-grams:\n-99 <s> -0.2\n-1 </s>\n-0.5 a -0.3\n-2 b\n"
    b"\\2-grams:\n-0.1 a b\n\\end\\\n"
)


def ngram_of(order):
    generator = np.random.default_rng(0)
    return estimate([generator.choice(WORDS, size).tolist() for size in [1, 2, 3, 5] * 8], order)


def ngram_scorer(ngram):
    return NGramScorer.of(
        ngram, {word: ngram.ids[word] for word in WORDS if word in ngram.ids}, SPELLINGS, WEIGHTS
    )


def text_of(tokens):
    return "".join(SPELLINGS[token] for token in tokens)


def ngram_score(ngram, tokens):
    words, context, total = re.findall("[ab]+|[北京]", text_of(tokens).lower()), (ngram.ids["<s>"],), 0
    for word in [*words, "</s>"]:
        number = ngram.ids.get(word, ngram.ids["<unk>"])
        total += ngram.score(context[max(len(context) - ngram.order + 1, 0) :], number)
        total, context = total + (word not in ngram.ids) * UNKNOWN_LOG_SHARE, (*context, number)
    return WEIGHTS.weight * total + WEIGHTS.word_score * len(words)


def hotword_score(tokens):
    units = re.findall(r"[Aab]+|\S", text_of(tokens))
    counts = {" ab": 1, " b a": 2, " a a b": 3, " A - b": 1, " 北 京": 2}
    starts = [" " + " ".join(units[:end]) for end in range(1, len(units) + 1)]
    return BONUS * sum(max(n * start.endswith(each) for each, n in counts.items()) for start in starts)


@jax.jit
def scored(scorer, rows):
    """Returns each row's final score, and its score with the look-ahead after each token."""

    def read(reading, token):
        reading = scorer.after(reading, token)
        return reading, reading.settled + scorer.look_ahead(reading)

    readings, running = jax.vmap(lambda tokens: jax.lax.scan(read, scorer.start(), tokens))(rows)
    return jax.vmap(scorer.final)(readings), running


RANDOM_ROWS = np.random.default_rng(0).integers(len(SPELLINGS), size=(2000, 8))


@pytest.mark.parametrize("ngram", [ngram_of(1), ngram_of(4)])
def test_any_tokenisation_gets_the_n_grams_score_without_case_or_punctuation(ngram):
    expected = [ngram_score(ngram, row) for row in RANDOM_ROWS]
    np.testing.assert_allclose(scored(ngram_scorer(ngram), RANDOM_ROWS)[0], expected, atol=1e-4)


def test_without_unk_an_unknown_word_is_scored_as_if_unk_were_the_rarest_word():
    with_unk = parse_arpa(WITHOUT_UNK.replace(b"1=4", b"1=5").replace(b"-2 b", b"-2 b\n-2 <unk>"), "lm")
    found, _ = scored(ngram_scorer(parse_arpa(WITHOUT_UNK, "lm")), RANDOM_ROWS)
    np.testing.assert_allclose(found, [ngram_score(with_unk, row) for row in RANDOM_ROWS], atol=1e-4)


def test_only_whole_hotwords_keep_their_bonus():
    scorer, rows = HotwordScorer.of(HOTWORDS, SPELLINGS, BONUS), RANDOM_ROWS.copy()
    rows[0] = [SPELLINGS.index(each) for each in (" a", "b", "b", " b", " a", " ", "a", ",")]
    final, running = scored(scorer, rows)
    np.testing.assert_allclose(final, [hotword_score(row) for row in rows])
    np.testing.assert_allclose(running[0] / BONUS, [0.6, 1, 0, 2 / 3, 2, 3.2, 3.8, 2], rtol=1e-6)


def test_a_large_table_finds_its_own_keys_and_no_others():
    hashes = HashedText.of([str(number) for number in range(100_000)]).hashes
    found, rows = jax.jit(HashTable.find)(HashTable.of(hashes[::2], np.arange(50_000)[:, None]), hashes)
    assert found[::2].all() and not found[1::2].any() and (rows[::2, 0] == np.arange(50_000)).all()


def every_text(networks, frames):
    """Returns the probability of each label sequence, summed over all its paths."""
    totals = defaultdict(float)

    def walk(time, on_frame, output, labels, probability):
        if time >= len(frames):
            totals[labels] += probability
            return
        logits = np.float64(frames[time]) + output
        by_duration = softmax(logits[TOKENS:]) if networks.durations else [1]
        for token, share in enumerate(softmax(logits[:TOKENS])):
            for jump, both in zip(networks.durations or [0], share * np.array(by_duration), strict=True):
                if token == BLANK and (jump or not networks.durations):
                    walk(time + max(jump, 1), 0, output, labels, probability * both)
                elif token != BLANK and share > 1e-20:
                    jump = max(jump, on_frame + 1 == networks.labels_per_frame)
                    after = output / 2 + networks.vectors[token]
                    walk(
                        time + jump, 0 if jump else on_frame + 1, after, (*labels, token), probability * both
                    )

    walk(0, 0, 0, (), 1.0)
    return totals


@HEADS
def test_a_wide_beam_finds_the_best_texts_and_their_summed_probabilities(durations):
    networks, generator, ngram = Additive(durations), np.random.default_rng(1), ngram_of(2)
    networks.labels_per_frame = 2
    rows = [generator.standard_normal((size, networks.width), np.float32) for size in (3, 0, 1, 2, 3, 3)]
    for row in rows:
        row[:, [2, 4]] = -1e3  # leaves two labels, so that the beam can hold every text
    scorers = (HotwordScorer.of(HOTWORDS, SPELLINGS, BONUS), ngram_scorer(ngram)) if durations else ()
    search = jax.jit(lambda frames, scorers: beam_search(networks, frames, 200, scorers, 3))
    frames = Padded.from_rows(rows)
    texts, scores = search(frames.with_values(frames.filled(np.nan)), scorers)
    for index, row in enumerate(rows):
        exact = {
            labels: math.log(total) + (hotword_score(labels) + ngram_score(ngram, labels) if scorers else 0)
            for labels, total in every_text(networks, row).items()
        }
        for rank, labels in enumerate(sorted(exact, key=exact.get, reverse=True)[:3]):
            assert tuple(rows_of(texts[rank])[index][:, 0]) == labels
            assert scores[index, rank] == pytest.approx(exact[labels], abs=1e-4)
    assert texts[0].finite.all() and scores[1, 1] < -1e20


@HEADS
def test_a_beam_of_one_gives_greedys_tokens_times_and_confidences(durations):
    networks, generator = Additive(durations), np.random.default_rng(2)
    rows = [3 * generator.standard_normal((size, networks.width), np.float32) for size in (40, 0, 1, 9, 23)]
    if durations:
        # A sure duration, and a sure blank or none, since the beam sums over durations and greedy does not.
        for row in rows:
            sure = generator.integers(len(durations), size=len(row))
            row[np.arange(len(row)), TOKENS + sure] += 50
            row[:, BLANK] -= 50 * (sure == 0)
    search = jax.jit(
        lambda frames: beam_search(networks, frames.with_values(frames.filled(jnp.nan)), 1)[0][0]
    )
    for ours, row in zip(rows_of(search(Padded.from_rows(rows))), rows, strict=True):
        np.testing.assert_allclose(ours, frame_by_frame(networks, row), rtol=1e-5)
    rows[0][20, 0] = np.nan
    assert search(Padded.from_rows(rows)).finite.tolist() == [False, *[True] * 4]
