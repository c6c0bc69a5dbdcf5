import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import Padded
from jaxspeech.ops.ctc import ctc_feasible, ctc_loss


@pytest.fixture(autouse=True, params=["cpu", "gpu"])
def each_backends_form(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


def brute_force(logits, labels, blank):
    scores = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    paths = itertools.product(range(logits.shape[1]), repeat=len(logits))
    spelled = [
        path for path in paths if [token for token, _ in itertools.groupby(path) if token != blank] == labels
    ]
    return -np.logaddexp.reduce(
        [scores[np.arange(len(path)), list(path)].sum() for path in spelled] or [-np.inf]
    )


@pytest.mark.parametrize(("blank", "scale"), [(0, 1.0), (2, 1.0), (0, 1e7)])
def test_loss_and_feasibility_match_brute_force(blank, scale):
    generator = np.random.default_rng(0)
    tokens = [token for token in range(3) if token != blank]
    logits = [scale * generator.standard_normal((generator.integers(1, 6), 3), np.float32) for _ in range(40)]
    labels = [generator.choice(tokens, generator.integers(0, 5)).astype(np.int32) for _ in logits]
    expected = np.array(
        [brute_force(row.astype(float), ids.tolist(), blank) for row, ids in zip(logits, labels, strict=True)]
    )
    logits, labels = Padded.from_rows(logits), Padded.from_rows(labels)
    feasible = np.isfinite(expected)
    assert 5 < feasible.sum() < 35
    np.testing.assert_array_equal(ctc_feasible(jnp.asarray(logits.lengths), labels, 3, blank), feasible)
    np.testing.assert_allclose(
        ctc_loss(logits, labels, blank), np.where(feasible, expected, 0), rtol=1e-5, atol=1e-5
    )


def test_gradients_match_pytorch_and_are_zero_for_rows_left_out():
    torch = pytest.importorskip("torch")
    values = np.random.default_rng(1).standard_normal((5, 30, 6), np.float32)
    frames = np.array([30, 17, 3, 9, 9], np.int32)
    labels = Padded.from_rows([np.array(row, np.int32) for row in ([1, 1, 2, 5, 3], [], [1, 1, 2], [6], [0])])
    found = jax.grad(lambda logits: ctc_loss(Padded(logits, frames), labels, 0).sum())(values)
    logits = torch.tensor(values[:2], dtype=torch.float64, requires_grad=True)
    targets = torch.tensor(labels.values[:2])
    torch.nn.functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), targets, (30, 17), (5, 0), reduction="sum"
    ).backward()
    np.testing.assert_allclose(found[:2], logits.grad, atol=2e-5)
    assert not found[2:].any()
