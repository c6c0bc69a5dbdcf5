"""Precision: which dtype each module's matrix products use. Everything else stays float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import jax
import jax.numpy as jnp
import jmp
from jax.extend import core

from jaxspeech.core.errors import InputError

FLOAT32_SCOPE = "always_float32"
# Names the scope of matrix products that may run in half precision, but must not be quantised to int8.
UNQUANTIZED_SCOPE = "never_int8"
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
FLOAT32 = jmp.get_policy("float32")


@contextmanager
def always_float32() -> Iterator[None]:
    """Runs the matrix products inside the `with` block in full float32, whatever the precision policy.

    It also puts them in a named scope, which exempts them from the check that a model obeys its policy.
    """
    with jax.named_scope(FLOAT32_SCOPE), jax.default_matmul_precision("highest"):
        yield


def path_matches(path: str, pattern: str) -> bool:
    """Tells whether a glob pattern matches a dotted module path or one of its ancestors."""
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")


@dataclass(frozen=True)
class Precision:
    """A model's mixed precision: a default jmp policy, and overrides for modules whose path matches."""

    default: jmp.Policy = FLOAT32
    overrides: tuple[tuple[str, jmp.Policy], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses text such as `bf16`, `auto`, `params=f32,compute=f16` or `f16,blocks.attention:f32`."""
        parts = [part.strip() for part in text.split(",")]
        default = _policy(",".join(part for part in parts if ":" not in part))
        overrides = [part.split(":", 1) for part in parts if ":" in part]
        return cls(default, tuple((pattern.strip(), _policy(name)) for pattern, name in overrides))

    def policy_at(self, path: str) -> jmp.Policy:
        matching = [policy for pattern, policy in self.overrides if path_matches(path, pattern)]
        return matching[-1] if matching else self.default

    @property
    def needs_loss_scale(self) -> bool:
        policies = [self.default, *(policy for _, policy in self.overrides)]
        return any(policy.compute_dtype == jnp.float16 for policy in policies)

    def __str__(self) -> str:
        overrides = [f"{pattern}:{_name(policy)}" for pattern, policy in self.overrides]
        return ",".join([_name(self.default), *overrides])


def gpu_capability() -> float:
    capability = str(getattr(jax.local_devices()[0], "compute_capability", "0"))
    # AMD GPUs give an architecture's name here; those that JAX supports have bfloat16.
    return float(capability) if capability[0].isdigit() else 8


def automatic_precision(platform: str, compute_capability: float) -> str:
    """Returns "bf16" for a TPU or a recent GPU, "f16" for an older GPU that has it, and otherwise "f32".

    A CPU gets "f32" because most CPUs only emulate half precision.
    """
    if platform == "tpu" or (platform == "gpu" and compute_capability >= 8):
        return "bf16"
    return "f16" if platform == "gpu" and compute_capability >= 7 else "f32"


def _name(policy: jmp.Policy) -> str:
    return next(name for name, dtype in _DTYPES.items() if jnp.dtype(policy.compute_dtype).name == dtype)


def _policy(text: str) -> jmp.Policy:
    name = text.strip().lower().replace("fp", "f")
    if name == "auto":
        name = automatic_precision(jax.default_backend(), gpu_capability())
    if "half" in name:
        raise InputError(f"precision {text!r}: `half` differs between devices; write f16 or bf16")
    try:
        given = name if "=" in name else f"compute={name}"
        policy = jmp.get_policy(f"params=float32,output=float32,{given}")
        _name(policy)
    except (ValueError, TypeError, KeyError, StopIteration) as error:
        raise InputError(f"unknown precision {text!r}: use auto, f32, bf16, f16 or a jmp policy") from error
    if policy.param_dtype != jnp.float32 or policy.output_dtype != jnp.float32:
        raise InputError(f"precision {text!r}: parameters and outputs stay float32; set only `compute`")
    if policy.compute_dtype == jnp.float16 and jax.default_backend() == "tpu":
        raise InputError(f"precision {text!r}: TPUs have no float16; use bf16")
    return policy


def product_dtypes(jaxpr: Any, scope: str = "") -> Iterator[tuple[str, set[str]]]:
    """Yields a description and the operand dtypes of each matrix product not marked `always_float32`."""
    for equation in jaxpr.eqns:
        place = f"{scope}/{equation.source_info.name_stack}".strip("/")
        if FLOAT32_SCOPE in place:
            continue
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            shapes = " by ".join(str(operand.aval.shape) for operand in equation.invars)
            dtypes = {operand.aval.dtype.name for operand in equation.invars}
            yield f"{shapes} in {place or 'the model'}", dtypes
        for inner in core.jaxprs_in_params(equation.params):
            yield from product_dtypes(inner, place)
