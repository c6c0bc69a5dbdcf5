import jax
import jax.numpy as jnp
import jmp
import numpy as np
import pytest

from jaxspeech import Padded
from jaxspeech.core.policy import FLOAT32
from jaxspeech.ops.attention.attend import attend
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.windows import window_counts

FLOATS = [jnp.float16, jnp.bfloat16, jnp.float32]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_cannot_be_lengths_or_masks_even_under_jit(dtype):
    values, lengths, mask = jnp.zeros((2, 4)), jnp.ones(2, dtype), jnp.ones((2, 4), dtype)
    with pytest.raises(TypeError, match=r"`lengths`.*int32"):
        jax.jit(Padded)(values, lengths)
    with pytest.raises(TypeError, match=r"`mask`.*bool"):
        jax.jit(Padded.from_mask)(values, mask)
    with pytest.raises(TypeError, match="lengths"):
        jax.jit(lambda lengths: window_counts(lengths, 2, 2))(lengths)
    square = jnp.zeros((2, 1, 4, 4))
    with pytest.raises(TypeError, match="mask"):
        jax.jit(lambda mask: attend(Scores(square, square), square, mask, FLOAT32))(mask)


def test_casting_the_whole_tree_is_refused():
    with pytest.raises(TypeError, match="`lengths` is float16"):
        jax.tree.map(lambda leaf: leaf.astype(jnp.float16), Padded.from_rows([np.zeros(3, np.float32)]))


def test_thirty_seconds_keep_their_exact_length_under_a_half_policy():
    mask = np.arange(480_000) < np.array([[480_000], [65_537]])
    padded = jmp.get_policy("float16").cast_to_compute(
        Padded.from_mask(np.ones(mask.shape), mask.astype(int))
    )
    assert padded.values.dtype == jnp.float16
    assert padded.lengths.tolist() == [480_000, 65_537]
    assert padded.mask.dtype == bool
    assert padded.mean().ravel().tolist() == [1.0, 1.0]


def test_left_padding_is_refused():
    with pytest.raises(ValueError, match="left padding"):
        Padded.from_mask(np.zeros((1, 3)), np.array([[0, 1, 1]]))


def test_rows_of_different_dtypes_are_refused():
    with pytest.raises(TypeError, match="one dtype"):
        Padded.from_rows([np.ones(2, np.int16), np.ones(2, np.float32)])


def test_lengths_must_match_the_batch():
    with pytest.raises(TypeError, match="shaped"):
        Padded(jnp.zeros((2, 3)), jnp.ones(3, jnp.int32))


def test_the_mean_ignores_nan_in_the_padding_and_is_zero_for_an_empty_row():
    padded = Padded(jnp.array([[1.0, 3.0, jnp.nan], [jnp.nan] * 3]), jnp.array([2, 0]))
    assert padded.mean().tolist() == [[2.0], [0.0]]
