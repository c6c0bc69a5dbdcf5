"""The attention kernels, interpreted on a CPU, and the trial that guards them on a real device."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech import Keys, Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import FLOAT32, Precision
from jaxspeech.nn.attention import RelativeSelfAttention
from jaxspeech.ops import kernel_trial as trial
from jaxspeech.ops.attention import attend as choice, fused
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.attention.trial import AttentionTrial
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.forms import forms_for

BFLOAT16 = Precision.parse("bf16").default
KEYS = Keys.derive(0, 0, jnp.arange(4))
MASK = jnp.arange(37) < np.array([[37], [17], [1], [0]])
ALLOWED = {
    "all": None,
    "causal": jnp.tri(33, 37, dtype=bool)[None],
    "chunks": jnp.broadcast_to(np.arange(37) // 20 == np.arange(33)[:, None] // 20, (4, 33, 37)),
}


def arrays():
    generator = np.random.default_rng(0)
    return [generator.standard_normal((4, 2, size, 6), np.float32) for size in (33, 37, 37, 33)]


def both_passes(function):
    def passes(query, key, values, cotangent):
        mixed, backward = jax.vjp(function, query, key, values)
        return mixed, *backward(cotangent)

    return jax.jit(passes)


def attention(policy, rate=0.0, allowed=None):
    return both_passes(
        lambda query, key, values: choice.attend(
            Scores(query, key), values, MASK, policy, rate, KEYS, allowed
        )
    )


def textbook(rate=0.0, allowed=None):
    seen = MASK[:, None, None] & (True if allowed is None else allowed[:, None])
    return both_passes(
        lambda query, key, values: dropout(jax.nn.softmax(query @ key.mT, where=seen), rate, KEYS) @ values
    )


@pytest.fixture
def one_device(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)


@pytest.fixture
def interpreted(one_device, monkeypatch):
    monkeypatch.setattr(choice, "tuned_for_accelerator", lambda: True)
    yield
    trial._passes.cache_clear()


@pytest.fixture
def always_fused(interpreted, monkeypatch):
    monkeypatch.setattr(choice, "suits_kernel", lambda *_: True)
    monkeypatch.setattr(choice, "is_trusted", lambda _: True)


@pytest.mark.parametrize(("rate", "allowed"), [(0.0, "all"), (0.3, "causal"), (0.3, "chunks")])
def test_the_kernels_give_the_textbooks_outputs_dropout_and_gradients(rate, allowed, always_fused):
    ours, plain = attention(FLOAT32, rate, ALLOWED[allowed]), textbook(rate, ALLOWED[allowed])
    for found, expected in zip(ours(*arrays()), plain(*arrays()), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("legacy", [False, pytest.param(True, marks=pytest.mark.long)])
def test_relative_positions_give_the_unfused_outputs_and_gradients(legacy, request):
    structure = Structure(RelativeSelfAttention(12, 2, 0.2, legacy))
    parameters = {name: value + 0.1 for name, value in structure.initialize(0).items()}
    frames, cotangent = np.random.default_rng(0).standard_normal((2, 4, 37, 12), np.float32)

    def passes():
        def total(parameters, frames):
            inputs = Padded(frames, MASK.sum(axis=1))
            outputs = inputs.with_values(structure.bind(parameters)(inputs, KEYS)).filled()
            return (outputs * cotangent).sum(), outputs

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))

    expected = passes()(parameters, frames)
    request.getfixturevalue("always_fused")
    in_kernel = passes()
    assert "pallas_call" in str(in_kernel.trace(parameters, frames).jaxpr)
    jax.tree.map(partial(np.testing.assert_allclose, atol=5e-5), in_kernel(parameters, frames), expected)


def test_each_device_runs_the_kernels_on_its_own_rows(always_fused):
    rows = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    spread = jax.device_put(arrays(), rows)
    compiled = attention(FLOAT32, 0.3, ALLOWED["causal"]).lower(*spread).compile()
    assert "all-gather" not in compiled.as_text() and "all-reduce" not in compiled.as_text()
    for found, expected in zip(compiled(*spread), textbook(0.3, ALLOWED["causal"])(*arrays()), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(("backend", "platform", "call"), [("gpu", "cuda", "triton"), ("tpu", "tpu", "tpu")])
def test_the_kernels_lower_for_accelerators(backend, platform, call, one_device):
    with forms_for(backend):
        traced = attention(BFLOAT16, 0.3, ALLOWED["causal"]).trace(*arrays())
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
    assert sum(call in line.split("(")[0] for line in lines if "stablehlo.custom_call" in line) == 3


@pytest.mark.parametrize(("backend", "platform"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_the_kernels_lower_with_relative_positions(backend, platform, one_device):
    with forms_for(backend):
        traced = jax.jit(partial(AttentionTrial(BFLOAT16, 128, 0.1, False, True).results, True)).trace()
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert text.count("@__gpu$xla.gpu.triton") + text.count("@tpu_custom_call") == 3


def test_a_model_traced_for_a_gpu_still_lowers_for_a_cpu(one_device):
    with forms_for("gpu"):
        traced = attention(BFLOAT16).trace(*arrays())
        assert "pallas_call" in str(traced.jaxpr) and "triton" not in traced.lower().as_text()


def test_the_kernel_is_not_used_where_it_could_not_be_split():
    with forms_for("tpu"):
        assert "pallas_call" not in str(attention(BFLOAT16).trace(*arrays()).jaxpr)


def forgets_the_mask(monkeypatch):
    monkeypatch.setattr(fused, "_seen", lambda tile: tile.mask >= 0)


def has_a_gradient_of_nan(monkeypatch):
    monkeypatch.setattr(fused, "_add_to_query", lambda rate, tile, before: (before[0] + np.nan,))


def does_not_compile(monkeypatch):
    monkeypatch.setattr(fused, "_dot", None)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [(forgets_the_mask, "is wrong"), (has_a_gradient_of_nan, "is wrong"), (does_not_compile, "fails")],
)
def test_a_faulty_kernel_is_caught_once_and_gives_way(fault, warning, interpreted, monkeypatch, caplog):
    fault(monkeypatch)
    for _ in range(2):
        assert "pallas_call" not in str(attention(BFLOAT16).trace(*arrays()).jaxpr)
    assert caplog.text.count(f"kernel {warning} on this device") == 1


def test_a_sound_kernel_is_used(interpreted, caplog):
    assert trial.is_trusted(AttentionTrial(BFLOAT16, 6, 0.0, False, True))
    assert "pallas_call" in str(attention(BFLOAT16, 0.1).trace(*arrays()).jaxpr)
    assert not caplog.text
