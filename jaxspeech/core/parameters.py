"""The edge between NNX modules and pure functions of a flat dictionary of arrays."""

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import jax
import jmp
import numpy as np
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.errors import InputError
from jaxspeech.core.policy import FLOAT32, Precision, path_matches

Parameters: TypeAlias = dict[str, Array]
_Module = TypeVar("_Module", bound=nnx.Module)


@dataclass(frozen=True)
class Initial:
    """A normal distribution from which a parameter starts."""

    mean: float = 0.0
    deviation: float = 0.0


class Statistic(nnx.Variable[Array]):
    """Saved with the parameters, but measured instead of trained."""


class Frozen(nnx.Variable[Array]):
    """A weight of the base under an adapter."""


class PolicyModule(nnx.Module):
    """A layer with matrix products. `Structure` sets its policy from its path."""

    policy: jmp.Policy = FLOAT32


class Stackable(nnx.Module):
    """A layer that can stand for a stack of its copies. `Structure` sets `rematerialize`.

    An audit sets `on_layer`, to learn which copy is running.
    """

    stacked: bool = False
    rematerialize: bool = False
    on_layer: Callable[[Array], None] | None = None


def parameter(*shape: int, mean: float = 0.0, deviation: float = 0.0) -> nnx.Param[Array]:
    """Declares a shape and how to fill it, so building a model to load weights into costs nothing."""
    declared: Any = jax.ShapeDtypeStruct(shape, np.float32)
    return nnx.Param(declared, initial=Initial(mean, deviation))


def statistic(*shape: int, value: float) -> Statistic:
    declared: Any = jax.ShapeDtypeStruct(shape, np.float32)
    return Statistic(declared, initial=Initial(value))


def _dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


class Structure(Generic[_Module]):
    """A model under a precision, without its parameters. `bind` gives it some, inside any JAX transform."""

    def __init__(
        self, model: _Module, precision: Precision | None = None, rematerialize: bool = False
    ) -> None:
        self.precision = precision or Precision()
        self.model = nnx.clone(model)
        _set_policies(self.model, self.precision)
        self._stacks = _prepare_stacks(self.model, rematerialize)
        self._graph, state = nnx.split(self.model)
        self._tree = jax.tree.structure(state)
        self._variables = {_dotted(path): variable for path, variable in nnx.to_flat_state(state)}
        paths = jax.tree_util.tree_flatten_with_path(nnx.to_pure_dict(state))[0]
        self._order = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: variable.get_value().shape for name, variable in self._variables.items()}

    def bind(self, parameters: Mapping[str, Array]) -> _Module:
        state = jax.tree.unflatten(self._tree, [parameters[name] for name in self._order])
        return nnx.merge(self._graph, state)

    def is_stacked(self, name: str) -> bool:
        return name.startswith(self._stacks)

    def stack_of(self, name: str) -> str | None:
        """How the names of all parameters in the same stack start."""
        return next(filter(name.startswith, self._stacks), None)

    def initialize(self, seed: int, names: Iterable[str] | None = None) -> Parameters:
        """Starting values, which depend on the seed and the name alone. Plain Flax layers keep their own."""
        return {name: self._initial(name, seed) for name in (self._variables if names is None else names)}

    def trainable(self, frozen: Iterable[str] = ()) -> set[str]:
        """The names of the parameters to train: all but statistics, a base and what matches a pattern."""
        weights = self.names_of(nnx.Param) | self.names_of(Frozen)
        return self.names_of(nnx.Param) - matching(weights, frozen, "frozen part")

    def names_of(self, kind: type) -> set[str]:
        return {name for name, variable in self._variables.items() if isinstance(variable, kind)}

    def _initial(self, name: str, seed: int) -> Any:
        variable = self._variables[name]
        declared = variable.get_value()
        if not isinstance(declared, jax.ShapeDtypeStruct):
            return declared
        generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
        noise = generator.standard_normal(declared.shape, np.float32)
        return variable.initial.mean + variable.initial.deviation * noise


def modules_of(model: nnx.Module, kind: type[_Module]) -> dict[str, _Module]:
    return {_dotted(path): node for path, node in nnx.iter_graph(model) if isinstance(node, kind)}


def matching(paths: Collection[str], patterns: Iterable[str], purpose: str) -> set[str]:
    """The paths that any pattern selects. A pattern that selects none is an error."""
    selected: set[str] = set()
    for pattern in patterns:
        if not (found := {path for path in paths if path_matches(path, pattern)}):
            parts = ", ".join(sorted({path.split(".")[0] for path in paths}))
            raise InputError(f"{purpose} {pattern!r} matches nothing in the model, whose parts are {parts}")
        selected |= found
    return selected


def check_parameters(source: str, parameters: Parameters, shapes: dict[str, tuple[int, ...]]) -> None:
    if missing := sorted(shapes.keys() - parameters.keys()):
        raise InputError(f"{source}: the weights lack {', '.join(missing)}")
    if unused := sorted(parameters.keys() - shapes.keys()):
        raise InputError(f"{source}: the model has no place for {', '.join(unused)}")
    for name, shape in shapes.items():
        if parameters[name].shape != shape:
            raise InputError(
                f"{source}: {name} is {parameters[name].shape}, but the settings and vocabulary need {shape}"
            )


def _prepare_stacks(model: nnx.Module, rematerialize: bool) -> tuple[str, ...]:
    """Returns how the names of their parameters start."""
    stacks = {path: node for path, node in modules_of(model, Stackable).items() if node.stacked}
    for stack in stacks.values():
        stack.rematerialize = rematerialize
    return tuple(f"{path}." for path in stacks)


def _set_policies(model: nnx.Module, precision: Precision) -> None:
    layers = modules_of(model, PolicyModule)
    matching(layers, [pattern for pattern, _ in precision.overrides], "precision override")
    for path, layer in layers.items():
        layer.policy = precision.policy_at(path)
