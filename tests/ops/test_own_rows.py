"""The ops for which XLA would gather the whole batch on every device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech import Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import FLOAT32
from jaxspeech.nn.lstm import Lstm
from jaxspeech.ops.convolution import grouped_convolution
from jaxspeech.ops.forms import forms_for
from jaxspeech.ops.stft import power_spectrogram

GENERATOR, LSTM = np.random.default_rng(0), Structure(Lstm(6, 5))
OPS = {
    "spectrogram": (
        np.float32(2),
        lambda gain, frames: (
            gain * power_spectrogram(frames.with_values(frames.values[..., 0]), np.ones(4), 2, 4).values
        ),
    ),
    "grouped convolution": (
        GENERATOR.standard_normal((2, 4, 3, 3), np.float32),
        lambda kernel, frames: grouped_convolution(frames, kernel, FLOAT32).values,
    ),
    "LSTM": (LSTM.initialize(0), lambda parameters, frames: LSTM.bind(parameters)(frames).values),
}


@pytest.mark.parametrize("name", OPS)
def test_four_devices_gather_nothing_and_give_one_devices_gradients(name):
    (weights, op), frames = (
        OPS[name],
        Padded(GENERATOR.standard_normal((8, 9, 6), np.float32), np.arange(2, 10, dtype=np.int32)),
    )
    spread = jax.device_put(frames, NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data")))
    gradient = jax.jit(jax.grad(lambda weights, frames: jnp.sin(op(weights, frames)).sum()))
    with forms_for("gpu"):
        compiled, expected = gradient.lower(weights, spread).compile(), gradient(weights, frames)
    assert "all-gather" not in compiled.as_text() and "all-to-all" not in compiled.as_text()
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4),
        compiled(weights, spread),
        expected,
    )
