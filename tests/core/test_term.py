import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import Term, global_value_and_grad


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


@pytest.mark.parametrize("mapping", ["pmap", "shard_map", "unchecked shard_map"])
def test_the_global_gradient_is_that_of_one_big_batch(mapping):
    values, lengths = np.random.default_rng(0).standard_normal((4, 9)), np.array([9, 1, 0, 2], np.int32)
    real = values[np.arange(9) < lengths[:, None]]

    def squares(centre, values, lengths):
        return Term(
            jnp.where(jnp.arange(9) < lengths[:, None], (values - centre) ** 2, 0).sum(), lengths.sum()
        )

    reduced, rows = global_value_and_grad(squares, "devices"), jax.P("devices")
    if mapping == "pmap":
        found = jax.pmap(reduced, "devices", in_axes=(None, 0, 0))(3.0, values[:, None], lengths[:, None])
    else:
        mesh, checked = jax.sharding.Mesh(jax.devices()[:4], "devices"), mapping == "shard_map"
        mapped = jax.shard_map(
            reduced, mesh=mesh, in_specs=(jax.P(), rows, rows), out_specs=jax.P(), check_vma=checked
        )
        found = jax.jit(mapped)(3.0, values, lengths)
    np.testing.assert_allclose(found[0], np.mean((real - 3) ** 2), rtol=1e-6)
    np.testing.assert_allclose(found[1], np.mean(2 * (3 - real)), rtol=1e-6)
