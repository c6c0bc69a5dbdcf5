"""Attention a block of queries or a few heads at a time, against attention to all at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import Keys, Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.nn.attention import Attention, KeyValues, RelativeSelfAttention, SelfAttention
from jaxspeech.ops.attention import by_heads, by_queries
from jaxspeech.ops.forms import plain_forms


class Causal(Attention):
    def __call__(self, inputs, keys):
        allowed = jnp.tri(inputs.values.shape[1], k=-1, dtype=bool)[None]
        source = KeyValues(self.key_value(inputs.values), inputs.mask, allowed)
        return super().__call__(inputs.values, source, keys)


LAYERS = {
    "absolute": SelfAttention(8, 2, 0.3),
    "relative": RelativeSelfAttention(8, 2, 0.3),
    "legacy": RelativeSelfAttention(8, 2, 0.3, legacy=True),
    "causal": Causal(8, 8, 2, 0.3),
}


def both_passes(kind, time):
    structure, generator = Structure(LAYERS[kind], Precision()), np.random.default_rng(0)
    parameters = {
        name: generator.standard_normal(shape, np.float32) / 2 for name, shape in structure.shapes.items()
    }
    values, cotangent = generator.standard_normal((2, 2, time, 8), np.float32)

    def run(parameters, values):
        inputs = Padded(values, jnp.array([time, time - 9]))
        return inputs.with_values(
            structure.bind(parameters)(inputs, Keys.derive(0, 0, jnp.arange(2)))
        ).filled()

    def passes(*arguments):
        outputs, backward = jax.vjp(run, *arguments)
        return outputs, backward(cotangent)

    return jax.jit(passes), (parameters, values)


@pytest.mark.parametrize("kind", LAYERS)
def test_blocks_give_the_same_outputs_dropout_and_gradients(kind, monkeypatch):
    monkeypatch.setattr(by_queries, "_CPU_QUERIES", (8, 8))
    monkeypatch.setattr(by_queries, "_ACCELERATOR_QUERIES", (8, 8))
    assert_as_plain(kind)


@pytest.mark.parametrize(("kind", "scores"), [("absolute", 21 * 21), ("causal", 1), ("causal", 1000)])
def test_heads_in_turn_give_the_same_outputs_dropout_and_gradients(kind, scores, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(by_heads, "_FEWEST_SCORES", 1)
    monkeypatch.setattr(by_heads, "_GROUP_SCORES", scores)
    assert_as_plain(kind)


def assert_as_plain(kind):
    function, arguments = both_passes(kind, 21)
    assert "f32[2,2,21,21]" not in str(jax.make_jaxpr(function)(*arguments))
    found = function(*arguments)
    with plain_forms():
        assert "f32[2,2,21,21]" in str(jax.make_jaxpr(function)(*arguments))
        expected = function(*arguments)
    jax.tree.map(lambda ours, plain: np.testing.assert_allclose(ours, plain, atol=1e-4), found, expected)


@pytest.mark.parametrize(("kind", "backend"), [("absolute", "gpu"), ("relative", "tpu"), ("absolute", "cpu")])
def test_twice_the_length_takes_twice_the_memory(kind, backend, monkeypatch):
    """Each backend's form is compiled for this device."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def workspace(time):
        function, arguments = both_passes(kind, time)
        return function.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    assert workspace(6144) < 2.2 * workspace(3072)
