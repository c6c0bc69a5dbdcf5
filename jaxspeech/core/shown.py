"""What a summary can hold, beside plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Images:
    """Of any dtype and range. `layout` is NHWC, NCHW, NHW, HWC, CHW or HW; None reads it from the shape."""

    values: Any
    layout: str | None = field(default=None, metadata={"static": True})


@dataclass(frozen=True)
class Sound:
    """One mono clip, from -1 to 1."""

    samples: Any
    sample_rate: int


@dataclass(frozen=True)
class Histogram:
    values: Any


@dataclass(frozen=True)
class Table:
    """Its cells are plain text, never markup."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


Shown: TypeAlias = float | Images | Sound | Histogram | Table
