"""The joint network's kernels, interpreted on a CPU."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech import Batch, Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import FLOAT32, Precision
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.ops import kernel_trial as trial
from jaxspeech.ops.forms import forms_for
from jaxspeech.ops.transducer import fused_head, joint
from jaxspeech.ops.transducer.fused_head import Unmultiplied

BFLOAT16 = Precision.parse("bf16").default
GENERATOR = np.random.default_rng(0)
HIDDEN, KERNEL, BIAS, COTANGENT = (
    GENERATOR.standard_normal(shape, np.float32) for shape in [(4, 3, 7, 11), (11, 37), (37,), (4, 3, 7, 2)]
)
LABELS = GENERATOR.integers(37, size=(4, 1, 7), dtype=np.int32)


def fused(policy, blank=36):
    return lambda *layer: joint.chosen_log_probabilities(Unmultiplied(*layer, policy), (blank, LABELS))


def textbook(hidden, kernel, bias):
    scores = jax.nn.log_softmax(hidden @ kernel + bias)
    return jnp.concatenate(
        [scores[..., 36:], jnp.take_along_axis(scores, LABELS[..., None], axis=-1)], axis=-1
    )


@pytest.mark.parametrize("devices", [1, 4])
def test_the_kernels_give_the_log_softmax_and_its_gradients(devices):
    rows = NamedSharding(Mesh(jax.devices()[:devices], ("data",)), PartitionSpec("data"))
    found = trial.both_passes(fused(FLOAT32), (jax.device_put(HIDDEN, rows), KERNEL, BIAS), COTANGENT)
    for ours, expected in zip(
        found, trial.both_passes(textbook, (HIDDEN, KERNEL, BIAS), COTANGENT), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=5e-5)


def test_a_nearly_certain_token_keeps_its_small_gradient_in_bfloat16():
    inputs, only_blank = (
        (0.1 * HIDDEN, KERNEL, BIAS + 12 * (np.arange(37) == 36)),
        COTANGENT * np.float32([1, 0]),
    )
    found, expected = (trial.both_passes(form, inputs, only_blank)[1] for form in (fused(BFLOAT16), textbook))
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(joint, "target", lambda: "gpu")
    monkeypatch.setattr(joint, "_FEWEST_FUSED_TOKENS", 1)
    yield
    trial._passes.cache_clear()


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_wrong_kernel_gives_way(is_sound, as_on_a_gpu, monkeypatch, caplog):
    if not is_sound:
        monkeypatch.setattr(fused_head, "LOG_ZERO", 3.0)  # The padding then takes part in the softmax.
    assert joint.is_worth_fusing(Unmultiplied(HIDDEN, KERNEL, BIAS, BFLOAT16)) == is_sound
    assert ("joint kernel is wrong on this device" in caplog.text) != is_sound


def gradient_of(head, precision):
    family = FAMILIES["transducer"]
    structure = Structure(
        family.model(replace(family.examples[0], head=head), 21, 0), Precision.parse(precision)
    )
    audio = Padded.from_rows(
        [0.1 * np.random.default_rng(1).standard_normal(size, np.float32) for size in (6000, 4000)]
    )
    batch = Batch(
        audio, Padded.from_rows([np.int32([3, 20, 1]), np.int32([17])]), np.arange(2, dtype=np.int32)
    )
    parameters = structure.initialize(0)
    joined = {name: value for name, value in parameters.items() if name.startswith(("head", "joint"))}
    loss = jax.value_and_grad(lambda own: structure.bind(parameters | own).loss(batch).terms[head].total)
    return jax.jit(loss), joined


@pytest.mark.parametrize(
    "head", [pytest.param("rnnt", marks=pytest.mark.long), pytest.param("tdt", marks=pytest.mark.slow)]
)
def test_a_models_loss_and_gradients_are_those_of_the_unfused_joint(head, request):
    unfused, parameters = gradient_of(head, "f16")
    expected = unfused(parameters)
    request.getfixturevalue("as_on_a_gpu")
    in_kernel, _ = gradient_of(head, "f16")
    assert "pallas_call" in str(in_kernel.trace(parameters).jaxpr)
    for found, right in zip(*map(jax.tree.leaves, (in_kernel(parameters), expected)), strict=True):
        assert np.linalg.norm(found - right) < 3e-3 * np.linalg.norm(right)


def test_the_kernels_lower_for_a_gpu_and_the_forward_one_runs_once(as_on_a_gpu):
    def loss(hidden, kernel, bias):
        return joint.by_blocks(lambda block: fused(BFLOAT16)(block, kernel, bias), 2**24, hidden).sum()

    with forms_for("gpu"):
        traced = jax.jit(jax.value_and_grad(loss, (0, 1, 2))).trace(HIDDEN, KERNEL, BIAS)
        lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    assert sum("triton" in line.split("(")[0] for line in lines if "stablehlo.custom_call" in line) == 2
