import jax
import numpy as np
import pytest

from jaxspeech.core.policy import FLOAT32
from jaxspeech.ops.lstm import recurrence


@pytest.mark.parametrize("reverse", [False, True])
def test_outputs_and_gradients_are_pytorchs_on_each_row_alone(reverse):
    torch = pytest.importorskip("torch")
    generator, lengths = np.random.default_rng(0), [7, 3, 1]
    projected, kernel, pull = (
        generator.standard_normal(s, np.float32) for s in ((7, 3, 16), (4, 16), (7, 3, 4))
    )
    real = np.arange(7)[:, None] < lengths
    outputs, back = jax.vjp(lambda p, k: recurrence(FLOAT32, reverse, p, real, k), projected, kernel)
    to_projected, to_kernel = back(pull * real[..., None])

    lstm, inputs = torch.nn.LSTM(16, 4, bias=False), torch.tensor(projected, requires_grad=True)
    lstm.load_state_dict({"weight_ih_l0": torch.eye(16), "weight_hh_l0": torch.tensor(kernel.T)})
    for row, length in enumerate(lengths):
        order = list(range(length))[:: -1 if reverse else 1]
        expected = lstm(inputs[order, row])[0][order]
        expected.backward(torch.tensor(pull[:length, row]))
        np.testing.assert_allclose(outputs[:length, row], expected.detach(), atol=1e-5)
    np.testing.assert_allclose(to_projected, inputs.grad, atol=1e-5)
    np.testing.assert_allclose(to_kernel, lstm.weight_hh_l0.grad.T, atol=1e-5)
