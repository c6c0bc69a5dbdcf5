"""Converts between NNX modules and pure functions of a flat dictionary of parameters."""

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from flax import nnx
from jaxtyping import Array

from jaxspeech.core.errors import InputError
from jaxspeech.core.policy import FLOAT32, Precision, path_matches

Parameters: TypeAlias = dict[str, Array]
# The mesh axis has this name only when the trainer shards the parameters over it.
FSDP_AXIS = "jaxspeech_fsdp"
_MOST_NAMED = 8
_Module = TypeVar("_Module", bound=nnx.Module)


class Statistic(nnx.Variable[Array]):
    """A variable that is saved with the parameters, but is measured from data instead of trained."""


class Frozen(nnx.Variable[Array]):
    """A weight of the base model, which stays fixed while a LoRA adapter is trained."""


class Pretrained(nnx.Module):
    """A module with trained weights from `source`. They are the base that a LoRA adapter leaves fixed."""

    source: str | None = None

    def with_weights(self, weights: Mapping[str, Any], source: str) -> Self:
        """Returns a copy that holds `weights`, by dotted name, in float32. Raises unless they all fit."""
        structure = Structure(self, keeps_policies=True)
        check_parameters(source, dict(weights), structure.shapes)
        model = structure.bind({name: jnp.asarray(value, np.float32) for name, value in weights.items()})
        model.source = source
        return model


class PolicyModule(nnx.Module):
    """A layer whose matrix products run in the dtype of its mixed-precision `policy`."""

    policy: jmp.Policy = FLOAT32


class Stackable(nnx.Module):
    """A layer whose parameters may be stacked on a leading axis, to run as a scan over layers.

    With `rematerialize`, the backward pass recomputes each layer's activations to save memory. `on_layer` is
    a debugging hook, called with the index of each layer before it runs.
    """

    stacked: bool = False
    rematerialize: bool = False
    on_layer: Callable[[Array], None] | None = None


def parameter(*shape: int, mean: float = 0.0, deviation: float = 0.0) -> nnx.Param[Array]:
    """Declares a parameter's shape and its normal initialiser, without allocating any memory."""
    declared: Any = jax.ShapeDtypeStruct(shape, np.float32)
    return nnx.Param(declared, initial=(mean, deviation))


def statistic(*shape: int, value: float) -> Statistic:
    declared: Any = jax.ShapeDtypeStruct(shape, np.float32)
    return Statistic(declared, initial=(value, 0.0))


def _dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


class Structure(Generic[_Module]):
    """A model's module graph and precision, without parameters. `bind` makes it a callable model.

    With `keeps_policies`, the layers compute as those of `model` do, whatever `precision` is.
    """

    def __init__(
        self,
        model: _Module,
        precision: Precision | None = None,
        rematerialize: bool = False,
        keeps_policies: bool = False,
    ) -> None:
        self.precision = precision or Precision()
        self.model = nnx.clone(model)
        if not keeps_policies:
            _set_policies(self.model, self.precision)
        stacks = {path: node for path, node in modules_of(self.model, Stackable).items() if node.stacked}
        for stack in stacks.values():
            stack.rematerialize = rematerialize
        self._stack_prefixes = tuple(f"{path}." for path in stacks)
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
        return name.startswith(self._stack_prefixes)

    def stack_of(self, name: str) -> str | None:
        """Returns the name prefix, such as `encoder.blocks.`, of the layer stack that holds parameter `name`.

        A stack is a run of identical layers stored along a leading axis. The result is None outside any
        stack.
        """
        return next(filter(name.startswith, self._stack_prefixes), None)

    def initialize(self, seed: int, names: Iterable[str] | None = None) -> Parameters:
        """Returns initial values for the parameters in `names`, or for all of them.

        A random value depends only on `seed` and the parameter's name. A parameter that already holds an
        array, as in Flax's own layers, keeps that array.
        """
        return {name: self._initial(name, seed) for name in (self._variables if names is None else names)}

    def trainable(self, frozen: Iterable[str] = ()) -> set[str]:
        """Returns the names of the trainable parameters, except those that match a `frozen` pattern."""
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
        mean, deviation = variable.initial
        return mean + deviation * generator.standard_normal(declared.shape, np.float32)


def parameters_of(model: nnx.Module) -> Parameters:
    """Returns the arrays that a model holds, by dotted name."""
    return {_dotted(path): variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(model))}


def pretrained_parameters(model: nnx.Module) -> Parameters:
    """Returns the arrays of a model's `Pretrained` modules, by their names in the whole model."""
    prefixes = tuple(f"{path}." if path else "" for path in modules_of(model, Pretrained))
    own = {name: value for name, value in parameters_of(model).items() if name.startswith(prefixes)}
    return {name: value for name, value in own.items() if not isinstance(value, jax.ShapeDtypeStruct)}


def gathered(parameter: Array) -> Array:
    """All-gathers a parameter that FSDP has sharded, so that every device has a full copy.

    Left to itself, XLA might keep the parameter sharded and move the activations between devices instead.
    """
    if FSDP_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return parameter
    whole: Array = jax.lax.with_sharding_constraint(parameter, jax.sharding.PartitionSpec())
    return whole


def modules_of(model: nnx.Module, kind: type[_Module]) -> dict[str, _Module]:
    return {_dotted(path): node for path, node in nnx.iter_graph(model) if isinstance(node, kind)}


def part_of(name: str) -> str:
    """Returns the top-level part of a model, such as `encoder`, that a dotted name belongs to."""
    return name.partition(".")[0]


def matching(paths: Collection[str], patterns: Iterable[str], purpose: str) -> set[str]:
    """Returns the dotted paths that match any glob pattern, or that lie under a module that does.

    A pattern with no match raises an InputError, whose message calls the pattern by `purpose`.
    """
    selected: set[str] = set()
    for pattern in patterns:
        if not (found := {path for path in paths if path_matches(path, pattern)}):
            parts = ", ".join(sorted({part_of(path) for path in paths}))
            raise InputError(f"{purpose} {pattern!r} matches nothing in the model, whose parts are {parts}")
        selected |= found
    return selected


def check_parameters(source: str, parameters: Parameters, shapes: dict[str, tuple[int, ...]]) -> None:
    if missing := sorted(shapes.keys() - parameters.keys()):
        raise InputError(f"{source}: the weights lack {_some(missing)}")
    if unused := sorted(parameters.keys() - shapes.keys()):
        raise InputError(f"{source}: the model has no place for {_some(unused)}")
    for name, shape in shapes.items():
        if parameters[name].shape != shape:
            raise InputError(
                f"{source}: {name} is {parameters[name].shape}, but the settings and vocabulary need {shape}"
            )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (
        f" and {more} more" if (more := len(names[_MOST_NAMED:])) else ""
    )


def _set_policies(model: nnx.Module, precision: Precision) -> None:
    layers = modules_of(model, PolicyModule)
    matching(layers, [pattern for pattern, _ in precision.overrides], "precision override")
    for path, layer in layers.items():
        layer.policy = precision.policy_at(path)
