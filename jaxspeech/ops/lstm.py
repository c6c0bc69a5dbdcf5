"""The LSTM recurrence, with a custom backward pass.

The recurrent kernel's gradient is one large matrix product over all frames, not a small one at each frame.
"""

from functools import partial

import jax
import jax.numpy as jnp
import jmp
from jaxtyping import Array, Bool, Float32

from jaxspeech.ops.forms import unrolled_steps
from jaxspeech.ops.product import linear
from jaxspeech.ops.windows import states_before

# The output, and the cell.
LstmState = tuple[Array, Array]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recurrence(
    policy: jmp.Policy,
    reverse: bool,
    projected: Float32[Array, "time batch gate"],
    real: Bool[Array, "time batch"],
    kernel: Float32[Array, "width gate"],
) -> Float32[Array, "time batch width"]:
    """Runs an LSTM over time, and returns its output at each frame.

    `projected` is the input's contribution to the gates, ordered input, forget, cell, output. `kernel` is the
    recurrent weight. Where `real` is false, the frame is padding and leaves the state unchanged.
    """
    return _forward(policy, reverse, projected, real, kernel)[0]


def next_state(cell: Float32[Array, "batch width"], gates: Float32[Array, "batch gate"]) -> LstmState:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = _sigmoid(forget_gate) * cell + _sigmoid(input_gate) * jnp.tanh(candidate)
    return _sigmoid(output_gate) * jnp.tanh(cell), cell


def _advance(state: LstmState, gates: Array, real: Array) -> LstmState:
    output, cell = next_state(state[1], gates)
    return jnp.where(real[:, None], output, state[0]), jnp.where(real[:, None], cell, state[1])


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * values)  # fuses with the surrounding ops, and needs no division


def _forward(
    policy: jmp.Policy, reverse: bool, projected: Array, real: Array, kernel: Array
) -> tuple[Array, tuple[LstmState, Array, Array, Array]]:
    def step(state: LstmState, frame: tuple[Array, Array]) -> tuple[LstmState, tuple[LstmState, Array]]:
        gates = frame[0] + linear(state[0], kernel, policy)
        state = _advance(state, gates, frame[1])
        return state, (state, gates)

    zeros = jnp.zeros((projected.shape[1], len(kernel)))
    frames = projected, real
    states, gates = jax.lax.scan(step, (zeros, zeros), frames, reverse=reverse, unroll=unrolled_steps())[1]
    return states[0], (states, gates, real, kernel)


def _backward(
    policy: jmp.Policy, reverse: bool, saved: tuple[LstmState, Array, Array, Array], cotangent: Array
) -> tuple[Array, None, Array]:
    states, gates, real, kernel = saved
    zeros, transposed = jnp.zeros_like(cotangent[0]), kernel.T
    before = states_before((zeros, zeros), states, reverse)

    def step(later: LstmState, frame: tuple[LstmState, Array, Array, Array]) -> tuple[LstmState, Array]:
        _, pull = jax.vjp(partial(_advance, real=frame[2]), frame[0], frame[1])
        (to_output, to_cell), to_gates = pull((later[0] + frame[3], later[1]))
        return (to_output + linear(to_gates, transposed, policy), to_cell), to_gates

    frames = before, gates, real, cotangent
    _, to_gates = jax.lax.scan(step, (zeros, zeros), frames, reverse=not reverse, unroll=unrolled_steps())
    (to_kernel,) = jax.vjp(lambda weights: linear(before[0], weights, policy), kernel)[1](to_gates)
    return to_gates, None, to_kernel


recurrence.defvjp(_forward, _backward)
