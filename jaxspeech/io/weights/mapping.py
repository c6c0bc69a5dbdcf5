"""Two-way mappings between another toolkit's tensors and jaxspeech's parameters.

A mapping is a `Link`, or a dictionary of mappings nested as the parameters are, with None for a part
that the model lacks.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.io.weights.tensors import stack_resident

_log = logging.getLogger(__name__)

Tensors: TypeAlias = dict[str, np.ndarray]
Links: TypeAlias = dict[str, Any]
_Change: TypeAlias = Callable[[Any], Any]

# The axes of a PyTorch weight after its outputs: taps, then inputs. -1 takes the rest.
DENSE, POINTWISE, DEPTHWISE = (-1,), (1, -1), (-1, 1)


@dataclass(frozen=True)
class Link:
    """Two functions that convert another toolkit's tensors to our parameters and back.

    `read` removes the tensors that it uses from the dictionary that it is given.
    """

    read: Callable[[Tensors], Any]
    write: Callable[[Any], Tensors]


def read_parameters(mapping: Links, tensors: Tensors) -> Tensors:
    """Converts another toolkit's tensors as `mapping` says, and returns parameters keyed by dotted name.

    A missing tensor raises `KeyError`.
    """
    named = jax.tree_util.tree_leaves_with_path(_read(mapping, tensors))
    return {jax.tree_util.keystr(path, simple=True, separator="."): array for path, array in named}


@contextmanager
def reading(source: Path) -> Iterator[None]:
    """Turns a missing or misshapen tensor in the block into a one-line error that names `source`."""
    settings = "config.json" if source.is_dir() else "its config"
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source}: the weights lack {error.args[0]}, which {settings} calls for") from error
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{source}: the weights' shapes do not fit {settings}: {first_line(error)}"
        ) from error


def discard_unused(source: Path, tensors: Tensors) -> None:
    """Empties `tensors`, with a warning that names them, unless they only count BatchNorm's steps."""
    if unused := sorted(name for name in tensors if not name.endswith("num_batches_tracked")):
        _log.warning("%s: tensors that the model does not use: %s", source, ", ".join(unused))
    tensors.clear()


def write_parameters(mapping: Links, parameters: Mapping[str, Any]) -> Tensors:
    tree: dict[str, Any] = {}
    for name, value in parameters.items():
        *path, last = name.split(".")
        _branch(tree, path)[last] = np.asarray(value, np.float32)
    return _write(mapping, tree)


def tensor(name: str) -> Link:
    return Link(lambda tensors: np.asarray(tensors.pop(name), np.float32), lambda array: {name: array})


def changed(mapping: Link | Links, to_ours: _Change, to_theirs: _Change) -> Link:
    return Link(
        lambda tensors: to_ours(_read(mapping, tensors)), lambda tree: _write(mapping, to_theirs(tree))
    )


def transposed(name: str) -> Link:
    return changed(tensor(name), np.transpose, np.transpose)


def norm(module: str) -> Links:
    return {"scale": tensor(f"{module}.weight"), "bias": tensor(f"{module}.bias")}


def batch_norm(module: str) -> Links:
    """Export adds a dummy `num_batches_tracked` tensor, because other toolkits warn if that is missing."""
    mean, count = tensor(f"{module}.running_mean"), {f"{module}.num_batches_tracked": np.zeros((), np.int64)}
    return norm(module) | {
        "mean": Link(mean.read, lambda array: mean.write(array) | count),
        "variance": tensor(f"{module}.running_var"),
    }


def linear(module: str, axes: tuple[int, ...] = DENSE, bias: bool = True) -> Links:
    """Returns the two-way mapping between the PyTorch layer `module` and a 2-D kernel and a bias.

    The layer is linear or a convolution. `axes` is the shape to which the kernel's first axis is unflattened
    on export: (inputs,) for a linear layer, or (kernel width, inputs) for a convolution.
    """
    kernel = changed(
        tensor(f"{module}.weight"),
        lambda weight: np.moveaxis(weight, (0, 1), (-1, -2)).reshape(-1, len(weight)),
        lambda kernel: np.moveaxis(kernel.reshape(*axes, kernel.shape[-1]), (-1, -2), (0, 1)),
    )
    return {"kernel": kernel, "bias": tensor(f"{module}.bias") if bias else None}


def stacked(layer: Callable[[int], Links], count: int) -> Link:
    def read(tensors: Tensors) -> Any:
        layers = [_read(layer(index), tensors) for index in range(count)]
        structure = jax.tree.structure(layers[0])
        pending = list(zip(*map(jax.tree.leaves, layers), strict=True))
        del layers  # Each tensor is then freed once it is stacked, so the weights are never held twice.
        return jax.tree.unflatten(structure, [stack_resident(pending.pop(0)) for _ in range(len(pending))])

    def one(tree: Any, index: int) -> Tensors:
        return _write(layer(index), jax.tree.map(lambda array: array[index], tree))

    return Link(read, lambda tree: dict(pair for index in range(count) for pair in one(tree, index).items()))


def _read(mapping: Link | Links, tensors: Tensors) -> Any:
    if isinstance(mapping, Link):
        return mapping.read(tensors)
    return {key: _read(inner, tensors) for key, inner in mapping.items() if inner is not None}


def _write(mapping: Link | Links, tree: Any) -> Tensors:
    if isinstance(mapping, Link):
        return mapping.write(tree)
    tensors: Tensors = {}
    for key, inner in mapping.items():
        if inner is not None:
            *path, last = key.split(".")
            tensors |= _write(inner, _branch(tree, path)[last])
    return tensors


def _branch(tree: dict[str, Any], path: list[str]) -> dict[str, Any]:
    for key in path:
        tree = tree.setdefault(key, {})
    return tree
