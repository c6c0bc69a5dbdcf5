"""Small functions in onnxruntime, against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.core.policy import UNQUANTIZED_SCOPE, always_float32

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from jaxspeech.export.onnx.models import Port, Traced  # noqa: E402

KERNEL = np.random.default_rng(0).standard_normal((16, 16), np.float32)


def translated(function, int8=False):
    traced = Traced(
        lambda weights, batch: (function(batch.values, batch.lengths, weights["kernel"]), batch.lengths),
        {"kernel": KERNEL},
        Port("inputs", ("time", 16), "lengths"),
        Port("outputs", ("steps", "width"), "steps"),
    )
    content = traced.serialized({}, int8)
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content)
    return lambda values, lengths: session.run(None, {"inputs": values, "lengths": lengths})[0]


def batch_of(rows, time):
    generator = np.random.default_rng(time)
    return generator.standard_normal((rows, time, 16), np.float32), generator.integers(1, time + 1, rows)


def backwards_in_time(values, lengths, kernel):
    def step(state, frame):
        return (jnp.tanh(state @ kernel / 4 + frame),) * 2

    return jax.lax.scan(step, values[:, 0], values.swapaxes(0, 1), reverse=True)[1].swapaxes(0, 1)


def through_layers(values, lengths, kernel):
    last, by_layer = jax.lax.scan(lambda x, row: (x * row + 1, x), values, kernel[:3], reverse=True)
    return last + by_layer[0] - 2 * by_layer[2]


FUNCTIONS = {
    "negative floors": lambda x, n, _: x[:, : -(-x.shape[1] // 3)] + (-n // 3 + -n % 4)[:, None, None],
    "squared sizes": lambda x, n, _: jnp.einsum("btd,bsd->bts", x, x).reshape(x.shape[0], -1, 1),
    "gathers": lambda x, n, k: jnp.take_along_axis(x, n[:, None, None] - 1, 1) + x[:, n[:1] - 1] + k[n, None],
    "a window moved back in": lambda x, n, _: jax.lax.dynamic_slice_in_dim(x, 4 * n[0], 12, axis=2),
    "scatters": lambda x, n, _: x.at[:, 0, 2].set(7).at[..., np.array([1, 1, 5])].add(x[..., :3]),
    "reversal": lambda x, n, _: jax.lax.cumsum(jnp.flip(x, (1, 2)), 1, reverse=True)[..., ::3],
    "logic": lambda x, n, _: jnp.where(x > 0, x > 1, (x != 0).all(1, keepdims=True)) * jnp.round(x) ** 3,
    "activations": lambda x, n, _: jax.nn.softplus(x) + jax.nn.elu(x) + jax.nn.gelu(x, approximate=False),
    "spectra": lambda x, n, _: (lambda s: s.real + 2 * s.imag)(jnp.fft.rfft(x, 32)),
    "convolutions": lambda x, n, k: jax.lax.conv_general_dilated(
        x, k[:12].reshape(3, 8, 8), (2,), [(3, 1)], None, (2,), ("NWC", "WIO", "NWC"), 2
    ),
    "a loop over time": backwards_in_time,
    "a loop over layers": through_layers,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_translation_gives_what_jax_gives(name):
    values, lengths = batch_of(3, 7)
    expected = jax.jit(FUNCTIONS[name])(values, lengths, KERNEL)
    np.testing.assert_allclose(translated(FUNCTIONS[name])(values, lengths), expected, rtol=1e-4, atol=1e-5)


def test_int8_is_close_and_ignores_a_loud_neighbour():
    run, (values, lengths) = translated(lambda x, n, k: x @ k, int8=True), batch_of(2, 5)
    values[1] *= 1e4
    values[0, 0] = 0
    found = run(values, lengths)
    assert 1e-4 < abs(found[0] - values[0] @ KERNEL).max() < 0.2
    np.testing.assert_array_equal(found[:1], run(values[:1], lengths[:1]))


def test_int8_spends_all_its_levels_on_inputs_of_one_sign():
    run, (values, lengths) = translated(lambda x, n, k: x @ k, int8=True), batch_of(2, 50)
    rounded = run(np.eye(16, dtype=np.float32)[None], np.array([16]))[0]
    np.testing.assert_allclose(rounded, KERNEL, atol=0.04)
    both, one = (np.std(run(each, lengths) - each @ rounded) for each in (values, abs(values)))
    assert one < 0.7 * both


@pytest.mark.parametrize("scope", [always_float32, lambda: jax.named_scope(UNQUANTIZED_SCOPE)])
def test_int8_leaves_what_is_marked(scope):
    def exact(values, lengths, kernel):
        with scope():
            return values @ kernel

    values, lengths = batch_of(2, 5)
    np.testing.assert_allclose(translated(exact, int8=True)(values, lengths), values @ KERNEL, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n, _: jnp.sort(x), "uses JAX's sort, which has no translation"),
        (lambda x, n, _: abs(jnp.fft.rfft(x)), "uses JAX's abs of complex numbers"),
        (lambda x, n, _: x if x.shape[1] > 9 else -x, "free batch and time axes"),
        (lambda x, n, _: x * len(x), "free batch and time axes"),
    ],
)
def test_what_cannot_be_translated_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        translated(function)
