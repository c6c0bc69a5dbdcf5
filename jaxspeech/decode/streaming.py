"""Runs a streaming model, window by window, on a batch of streams whose audio arrives in any pieces."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxspeech.core.model import Emissions, Streamer
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


class StreamBuffer:
    """One stream's state, the samples that it has yet to decode, and the tokens `decoded` by each step."""

    def __init__(self, streamer: Streamer, state: Any) -> None:
        self._streamer, self._samples, self._steps = streamer, np.zeros(0, np.float32), 0
        self.state, self.received, self.step_seconds = state, 0, 0.0
        self.total_steps: int | None = None
        self.decoded: list[Emissions] = []

    def add(self, samples: np.ndarray, last: bool = False) -> None:
        """Appends samples. `last` ends the stream, which fixes its `total_steps`."""
        self._samples, self.received = np.concatenate([self._samples, samples]), self.received + len(samples)
        if last:
            self.total_steps = self._streamer.steps(self.received)

    @property
    def has_window(self) -> bool:
        if self.total_steps is None:
            return self._window_start + self._streamer.span <= self.received
        return self._steps < self.total_steps

    def take_window(self) -> np.ndarray:
        start, self._steps = self._window_start, self._steps + 1
        self._samples = self._samples[max(start, 0) - (self.received - len(self._samples)) :]
        return self._samples[: self._streamer.span + min(start, 0)]

    @property
    def _window_start(self) -> int:
        return self._steps * self._streamer.stride - self._streamer.lead


class CompiledStreamer:
    """A streamer's functions under `jit`, with the weights as their first argument.

    `step` takes a list of streams' states and a batch of their windows, and is compiled for each of the
    `batch_sizes` that is used. Windows are padded with the value `padding`.
    """

    def __init__(
        self,
        structure: Structure[Any],
        hotwords: Array | None,
        batch_sizes: Sequence[int] = BATCH_SIZES,
        padding: float = 0.0,
    ) -> None:
        def start(parameters: Parameters) -> tuple[Any, tuple[Array, ...]]:
            streamer = structure.bind(parameters).streamer()
            return streamer.start(), getattr(streamer, "constants", tuple)()

        def step(parameters: Parameters, constants: Any, states: list[Any], windows: Padded) -> Any:
            def alone(state: Any, window: Padded) -> tuple[Any, Emissions]:
                audio = Padded(window.values[None], window.lengths[None])
                state, emissions = streamer.step(state, audio, hotwords, *constants)
                return state, _row(emissions, 0)

            streamer = structure.bind(parameters).streamer()
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
            stacked, emissions = jax.vmap(alone)(stacked, windows.with_values(windows.filled(padding)))
            return [_row(stacked, row) for row in range(len(states))], emissions

        def finish(parameters: Parameters, state: Any) -> Any:
            return structure.bind(parameters).streamer().finish(state, hotwords)

        self.streamer: Streamer = structure.model.streamer()
        self.batch_sizes = batch_sizes
        # A first state must be placed on the weights' device as later ones are, or each mix of new and old
        # streams would be compiled again.
        self.start = jax.jit(start, keep_unused=True)
        self.step, self.finish = jax.jit(step), jax.jit(finish)


class StreamBatcher:
    """Opens streams for one set of weights, and decodes their windows in batches."""

    def __init__(self, compiled: CompiledStreamer, parameters: Parameters) -> None:
        self._compiled, self.parameters = compiled, dict(parameters)
        self._first_state, self._constants = compiled.start(self.parameters)

    def open(self) -> StreamBuffer:
        return StreamBuffer(self._compiled.streamer, self._first_state)

    def advance(self, buffers: Sequence[StreamBuffer]) -> None:
        """Decodes every window that the streams have ready, then the pending tokens of those that ended."""
        most, ready = max(self._compiled.batch_sizes), buffers
        while ready := [buffer for buffer in ready if buffer.has_window]:
            for first in range(0, len(ready), most):
                self._step(ready[first : first + most])
        for buffer in buffers:
            if buffer.total_steps is not None:
                buffer.decoded.append(first_row(self._compiled.finish(self.parameters, buffer.state)))
                buffer.state = None

    def _step(self, buffers: Sequence[StreamBuffer]) -> None:
        began, compiled = time.perf_counter(), self._compiled
        spare = min(size for size in compiled.batch_sizes if size >= len(buffers)) - len(buffers)
        states, windows = [buffer.state for buffer in buffers], [buffer.take_window() for buffer in buffers]
        audio = Padded.from_rows(windows + spare * windows[:1], compiled.streamer.span)
        states, emissions = compiled.step(
            self.parameters, self._constants, states + spare * states[:1], audio
        )
        emissions = jax.device_get(emissions)
        seconds = time.perf_counter() - began
        for row, buffer in enumerate(buffers):
            buffer.state, buffer.step_seconds = states[row], seconds
            buffer.decoded.append(_unpadded(_row(emissions, row)))


def first_row(batch: Emissions) -> Emissions:
    """Returns a batch's first row in host memory, without its padding."""
    return _unpadded(_row(jax.device_get(batch), 0))


def _row(batch: Any, row: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[row], batch)


def _unpadded(row: Emissions) -> Emissions:
    trimmed: Emissions = jax.tree.map(lambda leaf: leaf[: row.tokens.lengths] if leaf.ndim else leaf, row)
    return trimmed


def joined_rows(rows: Sequence[Emissions]) -> Emissions:
    """Concatenates the tokens, times and confidences of several unpadded decoding results."""

    def join(*parts: Any) -> Any:
        if parts[0].ndim:
            return np.concatenate(parts)
        return np.all(parts) if parts[0].dtype == bool else np.sum(parts, dtype=np.int32)

    whole: Emissions = jax.tree.map(join, *rows)
    return whole
