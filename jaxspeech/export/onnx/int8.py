"""Products with weights in int8.

onnxruntime's own dynamic quantisation has one scale for all of a batch, so that padding and neighbours
change a row's result. Here each frame has its own.
"""

import numpy as np

from jaxspeech.export.onnx.graph import Graph, Value

# Without VNNI, x86 adds two products in int16: 2 * 255 * 64 is the most that fits.
_LARGEST_WEIGHT = 64
_LARGEST_INPUT = 127
_ZERO = np.array(128, np.uint8)
_TINY = np.array(1e-30, np.float32)
_NARROWEST = 16


def worth_quantizing(kernel: np.ndarray) -> bool:
    """A narrow kernel, such as that which counts Paraformer's tokens, costs nothing and matters much."""
    return kernel.ndim == 2 and min(kernel.shape) >= _NARROWEST


def int8_product(graph: Graph, frames: Value | str, kernel: np.ndarray) -> str:
    kernel_steps = np.maximum(abs(kernel).max(axis=0), _TINY) / _LARGEST_WEIGHT
    peaks = graph.add("Max", graph.add("ReduceMax", graph.add("Abs", frames), graph.sizes([-1])), _TINY)
    steps = graph.add("Div", peaks, np.array(_LARGEST_INPUT, np.float32))
    levels = graph.add("QuantizeLinear", graph.add("Div", frames, steps), np.ones((), np.float32), _ZERO)
    sums = graph.add("MatMulInteger", levels, np.rint(kernel / kernel_steps).astype(np.int8), _ZERO)
    return graph.add("Mul", graph.add("Mul", graph.cast(sums, np.float32), kernel_steps), steps)
