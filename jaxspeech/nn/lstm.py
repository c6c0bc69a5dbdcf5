"""An LSTM layer whose state is not changed by padding."""

from flax import nnx
from jaxtyping import Array, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.nn.layers import Linear
from jaxspeech.ops.lstm import LstmState, next_state, recurrence
from jaxspeech.ops.own_rows import on_own_rows


class Lstm(nnx.Module):
    """One direction of an LSTM, with its gates in PyTorch's order: input, forget, cell and output.

    In the forward direction, padded positions repeat the last real output.
    """

    def __init__(self, inputs: int, width: int, backward: bool = False) -> None:
        self.input = Linear(inputs, 4 * width)
        self.recurrent = Linear(width, 4 * width, bias=False)
        self.backward = backward

    def __call__(self, inputs: Padded) -> Padded:
        def run(values: Array, mask: Array) -> Array:
            projected, kernel = self.input(values.swapaxes(0, 1)), self.recurrent.matrix()
            outputs: Array = recurrence(self.recurrent.policy, self.backward, projected, mask.T, kernel)
            return outputs.swapaxes(0, 1)

        return inputs.with_values(on_own_rows(run, inputs.values)(inputs.filled(), inputs.mask))

    def step(self, state: LstmState, inputs: Float32[Array, "batch input"]) -> LstmState:
        """Reads one position, and returns the new output and cell."""
        return next_state(state[1], self.input(inputs) + self.recurrent(state[0]))
