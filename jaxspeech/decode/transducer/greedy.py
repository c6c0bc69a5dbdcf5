"""Greedy search by label looping (Bataev et al., 2024).

Each row keeps its own frame. An inner loop moves the rows past blanks until each has a label or has ended.
The outer loop stores those labels, and so runs the prediction network once a label instead of once a frame.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.transducer.networks import Networks, Prediction

# An RNN-T's frames are mostly blanks, so it pays to score several at once. A TDT skips them by itself.
_RNNT_WINDOW = 8


class Place(NamedTuple):
    """Where each row's search stands: its frame, and the prediction after the labels written so far."""

    frame: Int32[Array, " batch"]
    prediction: Prediction


class _Step(NamedTuple):
    """Each row's likeliest token at `frame`, with its probability and the number of frames that it lasts."""

    frame: Int32[Array, " batch"]
    token: Int32[Array, " batch"]
    confidence: Float32[Array, " batch"]
    duration: Int32[Array, " batch"]
    finite: Bool[Array, " batch"]


class _Search(NamedTuple):
    place: Place
    labels_on_frame: Int32[Array, " batch"]
    written: Emissions


def first_place(networks: Networks, rows: int) -> Place:
    return Place(jnp.zeros(rows, jnp.int32), networks.first_prediction(rows))


def greedy_search(networks: Networks, frames: Padded, start: Place | None = None) -> tuple[Place, Emissions]:
    """Decodes the encoder's `frames`, already projected for the joint, from `start` or from the beginning.

    Also returns where each row stopped, which for a TDT may be past its last frame.
    """
    rows, time = frames.mask.shape
    frames = Padded(frames.filled(), jnp.asarray(frames.lengths))

    def write_label(search: _Search) -> _Search:
        step = _next_label(networks, frames, search.place)
        found = step.token != networks.blank
        count = jnp.where(step.frame == search.place.frame, search.labels_on_frame, 0) + 1
        jump = jnp.where(found, jnp.maximum(step.duration, count >= networks.labels_per_frame), 0)
        before = search.place.prediction
        place = Place(step.frame + jump, before.updated(found, networks.next_prediction(before, step.token)))
        return _Search(place, jnp.where(jump > 0, 0, count), _appended(search.written, step, found))

    zeros, slots = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, time * networks.labels_per_frame), jnp.int32)
    finite = jnp.isfinite(frames.values).all(axis=(1, 2))
    nothing = Emissions(Padded(slots, zeros), slots, slots, slots.astype(jnp.float32), finite)
    first = _Search(start or first_place(networks, rows), zeros, nothing)
    last = jax.lax.while_loop(lambda search: (search.place.frame < frames.lengths).any(), write_label, first)
    return last.place, last.written


def _next_label(networks: Networks, frames: Padded, place: Place) -> _Step:
    """Moves each row past blanks to its next label. A row that ends first gets the blank."""

    def seeking(step: _Step) -> Array:
        return (step.token == networks.blank) & (step.frame < frames.lengths)

    def look(step: _Step) -> _Step:
        found = _first_in_window(networks, frames, step.frame, place.prediction.output)
        found = found._replace(finite=found.finite & step.finite)
        kept: _Step = jax.tree.map(lambda new, old: jnp.where(seeking(step), new, old), found, step)
        return kept

    zeros = jnp.zeros_like(place.frame)
    first = _Step(place.frame, zeros + networks.blank, zeros.astype(jnp.float32), zeros, zeros == 0)
    return jax.lax.while_loop(lambda step: seeking(step).any(), look, first)


def _first_in_window(networks: Networks, frames: Padded, first: Array, outputs: Array) -> _Step:
    """Returns each row's first label in a few frames from `first`, or else the blank and its next frame."""
    rows, size = jnp.arange(len(first)), 1 if networks.durations else _RNNT_WINDOW
    window = first[:, None] + jnp.arange(size)
    logits = networks.joint_logits(frames.values[rows[:, None], window], outputs[:, None])
    by_token, by_duration = jnp.split(logits, [networks.vocabulary_size], axis=-1)
    tokens, is_last = by_token.argmax(axis=-1), window >= frames.lengths[:, None] - 1
    offset = ((tokens != networks.blank) | is_last).at[:, -1].set(True).argmax(axis=1)
    token, duration = tokens[rows, offset], jnp.zeros_like(first)
    if networks.durations:
        duration = jnp.array(networks.durations)[by_duration[:, 0].argmax(axis=-1)]
    frame = first + offset + jnp.where(token == networks.blank, jnp.maximum(duration, 1), 0)
    confidence = jax.nn.softmax(by_token[rows, offset]).max(axis=-1)
    return _Step(frame, token, confidence, duration, jnp.isfinite(logits[rows, offset]).all(axis=-1))


def _appended(written: Emissions, step: _Step, found: Array) -> Emissions:
    counts = written.tokens.lengths

    def put(array: Array, values: Array) -> Array:
        # A row without a label writes to its padding.
        return array.at[jnp.arange(len(counts)), counts].set(values, mode="drop")

    return Emissions(
        tokens=Padded(put(written.tokens.values, step.token), counts + found),
        starts=put(written.starts, step.frame),
        ends=put(written.ends, step.frame + jnp.maximum(step.duration, 1)),
        confidences=put(written.confidences, step.confidence),
        finite=written.finite & step.finite,
    )
