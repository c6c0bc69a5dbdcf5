"""Prints the best FLOP/s that one library reaches on one large matrix product: `LIBRARY PRECISION`."""

import sys
import timeit

_SIDE = 2048


def _jax(is_half):
    import jax
    import jax.numpy as jnp

    matrix = jnp.ones((_SIDE, _SIDE), jnp.bfloat16 if is_half else jnp.float32)
    multiply = jax.jit(
        lambda left, right: jnp.dot(left, right, precision="highest", preferred_element_type=jnp.float32)
    )
    return lambda: multiply(matrix, matrix).block_until_ready()


def _torch(is_half):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    matrix = torch.ones(_SIDE, _SIDE, dtype=torch.bfloat16 if is_half else torch.float32, device=device)
    return lambda: (matrix @ matrix)[0, 0].item()


def _numpy(is_half):
    """NumPy has no bfloat16, but a CPU without it does best to widen the operands."""
    import numpy as np

    left, right = np.ones((2, _SIDE, _SIDE), np.float32)
    return lambda: left @ right


if __name__ == "__main__":
    library, precision = sys.argv[1:]
    product = {"jax": _jax, "torch": _torch, "numpy": _numpy}[library](precision == "bf16")
    first = timeit.timeit(product, number=1)
    # PyTorch's emulated bfloat16 takes many seconds, and could not be the best.
    print(2 * _SIDE**3 / (first if first > 5 else min(timeit.repeat(product, number=1, repeat=10))))
