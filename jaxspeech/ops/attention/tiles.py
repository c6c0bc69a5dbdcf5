"""Runs a Pallas kernel over the tiles of attention's square of queries and keys, on a GPU or a TPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import triton
from jaxtyping import Array

from jaxspeech.ops.forms import target

Axis = Literal["query", "key"]

# The side of a tile. The tests trace for a CPU, where kernels are interpreted.
_SIDES = {"gpu": 64, "tpu": 256, "cpu": 16}


def tile_side() -> int:
    return _SIDES[target()]


class Operands(NamedTuple):
    """A kernel's inputs, each shaped (batch or 1, head or 1, rows, columns), or one tile of each."""

    query: Any
    key: Any
    values: Any
    bias: Any
    mask: Any
    allowed: Any = None
    query_counter: Any = None
    key_counter: Any = None
    cotangent: Any = None
    shared: Any = None
    peak: Any = None
    log_total: Any = None


_BY_QUERY, _BY_KEY, _ACROSS, _SQUARE = ("query", None), ("key", None), (None, "key"), ("query", "key")
# What each operand's rows and columns stand for.
_AXES = Operands(_BY_QUERY, _BY_KEY, _BY_KEY, _SQUARE, _ACROSS, _SQUARE, _BY_QUERY, _ACROSS, *[_BY_QUERY] * 4)


class _Result(NamedTuple):
    """The layout of a kernel's result, which has `rows` for each head, `width` wide before padding."""

    rows: int
    width: int
    padded_width: int
    is_square: bool = False

    @property
    def is_by_frame(self) -> bool:
        """Whether it is stored as the next product reads it, to save a copy. A TPU's tiles cannot be."""
        return target() != "tpu" and self.width > 1 and not self.is_square

    def shape(self, batch: int, heads: int) -> tuple[int, ...]:
        if self.is_by_frame:
            return batch, self.rows, heads, self.padded_width
        return batch, heads, self.rows + -self.rows % tile_side(), self.padded_width

    def block(self) -> pallas.BlockSpec:
        side, width = tile_side(), self.padded_width
        if self.is_by_frame:
            return pallas.BlockSpec((None, side, None, width), lambda tile, head, row: (row, tile, head, 0))
        return pallas.BlockSpec((None, None, side, width), lambda tile, head, row: (row, head, tile, 0))

    def store(self, block: Any, tile: Array) -> None:
        if self.is_by_frame:  # The last tile reaches into the next utterance.
            places = pallas.program_id(0) * len(tile) + jax.lax.broadcasted_iota(jnp.int32, tile.shape, 0)
            triton.store(block, tile, mask=places < self.rows)
        else:
            block[...] = tile

    def unpadded(self, stored: Array) -> Array:
        return (stored.swapaxes(1, 2) if self.is_by_frame else stored)[:, :, : self.rows, : self.width]


class Sweep(NamedTuple):
    """A kernel that keeps a tile's worth of the `outer` axis, and folds in the tiles along the other one.

    Each of the float32 accumulators has a width and a first value. `finish` turns them into as many results.
    With `stores_square`, `fold` also returns a tile of one more result, shaped like the operands' `bias`.
    """

    name: str
    outer: Axis
    accumulators: Sequence[tuple[int, float]]
    fold: Callable[[Operands, Any], Any]
    finish: Callable[..., Sequence[Array]] = lambda *accumulators: accumulators
    stores_square: bool = False

    def __call__(self, operands: Operands, dtypes: Sequence[Any], flops: int) -> list[Array]:
        side, (batch, heads) = tile_side(), operands.query.shape[:2]
        count, padded = getattr(operands, self.outer).shape[2], _each(_padded, operands)
        results = [_Result(count, width, _widened(width)) for width, _ in self.accumulators]
        if self.stores_square:
            results.append(_Result(count, operands.bias.shape[3], padded.bias.shape[3], is_square=True))
        shapes = [result.shape(batch, heads) for result in results]
        call = partial(
            pallas.pallas_call,
            partial(self._kernel, results),
            list(map(jax.ShapeDtypeStruct, shapes, dtypes)),
            grid=(-(-count // side), heads, batch),
            in_specs=[_each(self._block, padded)],
            out_specs=[result.block() for result in results],
            compiler_params=triton.CompilerParams(num_warps=4, num_stages=2) if target() == "gpu" else None,
            cost_estimate=pallas.CostEstimate(flops=flops, transcendentals=0, bytes_accessed=0),
            name=self.name,
        )
        # A machine with an accelerator may still run a model on its CPU.
        found = jax.lax.platform_dependent(padded, cpu=call(interpret=True), default=call())
        return list(map(_Result.unpadded, results, found))

    def _block(self, array: Any, axes: Sequence[Axis | None]) -> pallas.BlockSpec:
        tiled, (batch, heads, *sizes) = [axis == self.outer for axis in axes], array.shape

        def place(tile: Array, head: Array, row: Array) -> tuple[Any, ...]:
            return row if batch > 1 else 0, head if heads > 1 else 0, *(tile if cut else 0 for cut in tiled)

        shape = [tile_side() if cut else size for cut, size in zip(tiled, sizes, strict=True)]
        return pallas.BlockSpec((None, None, *shape), place)

    def _kernel(self, results: Sequence[_Result], blocks: Operands, *outputs: Any) -> None:
        side, inner = tile_side(), "key" if self.outer == "query" else "query"
        held = _each(lambda block, axes: block if inner in axes else block[...], blocks)

        def step(index: Array, accumulators: Any) -> Any:
            span = pallas.ds(pallas.multiple_of(index * side, side), side)

            def tile(block: Any, axes: Sequence[Axis | None]) -> Any:
                rows, columns = (span if axis == inner else slice(None) for axis in axes)
                return block[rows, columns] if inner in axes else block

            folded = self.fold(_each(tile, held), accumulators)
            if self.stores_square:
                outputs[-1][:, span] = folded[-1].astype(outputs[-1].dtype)
            return folded[: len(accumulators)]

        first = tuple(
            jnp.full((side, _widened(width)), value, jnp.float32) for width, value in self.accumulators
        )
        last = jax.lax.fori_loop(0, getattr(blocks, inner).shape[0] // side, step, first)
        for result, output, value in zip(results, outputs, self.finish(*last), strict=False):
            result.store(output, value.astype(output.dtype))


def _each(function: Callable[[Any, Any], Any], operands: Operands) -> Operands:
    pairs = zip(operands, _AXES, strict=True)
    return Operands(*(None if operand is None else function(operand, axes) for operand, axes in pairs))


def _widened(width: int) -> int:
    """Triton's products need sides that are powers of two, and at least 16. Statistics stay one wide."""
    return width if width == 1 else max(int(pallas.next_power_of_2(width)), 16)


def _padded(array: Array, axes: Sequence[Axis | None]) -> Array:
    side = tile_side()
    sizes = zip(array.shape[2:], axes, strict=True)
    ends = [-size % side if axis else _widened(size) - size for size, axis in sizes]
    return jnp.pad(array, [(0, end) for end in (0, 0, *ends)])
