"""Computes an encoder's states for recordings, by layer and frame."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.core.capabilities import Encodes, offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.audio_values import AudioInput
from jaxspeech.data.pieces import LONGEST_PIECE_SECONDS, cut_at_pauses
from jaxspeech.decode.whisper.networks import ReadsWindows
from jaxspeech.inference.recordings.batches import Batcher
from jaxspeech.inference.recordings.sources import as_list, open_recording
from jaxspeech.inference.transcript import not_finite

Layers: TypeAlias = Literal["last", "all"] | int | Sequence[int]

_READ_AHEAD_SECONDS = 600


def layer_states(model: Model, audio: Padded, keys: Keys | None, layers: Layers) -> Padded:
    """Returns states shaped (batch, frame, width) for one layer, or (batch, frame, layer, width) for several.

    Layers are numbered as transformers' `hidden_states` are: 0 is the input of the stack of layers, and the
    last includes any final norm.
    """
    if not offers(model, Encodes):
        raise InputError(f"{type(model).__name__} has no `encoder_states`")
    final, by_layer = model.encoder_states(audio := jax.tree.map(jnp.asarray, audio), keys)
    chosen = _numbers(layers, count := len(by_layer))

    def states(number: int) -> jax.Array:
        return final.values if number == count - 1 else by_layer[number]

    values = states(chosen) if isinstance(chosen, int) else jnp.stack(list(map(states, chosen)), axis=2)
    return _without_silence(model, audio, final.with_values(values))


class Embedder:
    """Batches recordings through a model's encoder. It compiles once for each batch shape and `layers`."""

    def __init__(self, structure: Structure[Any]) -> None:
        def states(parameters: Parameters, audio: Padded, layers: Layers) -> Padded:
            return layer_states(structure.bind(parameters), audio, None, layers)

        self._structure, self._states = structure, jax.jit(states, static_argnums=2)
        self._batcher = Batcher(structure.model, None)

    def __call__(
        self, parameters: Parameters, audio: Iterable[AudioInput], sample_rate: int | None, layers: Layers
    ) -> list[np.ndarray]:
        if hasattr(audio, "__dlpack__") and not isinstance(audio, np.ndarray):  # Its channels are no list.
            raise InputError("embed takes a list; write embed([audio])")
        layers, embedded = _hashable(layers), list[np.ndarray]()
        for group in self._read(as_list(audio, "embed"), sample_rate):
            states = iter(
                self._encode(parameters, [piece for _, pieces in group for piece in pieces], layers)
            )
            for name, pieces in group:
                whole = np.concatenate([next(states) for _ in pieces], axis=-2)
                if not np.isfinite(whole).all():
                    raise InputError(f"{name}: {not_finite(self._structure.precision)}")
                embedded.append(whole)
        return embedded

    def _read(
        self, audio: Iterable[AudioInput], sample_rate: int | None
    ) -> Iterator[list[tuple[str, list[np.ndarray]]]]:
        """Yields groups of recordings, each as its name and its pieces, which do not overlap."""
        model, group, held = self._structure.model, [], 0
        rate = model.sample_rate
        seconds = model.window_samples / rate if offers(model, ReadsWindows) else LONGEST_PIECE_SECONDS
        cut = partial(cut_at_pauses, sample_rate=rate, seconds=seconds, fills_windows=True)
        for index, source in enumerate(audio):
            recording = open_recording(source, f"audio[{index}]", sample_rate, rate)
            group.append((recording.name, pieces := [piece.samples for piece in cut(recording.blocks())]))
            if (held := held + sum(map(len, pieces))) > _READ_AHEAD_SECONDS * rate:
                yield group
                group, held = [], 0
        yield group

    def _encode(self, parameters: Parameters, clips: list[np.ndarray], layers: Layers) -> list[np.ndarray]:
        found = {}
        for chosen, batch in self._batches(clips):
            states = jax.device_get(self._states(parameters, batch, layers))
            for index, values, length in zip(chosen, states.values, states.lengths, strict=False):
                found[index] = np.moveaxis(values[:length], 0, -2).copy()
        return [found[index] for index in range(len(clips))]

    def _batches(self, clips: list[np.ndarray]) -> Iterator[tuple[list[int], Padded]]:
        if offers(model := self._structure.model, ReadsWindows):  # Even a short clip costs a whole window.
            return (([at], Padded.from_rows([clip], model.window_samples)) for at, clip in enumerate(clips))
        return ((chosen, batch.audio) for chosen, batch in self._batcher(clips))


def _hashable(layers: Any) -> Layers:
    if isinstance(layers, str) and layers in ("last", "all"):
        return "last" if layers == "last" else "all"
    if isinstance(layers, Integral):
        return int(layers)
    if (
        isinstance(layers, Iterable)
        and (listed := list(layers))
        and all(isinstance(each, Integral) for each in listed)
    ):
        return tuple(map(int, listed))
    raise InputError(f'layers is {layers!r}, but it should be "last", "all", a number or a list of numbers')


def _numbers(layers: Layers, count: int) -> int | list[int]:
    """Returns the numbers that `layers` means, of `count` in all. A negative one counts from the end."""
    if isinstance(layers := _hashable(layers), str):
        return count - 1 if layers == "last" else list(range(count))
    for number in [layers] if isinstance(layers, int) else layers:
        if not -count <= number < count:
            raise InputError(f"this encoder has no layer {number}, only 0 to {count - 1}")
    return layers % count if isinstance(layers, int) else [number % count for number in layers]


def _without_silence(model: Any, audio: Padded, states: Padded) -> Padded:
    """Drops the frames of the silence with which a model such as Whisper fills its window."""
    if not offers(model, ReadsWindows):
        return states
    if (samples := audio.values.shape[1]) > model.window_samples:
        raise InputError(f"this encoder hears at most {model.window_samples:,} samples, not {samples:,}")
    hop = model.window_samples // states.values.shape[1]
    return Padded(states.values[:, : math.ceil(samples / hop)], -(-audio.lengths // hop))
