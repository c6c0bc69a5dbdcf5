import jax
import jax.numpy as jnp
import pytest

from jaxspeech import Term


def test_terms_add_before_they_divide():
    assert (Term(jnp.float32(9), jnp.int32(1)) + Term(jnp.float32(1), jnp.int32(9))).mean() == 1.0


def test_a_count_of_zero_gives_zero_loss_and_gradient():
    assert jax.value_and_grad(lambda total: Term(total, jnp.int32(0)).mean())(3.0) == (0.0, 0.0)


def test_a_half_total_or_a_float_count_is_refused():
    with pytest.raises(TypeError, match="`total` is float16"):
        Term(jnp.float16(1), jnp.int32(1))
    with pytest.raises(TypeError, match="`count` is float32"):
        Term(jnp.float32(1), jnp.float32(1))


def test_the_mean_over_devices_weights_by_count():
    terms = Term(jnp.array([9.0, 1.0, 0.0, 10.0]), jnp.array([1, 4, 0, 5]))
    assert jax.pmap(lambda term: term.mean("devices"), "devices")(terms).tolist() == [2.0] * 4
