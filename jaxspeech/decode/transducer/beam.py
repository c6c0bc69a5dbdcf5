"""Beam search for RNN-T and TDT, synchronous in time.

Each step expands the hypotheses that stand at their row's earliest frame, by a blank or by one label, while
the others wait. No hypothesis can therefore get ahead by putting off the frames that it has yet to explain,
and all paths that reach a frame with the same labels meet there, where their probabilities are summed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float32, Int32, UInt32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.prefix_beam import DEFAULT_TOKEN_BEAM
from jaxspeech.decode.transducer.hashing import with_id
from jaxspeech.decode.transducer.networks import Networks, Prediction
from jaxspeech.decode.transducer.scorer import Reading, Scorer
from jaxspeech.ops import LOG_ZERO

_LABELS_TRIED = 16
# In one step, a text can reach a frame by waiting there, by a blank, or by its last label.
_WAYS_TO_MEET = 3


class _Text(NamedTuple):
    """What depends only on a hypothesis's labels: their hash and number, and each scorer's state."""

    hash: UInt32[Array, "*beam 2"]
    length: Int32[Array, "*beam"]
    readings: tuple[Reading, ...]


class _Beam(NamedTuple):
    """`score` is the model's log probability, and `last` is the place of the latest label in the trail."""

    text: _Text
    score: Float32[Array, "*batch beam"]
    frame: Int32[Array, "*batch beam"]
    last: Int32[Array, "*batch beam"]


class _Choices(NamedTuple):
    """The blank and then the likeliest labels for each hypothesis, with the model's log probabilities."""

    tokens: Int32[Array, "*batch beam choice"]
    by_token: Float32[Array, "*batch beam choice"]
    by_duration: Float32[Array, "*batch beam duration"]


class _Labels(NamedTuple):
    """Labels that hypotheses wrote. `previous` is the place, in the same arrays, of the label before."""

    token: Int32[Array, "*batch place"]
    start: Int32[Array, "*batch place"]
    end: Int32[Array, "*batch place"]
    confidence: Float32[Array, "*batch place"]
    previous: Int32[Array, "*batch place"]


class _Search(NamedTuple):
    """`now` is each row's earliest frame, and `trail` gains a place for each hypothesis at each step."""

    step: Int32[Array, ""]
    now: Int32[Array, " batch"]
    steps_on_frame: Int32[Array, " batch"]
    beam: _Beam
    prediction: Prediction
    trail: _Labels
    finite: Bool[Array, " batch"]


def default_width(count: int) -> int:
    """Returns a beam width for finding `count` texts, each of which may stand at several frames."""
    return max(DEFAULT_TOKEN_BEAM, 4 * count)


def beam_search(
    networks: Networks, frames: Padded, width: int, scorers: Sequence[Scorer] = (), count: int = 1
) -> tuple[list[Emissions], Float32[Array, "batch count"]]:
    """Decodes the encoder's `frames`, already projected for the joint, and returns the `count` best texts.

    They come best first, with their scores: the log probability summed over alignments, plus what `scorers`
    add. If the beam ends with fewer texts, the other scores are near `LOG_ZERO`.
    """
    rows, time = frames.mask.shape
    values, ends, most_steps = frames.filled(), jnp.asarray(frames.lengths), time * networks.labels_per_frame

    def step(search: _Search) -> _Search:
        beam, now = search.beam, search.now
        moving = (beam.frame == now[:, None]) & (now < ends)[:, None] & (beam.score > LOG_ZERO / 2)
        outputs = search.prediction.output.reshape(rows, width, -1)
        logits = networks.joint_logits(values[jnp.arange(rows), now][:, None], outputs)
        finite = search.finite & (jnp.isfinite(logits).all(axis=-1) | ~moving).all(axis=1)
        must_leave = search.steps_on_frame + 1 >= networks.labels_per_frame
        advance = jax.vmap(partial(_advance, networks, scorers, search.step * width))
        beam, parents, labels = advance(beam, _choices(networks, logits), moving, must_leave, ends)

        parents, tokens = (parents + width * jnp.arange(rows)[:, None]).ravel(), labels.token.ravel()
        before: Prediction = _at(search.prediction, parents)
        prediction = before.updated(tokens != networks.blank, networks.next_prediction(before, tokens))
        record = partial(jax.lax.dynamic_update_slice_in_dim, start_index=search.step * width, axis=1)
        trail = jax.tree.map(record, search.trail, labels)
        earliest = jnp.where(beam.score > LOG_ZERO / 2, beam.frame, ends[:, None]).min(axis=1)
        steps_on_frame = jnp.where(earliest == now, search.steps_on_frame + 1, 0)
        return _Search(search.step + 1, earliest, steps_on_frame, beam, prediction, trail, finite)

    zeros, places = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, most_steps * width), jnp.int32)
    trail = _Labels(places, places, places, places.astype(jnp.float32), places)
    beam, prediction = _first_beam(scorers, rows, width), networks.first_prediction(rows * width)
    first = _Search(
        jnp.int32(0), zeros, zeros, beam, prediction, trail, jnp.isfinite(values).all(axis=(1, 2))
    )
    last = jax.lax.while_loop(lambda search: (search.now < ends).any(), step, first)

    readings = zip(scorers, last.beam.text.readings, strict=True)
    added = sum(jax.vmap(jax.vmap(scorer.final))(reading) for scorer, reading in readings)
    scores, best = jax.lax.top_k(last.beam.score + added, count)
    return _traced(last, best, most_steps), scores


def _first_beam(scorers: Sequence[Scorer], rows: int, width: int) -> _Beam:
    zero = jnp.int32(0)
    text = _Text(jnp.zeros(2, jnp.uint32), zero, tuple(scorer.start() for scorer in scorers))
    empty = _Beam(text, jnp.float32(LOG_ZERO), zero, zero)
    beam: _Beam = jax.tree.map(lambda each: jnp.broadcast_to(each, (rows, width, *each.shape)), empty)
    return beam._replace(score=beam.score.at[:, 0].set(0))


def _choices(networks: Networks, logits: Float32[Array, "batch beam output"]) -> _Choices:
    by_token, by_duration = jnp.split(logits, [networks.vocabulary_size], axis=-1)
    of_labels = by_token.at[..., networks.blank].set(-jnp.inf).reshape(-1, networks.vocabulary_size)
    _, labels = jax.lax.top_k(of_labels, min(_LABELS_TRIED, networks.vocabulary_size - 1))
    tokens = jnp.insert(labels, 0, networks.blank, axis=1).reshape(*logits.shape[:2], -1)
    return _Choices(
        tokens,
        jnp.take_along_axis(jax.nn.log_softmax(by_token), tokens, axis=-1),
        jax.nn.log_softmax(by_duration) if networks.durations else jnp.zeros((*logits.shape[:2], 1)),
    )


def _advance(
    networks: Networks,
    scorers: Sequence[Scorer],
    first_place: Array,
    beam: _Beam,
    choices: _Choices,
    moving: Bool[Array, " beam"],
    must_leave: Bool[Array, ""],
    end: Int32[Array, ""],
) -> tuple[_Beam, Int32[Array, " beam"], _Labels]:
    """Takes one step in one row. Returns the new beam, with each hypothesis's parent and new label or blank.

    The labels will be stored in the trail from `first_place` on. If `must_leave`, the frame has had its most
    labels, so that even a label of duration 0 moves on.
    """
    width, durations = len(moving), jnp.array(networks.durations or (0,))
    is_label = jnp.arange(choices.tokens.shape[1])[:, None] > 0
    jumps = jnp.where(is_label, jnp.maximum(durations, must_leave), durations if networks.durations else 1)
    arcs = choices.by_token[:, :, None] + choices.by_duration[:, None]
    arcs = jnp.where(is_label | (jumps > 0), arcs, LOG_ZERO)
    # A hypothesis that waits has one arc, a blank that is free and goes nowhere.
    arcs = jnp.where(moving[:, None, None], arcs, jnp.full(jumps.shape, LOG_ZERO).at[0, 0].set(0))
    scores = jnp.maximum(beam.score[:, None, None] + arcs, LOG_ZERO)
    extend = jax.vmap(jax.vmap(partial(_extended, scorers, networks.blank), (None, 0)))
    texts, added = extend(beam.text, choices.tokens)

    _, best = jax.lax.top_k((scores + added[..., None]).ravel(), min(_WAYS_TO_MEET * width, scores.size))
    parent, choice, duration = jnp.unravel_index(best, scores.shape)
    frames = jnp.minimum(beam.frame[parent] + moving[parent] * jumps[choice, duration], end)
    summed = _merged(scores[parent, choice, duration], texts.hash[parent, choice], frames)
    _, kept = jax.lax.top_k(summed + added[parent, choice], width)
    parent, choice, duration = parent[kept], choice[kept], duration[kept]

    start, previous, chosen = beam.frame[parent], beam.last[parent], (parent, choice)
    stop, confidence = start + jnp.maximum(durations[duration], 1), jnp.exp(choices.by_token[chosen])
    last = jnp.where(choice > 0, first_place + jnp.arange(width), previous)
    labels = _Labels(choices.tokens[chosen], start, stop, confidence, previous)
    return _Beam(_at(texts, chosen), summed[kept], frames[kept], last), parent, labels


def _extended(scorers: Sequence[Scorer], blank: int, text: _Text, token: Array) -> tuple[_Text, Array]:
    """Returns `text` after `token`, and what the scorers add to its score, their look-ahead included."""
    readings = tuple(scorer.after(each, token) for scorer, each in zip(scorers, text.readings, strict=True))
    longer = _Text(with_id(text.hash, token), text.length + 1, readings)
    text = jax.tree.map(partial(jnp.where, token == blank), text, longer)
    added = (
        each.settled + scorer.look_ahead(each) for scorer, each in zip(scorers, text.readings, strict=True)
    )
    return text, sum(added, jnp.float32(0))


def _merged(scores: Array, hashes: Array, frames: Array) -> Array:
    """Sums the probabilities of paths with the same text and frame into the first, and drops the rest."""
    same = (hashes[:, None] == hashes).all(axis=-1) & (frames[:, None] == frames)
    summed = jax.nn.logsumexp(jnp.where(same, scores, LOG_ZERO), axis=1)
    return jnp.where(jnp.tril(same, -1).any(axis=1), LOG_ZERO, summed)


def _traced(search: _Search, chosen: Int32[Array, "batch count"], slots: int) -> list[Emissions]:
    """Follows the trail back from the `chosen` hypotheses, and returns their labels in order."""
    rows = jnp.arange(len(chosen))[:, None]
    lengths, longest = search.beam.text.length[rows, chosen], search.beam.text.length.max()

    def back(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (place, places), position = state, longest - 1 - done
        earlier = jnp.where(position < lengths, search.trail.previous[rows, place], place)
        return earlier, places.at[..., position].set(place)

    first = search.beam.last[rows, chosen], jnp.zeros((*chosen.shape, slots), jnp.int32)
    places = jax.lax.fori_loop(0, longest, back, first)[1]
    texts = (_at(search.trail, (rows, each)) for each in places.swapaxes(0, 1))
    return [
        Emissions(Padded(labels.token, length), labels.start, labels.end, labels.confidence, search.finite)
        for labels, length in zip(texts, lengths.T, strict=True)
    ]


def _at(arrays: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)
