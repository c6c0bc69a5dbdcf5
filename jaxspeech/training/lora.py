"""Starts a LoRA run: adds the low-rank weights, and decides which weights belong to the frozen base model."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from flax import nnx

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import Frozen, Structure, modules_of
from jaxspeech.io.names import lasting_name
from jaxspeech.io.weights.adapter import BASE_IN_MODEL, Adapter, fingerprint
from jaxspeech.nn.layers import Linear
from jaxspeech.nn.lora import adapted, is_low_rank, merged
from jaxspeech.training.config import Settings

_log = logging.getLogger(__name__)


class InitialWeights(NamedTuple):
    """The `parameters` that a run starts with, and what was loaded from the pretrained model (`init`).

    `read` holds the weights just as they were loaded, so that LoRA can tell the base model's parameters from
    new ones. `adapter` is set if the pretrained model is itself a LoRA adapter.
    """

    parameters: dict[str, Any]
    read: Mapping[str, Any] = {}
    adapter: Adapter | None = None


def merge_unless_lora(
    read: dict[str, Any], adapter: Adapter | None, config: Settings
) -> tuple[dict[str, Any], Adapter | None]:
    """Merges a loaded LoRA `adapter` into the loaded weights `read`, and returns the result and None.

    Returns both unchanged if there is no adapter, or if this run also trains with LoRA.
    """
    if adapter is None or config.lora.rank:
        return read, adapter
    _log.info("%s is an adapter: training starts from its base with it merged in", config.init)
    return merged(read, adapter.lora), None


def base_kernels(structure: Structure[Any]) -> set[str]:
    """Returns the names of the frozen base's linear kernels, to which `lora.base_precision` applies."""
    return {f"{path}.kernel" for path in modules_of(structure.model, Linear)} & structure.names_of(Frozen)


def start_lora(
    model: nnx.Module, weights: InitialWeights, config: Settings
) -> tuple[dict[str, Any], Adapter | None]:
    """Returns the initial parameters with LoRA weights added, and a description of the new adapter.

    If `lora.rank` is 0, the parameters are unchanged and the adapter is None. A weight that did not come from
    the base model, such as a new head, is trained in full.
    """
    parameters, read, earlier = weights
    if not config.lora.rank:
        return parameters, None
    brought = earlier.held if earlier else frozenset()
    from_base = {name for name, value in parameters.items() if value is read.get(name)} - brought
    new = sorted(Structure(model).trainable() - from_base)
    lora = replace(config.lora, full=(*config.lora.full, *new))
    structure = Structure(adapted(model, lora))
    shapes = {name: shape for name, shape in structure.shapes.items() if is_low_rank(name)}
    before = {name: value for name, value in read.items() if is_low_rank(name)}
    fits = all(shapes.get(name) == value.shape for name, value in before.items())
    if earlier and not (fits and math.isclose(earlier.lora.scale, lora.scale, rel_tol=1e-5)):
        raise InputError(
            f"init={config.init} is an adapter of rank {earlier.lora.rank} and alpha "
            f"{earlier.lora.scale * earlier.lora.rank:g} on {', '.join(earlier.lora.targets)}; "
            "to train it further, keep those and its vocabulary, or start from the result of jaxspeech merge"
        )
    parameters |= structure.initialize(config.seed, shapes) | before
    held = structure.trainable() | (parameters.keys() - from_base)
    used = {name: value for name, value in parameters.items() if name not in held}
    base = BASE_IN_MODEL if config.init is None else earlier.base if earlier else lasting_name(config.init)
    return parameters, Adapter(lora, base, fingerprint(used), frozenset(held))
