import numpy as np
import pytest

from jaxspeech import Padded
from jaxspeech.ops import cif


def by_loop(frames, alphas):
    """In float64, firing as often in a frame as its alpha allows. The last token is the unfinished one."""
    tokens, room = [np.zeros(frames.shape[1])], 1.0
    for frame, alpha in zip(frames.astype(float), alphas.astype(float), strict=True):
        while alpha >= room:
            tokens[-1] += room * frame
            tokens.append(np.zeros_like(frame))
            alpha, room = alpha - room, 1.0
        tokens[-1] += alpha * frame
        room -= alpha
    return np.array(tokens)


@pytest.mark.parametrize("largest", [0.3, 1.0, 3.0])
def test_the_closed_form_equals_the_loop(largest):
    generator = np.random.default_rng(0)
    lengths = generator.integers(0, 41, 100, np.int32)
    frames = Padded(generator.standard_normal((100, 40, 3), np.float32), lengths)
    alphas = frames.with_values(generator.uniform(0, largest, (100, 40)).astype(np.float32))
    found = np.asarray(cif.integrate(frames.with_values(frames.filled(np.nan)), alphas.filled(np.nan), 90))
    counts = np.asarray(cif.token_counts(alphas.filled(), 0.0, 90))
    for row, length in enumerate(lengths):
        expected = by_loop(frames.values[row, :length], alphas.values[row, :length])
        assert counts[row] == len(expected) - 1
        np.testing.assert_allclose(found[row, : len(expected)], expected, atol=1e-4)


def test_no_alpha_gives_a_count_outside_the_slots():
    alphas = np.array([[np.nan, 1], [0, 0], [1e30, 1e38], [np.inf, 0], [0.3, 0.3], [0.2, 0.3]], np.float32)
    assert cif.token_counts(alphas, 0.45, 2).tolist() == [0, 0, 2, 2, 1, 0]
    assert not cif.scaled_to(alphas[1:2], np.array([3], np.int32)).any()


def test_a_token_spans_the_frames_that_hold_its_weight():
    alphas = Padded(np.array([[0, 0.5, 0.5, 0, 0.02, 0.6, 9]], np.float32), np.array([6], np.int32))
    assert [each.tolist() for each in cif.token_frames(alphas, 2)] == [[[1, 5]], [[3, 6]]]
