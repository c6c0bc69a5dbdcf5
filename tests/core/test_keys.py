import itertools

import jax.numpy as jnp
import numpy as np

from jaxspeech import Keys
from jaxspeech.core.keys import fold
from jaxspeech.ops.dropout import dropout


def keys(seed=0, step=0, utterances=(0,)):
    return Keys.derive(seed, step, jnp.array(utterances))


def test_draws_follow_the_utterance_whatever_the_padding_on_any_axis():
    small = keys(utterances=[7]).bits((2, 3, 3))[0]
    np.testing.assert_array_equal(keys(utterances=[1, 7]).bits((2, 9, 9))[1, :, :3, :3], small)


def test_seeds_steps_utterances_and_labels_give_uncorrelated_draws():
    base = keys()
    variants = [base, keys(seed=1), keys(step=1), keys(utterances=[1]), fold(base, "a"), fold(base, "b")]
    variants += [fold(fold(base, "a"), "b"), fold(fold(base, "b"), "a")]
    variants += [fold(fold(base, jnp.int32(layer)), "a") for layer in range(3)]
    correlations = np.corrcoef([variant.uniform((200, 200)).ravel() for variant in variants])
    assert abs(correlations - np.eye(len(variants))).max() < 0.025


def test_draws_are_uniform_and_unrelated_to_their_neighbours():
    draws = np.asarray(keys().uniform((16, 128, 128))[0])
    expected = draws.size / 64
    assert (
        (np.histogram(draws, 64, (0, 1))[0] - expected) ** 2 / expected
    ).sum() < 110  # chi-squared, p = 2e-4
    for axis, lag in itertools.product(range(3), (1, 2, 8)):
        assert abs(np.corrcoef(draws.ravel(), np.roll(draws, lag, axis).ravel())[0, 1]) < 0.01


def test_dropout_drops_its_rate_and_keeps_the_mean():
    dropped = dropout(jnp.ones((1, 500, 500)), 0.1, keys())
    np.testing.assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.1, 1.0], atol=3e-3)
    assert (dropout(jnp.ones((1, 9)), 0.5, None) == 1).all()
