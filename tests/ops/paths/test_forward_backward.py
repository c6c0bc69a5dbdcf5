from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from jaxspeech import BackoffBigram, Bigram, Graph, Padded, forward_backward, mmi_loss
from jaxspeech.core.spellings import slot_labels
from jaxspeech.ops.ctc import ctc_loss
from jaxspeech.ops.paths.transcripts import Transcripts
from tests.ops.paths.reference import bigram_arcs, by_brute_force, expansions, in_float64, weight_of

BLANK = 1


@partial(jax.jit, static_argnums=0)
def with_gradient(function, scores, *graphs):
    def total(values):
        result = function(scores.with_values(values), *graphs)
        return jnp.where(result.has_path, result.total, 0).sum(), result

    gradient, result = jax.grad(total, has_aux=True)(scores.values)
    return result, gradient


def random_scores(generator, lengths, units, scale=2.0):
    scores = Padded.from_rows([scale * generator.standard_normal((n, units), np.float32) for n in lengths])
    return scores.with_values(scores.filled(np.nan))


def rows_of(scores):
    return [np.asarray(row[:length]) for row, length in zip(scores.values, scores.lengths, strict=True)]


def random_acceptor(generator, states, arcs, units):
    spelt = generator.choice(np.delete(np.arange(units), BLANK), arcs).tolist()
    ends = generator.integers(states, size=(2, arcs)).tolist()
    finals = {int(state): generator.normal() for state in generator.integers(states, size=1 + states // 3)}
    return list(zip(*ends, spelt, generator.normal(size=arcs), strict=True)), finals


def random_bigram(generator, units, kind):
    """And its log probabilities."""
    if kind == "dense":
        values = log_softmax(2 * generator.standard_normal((units, units)), axis=1)
        return Bigram.from_log_probabilities(values, BLANK), values
    successors = generator.integers(units, size=(units, 2))
    own, unigram = (
        log_softmax(generator.normal(size=(units, 3)), 1),
        log_softmax(generator.normal(size=units)),
    )
    dense = np.exp(own[:, 2:] + unigram)
    np.add.at(dense, (np.arange(units)[:, None], successors), np.exp(own[:, :2]))
    return BackoffBigram.from_log_probabilities(successors, own[:, :2], own[:, 2], unigram, BLANK), np.log(
        dense
    )


def random_slots(generator, words, units, longest=2):
    tokens = np.delete(np.arange(units), BLANK)
    slots = [([[0]], True)] * generator.integers(2)
    for _ in range(words):
        sizes = generator.integers(1, longest + 1, generator.integers(1, 4))
        slots += [([generator.choice(tokens, size).tolist() for size in sizes], False)]
        slots += [([[0]], True)] * generator.integers(2)
    return slots


def transcripts_of(rows, units):
    labels = [[id for each, optional in slots for id in slot_labels(each, units, optional)] for slots in rows]
    padded = Padded.from_rows([np.array(ids, np.int32) for ids in labels])
    return Transcripts(padded.with_values(padded.filled(10**6)), units, BLANK, 4)


def expect(result, gradient, expected, rtol=1e-5, atol=1e-5):
    np.testing.assert_allclose(result.total, [total for total, _ in expected], rtol=rtol, atol=1e-5)
    wanted = Padded.from_rows([occupancy for _, occupancy in expected], gradient.shape[1]).values
    np.testing.assert_allclose(gradient, wanted, atol=atol)


def test_small_random_graphs_match_brute_force():
    generator = np.random.default_rng(0)
    acceptors = [random_acceptor(generator, 3, 6, 3) for _ in range(40)]
    scores = random_scores(generator, generator.integers(0, 6, 40), 3)
    result, gradient = with_gradient(forward_backward, scores, Graph.from_arcs(acceptors, BLANK))
    expected = [
        by_brute_force(row, partial(weight_of, arcs=arcs, finals=finals), BLANK)
        for row, (arcs, finals) in zip(rows_of(scores), acceptors, strict=True)
    ]
    expect(result, gradient, expected)
    assert 20 < result.has_path.sum() < 40 and result.gap.max() < 1e-4


@pytest.mark.parametrize("kind", ["dense", "backoff"])
def test_the_loss_over_several_spellings_matches_brute_force(kind):
    generator = np.random.default_rng(1)
    bigram, values = random_bigram(generator, 4, kind)
    rows = [random_slots(generator, words, 4) for words in generator.integers(0, 4, 24)]
    scores, transcripts = random_scores(generator, generator.integers(1, 6, 24), 4), transcripts_of(rows, 4)

    def language(units):
        return np.exp(values[[BLANK, *units], [*units, BLANK]].sum())

    expected = []
    for row, spelt in zip(rows_of(scores), map(expansions, rows), strict=True):
        wanted = by_brute_force(row, lambda units, spelt=spelt: spelt[units] * language(units), BLANK)
        every = by_brute_force(row, language, BLANK)
        expected.append(
            (every[0] - wanted[0], every[1] - wanted[1]) if wanted[1].any() else (0, 0 * every[1])
        )
    result, gradient = with_gradient(mmi_loss, scores, jax.jit(transcripts.graph)(), bigram)
    expect(result, gradient, expected)
    assert 10 < result.has_path.sum() < 24
    np.testing.assert_array_equal(jax.jit(transcripts.fit)(scores.lengths), result.has_path)
    firsts = [sum(len(spellings[0]) for spellings, optional in slots if not optional) for slots in rows]
    assert jax.jit(transcripts.tokens)().tolist() == firsts


@pytest.mark.parametrize("scale", [pytest.param(2, marks=pytest.mark.long), 300])
@pytest.mark.parametrize("kind", ["graph", "dense", "backoff"])
def test_large_graphs_match_float64(kind, scale):
    generator = np.random.default_rng(2)
    if kind == "graph":
        graph = Graph.from_arcs([acceptor := random_acceptor(generator, 60, 240, 40)] * 2, BLANK)
    else:
        graph, values = random_bigram(generator, 40, kind)
        acceptor = bigram_arcs(values, BLANK)
    scores = random_scores(generator, (300, 211), 40, scale)
    expected = [in_float64(row, *acceptor, BLANK) for row in rows_of(scores)]
    expect(*with_gradient(forward_backward, scores, graph), expected, rtol=1e-6, atol=2e-4)


def test_scaled_probabilities_survive_a_bigram_at_its_floor():
    generator = np.random.default_rng(3)
    values = np.where(generator.random((6, 6)) < 0.7, -np.inf, -1.0)
    scores, arcs = random_scores(generator, (80, 80), 6, 60), bigram_arcs(np.maximum(values, -30), BLANK)
    found = with_gradient(forward_backward, scores, Bigram.from_log_probabilities(values, BLANK))
    expect(*found, [in_float64(row, *arcs, BLANK) for row in rows_of(scores)], atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "backoff"])
def test_the_gradient_of_the_weights_is_the_slope_of_the_loss(kind):
    generator = np.random.default_rng(4)
    bigram, scores = random_bigram(generator, 5, kind)[0], random_scores(generator, (12, 9, 2, 0), 5, 1)
    graph = jax.jit(transcripts_of([random_slots(generator, 3, 5) for _ in range(4)], 5).graph)()
    start = {name: value for name, value in vars(bigram).items() if name not in ("blank", "successors")}

    @jax.jit
    def loss(changes):
        changed = replace(bigram, **{name: value * jnp.exp(changes[name]) for name, value in start.items()})
        weights, finals = graph.weights + changes["weights"], graph.finals + changes["finals"]
        return mmi_loss(scores, replace(graph, weights=weights, finals=finals), changed).total @ jnp.arange(
            1.0, 5
        )

    zeros = jax.tree.map(jnp.zeros_like, start | {"weights": graph.weights, "finals": graph.finals})
    for name, gradient in jax.jit(jax.grad(loss))(zeros).items():
        step = 0.01 * generator.standard_normal(gradient.shape, np.float32)
        slope = (loss(zeros | {name: step}) - loss(zeros | {name: -step})) / 2
        assert abs(slope) > 1e-3
        np.testing.assert_allclose((gradient * step).sum(), slope, atol=5e-5)


def test_with_no_bigram_and_one_spelling_the_loss_is_ctc():
    generator = np.random.default_rng(5)
    scores = random_scores(generator, (50, 30, 4, 3, 7, 0), 5)
    rows = [generator.choice([0, 2, 3, 4], 12), [2] * 15, [2, 2, 3], [2, 2, 3], [], [2]]
    labels = Padded.from_rows([np.array(row, np.int32) for row in rows])
    ctc = jax.jit(lambda values: ctc_loss(scores.with_values(values), labels, BLANK))
    graph = jax.jit(Transcripts(labels, 5, BLANK).graph)()
    for bigram in (None, Bigram.from_log_probabilities(np.zeros((5, 5)), BLANK)):
        result, gradient = with_gradient(mmi_loss, scores, graph, bigram)
        np.testing.assert_allclose(result.total, ctc(scores.values), rtol=1e-5)
        np.testing.assert_allclose(gradient, jax.grad(lambda each: ctc(each).sum())(scores.values), atol=2e-5)
        assert result.has_path.tolist() == [True, True, True, False, True, False]


def test_the_loss_is_not_negative_where_two_choices_spell_the_same_units():
    slots = [([[0], [0, 2]], False), ([[2, 3], [3]], False)]
    scores = Padded.from_rows([50 * np.eye(4, dtype=np.float32)[[0, 2, 3]]])
    bigram, _ = random_bigram(np.random.default_rng(6), 4, "dense")
    result, _ = with_gradient(mmi_loss, scores, jax.jit(transcripts_of([slots], 4).graph)(), bigram)
    np.testing.assert_allclose(result.total, np.log(2), rtol=1e-5)  # two of the four choices


@pytest.mark.parametrize(
    ("frames", "words", "scale"),
    [(300, 20, 2500), pytest.param(10_000, 200, 3, marks=pytest.mark.long), (10_000, 200, 100)],
)
def test_exploded_outputs_and_long_utterances_stay_finite_and_right(frames, words, scale):
    generator = np.random.default_rng(7)
    (bigram, values), units = random_bigram(generator, 12, "dense"), generator.integers(2, 12, words)
    scores = random_scores(generator, [frames], 12, scale)
    scores = scores.with_values(jax.nn.log_softmax(scores.values))
    graph = jax.jit(Transcripts(Padded.from_rows([units.astype(np.int32)]), 12, BLANK).graph)()
    chain = [
        (at, at + 1, *pair)
        for at, pair in enumerate(zip(units, values[[BLANK, *units[:-1]], units], strict=True))
    ]
    wanted = in_float64(rows_of(scores)[0], chain, {words: values[units[-1], BLANK]}, BLANK)
    every = in_float64(rows_of(scores)[0], *bigram_arcs(values, BLANK), BLANK)
    assert wanted[0] < (-658_000 if scale > 3 else -10_000)
    result, gradient = with_gradient(mmi_loss, scores, graph, bigram)
    expect(result, gradient, [(every[0] - wanted[0], every[1] - wanted[1])], rtol=1e-6, atol=0.02)
    assert result.gap[0] < 1


def test_half_precision_scores_are_summed_in_float32_and_nan_is_not_hidden():
    graph = Graph.from_arcs([([(0, 1, 0, 0.0)], {1: 0.0})] * 2, BLANK)
    values = jnp.full((2, 3000, 2), 100, jnp.float16).at[1, 5, 0].set(np.nan)
    result = forward_backward(Padded(values, jnp.array([3000, 3000])), graph)
    np.testing.assert_allclose(result.total, [300_000 + np.log(3000 * 3001 / 2), np.nan], rtol=1e-6)
    assert result.has_path.all()


def test_an_arc_with_the_blank_is_refused():
    with pytest.raises(ValueError, match="spells the blank"):
        Graph.from_arcs([([(0, 1, 0, 0.0)], {1: 0.0})])
