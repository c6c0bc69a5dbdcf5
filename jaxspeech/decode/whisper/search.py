"""Whisper's greedy, beam and sampling searches, as one loop over slots that each hold a window.

Every slot has its own prefix, position and temperature, so a finished one can take a new window while the
others go on. Greedy search is a beam of one. The cache is never reordered: each hypothesis records which
entries its ancestors wrote, and attends to those. All hypotheses of a slot share its audio's memory.
"""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.decode.whisper.controls import Controls, permitted
from jaxspeech.decode.whisper.networks import Memory, Stepper

_USUAL_BEAM = 5
# A loop is a phrase of one of these lengths that comes four times running, and fills 32 tokens or more.
_PERIODS = np.arange(1, 57)
_LOOP_TOKENS = np.maximum(4 * _PERIODS, 32)


class Outcome(IntEnum):
    ENDED = 0
    LOOPED = 1
    RAN_OUT = 2
    NOT_FINITE = 3


class Request(NamedTuple):
    """What to decode in one window. `prefix` holds `length` tokens, of which `cached` are already fed."""

    prefix: Int32[Array, "*slot position"]
    length: Int32[Array, "*slot"]
    cached: Int32[Array, "*slot"]
    timed: Bool[Array, "*slot"]
    temperature: Float32[Array, "*slot"]
    seed: Int32[Array, "*slot"]


class Result(NamedTuple):
    """A slot's best hypothesis, which lies between its prefix and `stop`. A loop's repeats are cut off.

    `mean` is its log probability for each token, the end included.
    """

    tokens: Int32[Array, "*slot position"]
    probabilities: Float32[Array, "*slot position"]
    stop: Int32[Array, "*slot"]
    mean: Float32[Array, "*slot"]
    outcome: Int32[Array, "*slot"]


class _Hypotheses(NamedTuple):
    """`repeats` counts, for each period, the latest tokens that each equal the token a period earlier."""

    tokens: Int32[Array, "*slot beam position"]
    probabilities: Float32[Array, "*slot beam position"]
    ancestors: Int32[Array, "*slot beam position"]
    repeats: Int32[Array, "*slot beam period"]
    scores: Float32[Array, "*slot beam"]


class Slot(NamedTuple):
    """The search of one window. The token at `position` is fed next, and `ended` hypotheses are complete."""

    request: Request
    position: Int32[Array, "*slot"]
    live: _Hypotheses
    best: Result
    ended: Int32[Array, "*slot"]
    busy: Bool[Array, "*slot"]


class Searches(NamedTuple):
    """A batch of searches, with each decoder layer's memory of their tokens and of their audio."""

    slots: Slot
    cache: list[Memory]
    audio: list[Memory]


def beam_width(method: str | None, beam: int | None) -> int:
    return beam or (_USUAL_BEAM if method == "beam" else 1)


def started(requests: Request, audio: list[Memory], prompts: list[Memory] | None, beam: int) -> Searches:
    """Starts a search for each request. `prompts` is the memory of the tokens that they call cached."""
    entries = requests.prefix.shape[1] * beam
    past = prompts or [memory.resized(0) for memory in audio]
    cache = [Memory(key.repeat(beam, 3), value.repeat(beam, 2)).resized(entries) for key, value in past]
    return Searches(jax.vmap(partial(_first_slot, beam=beam))(requests), cache, audio)


def searched(
    searches: Searches, step: Stepper, controls: Controls, *, stops_loops: bool, until_all: bool
) -> Searches:
    """Runs until every busy slot is done or, without `until_all`, until one of them is."""

    def goes_on(state: tuple[Slot, list[Memory]]) -> Array:
        busy = state[0].busy
        return busy.any() if until_all else busy.any() & (busy == searches.slots.busy).all()

    def advance(state: tuple[Slot, list[Memory]]) -> tuple[Slot, list[Memory]]:
        slots, cache = state
        tokens, seen = jax.vmap(_inputs)(slots)
        logits, cache = step(tokens, slots.position, seen, cache, searches.audio)
        sampling = (slots.busy & (slots.request.temperature > 0)).any()
        drawn = jax.lax.cond(sampling, jax.vmap(_noise), lambda *_: jnp.zeros_like(logits), slots, logits)
        return jax.vmap(partial(_advanced, controls, stops_loops))(slots, logits, drawn), cache

    slots, cache = jax.lax.while_loop(goes_on, advance, (searches.slots, searches.cache))
    return Searches(slots, cache, searches.audio)


def _first_slot(request: Request, beam: int) -> Slot:
    tokens = jnp.tile(request.prefix, (beam, 1))
    # A beam grows from one hypothesis, whereas samples are drawn side by side.
    scores = jnp.where((jnp.arange(beam) == 0) | (request.temperature > 0), jnp.float32(0), -jnp.inf)
    nothing, repeats = jnp.zeros(tokens.shape, jnp.float32), jnp.zeros((beam, len(_PERIODS)), jnp.int32)
    live = _Hypotheses(tokens, nothing, jnp.zeros_like(tokens), repeats, scores)
    best = Result(request.prefix, nothing[0], request.length, jnp.float32(-jnp.inf), jnp.int32(Outcome.ENDED))
    return Slot(request, request.cached, live, best, jnp.int32(0), jnp.bool_(True))


def _inputs(slot: Slot) -> tuple[Int32[Array, " beam"], Bool[Array, "beam entry"]]:
    beam, positions = slot.live.tokens.shape
    writers = slot.live.ancestors.at[:, slot.position].set(jnp.arange(beam))
    seen = (writers[..., None] == jnp.arange(beam)) & (jnp.arange(positions) <= slot.position)[:, None]
    return slot.live.tokens[:, slot.position], seen.reshape(beam, -1)


def _noise(slot: Slot, logits: Array) -> Array:
    """Draws Gumbel noise that depends on the request and the position, and not on which slot they are in."""
    key = jax.random.fold_in(jax.random.key(slot.request.seed), slot.position)
    return slot.request.temperature * jax.random.gumbel(key, logits.shape)


def _next_scores(controls: Controls, slot: Slot, logits: Array, noise: Array) -> Array:
    """Returns each hypothesis's log probabilities, of which a prefix or a sample leaves only one."""
    request, at = slot.request, slot.position + 1
    scores = jax.nn.log_softmax(
        permitted(controls, logits, slot.live.tokens, request.length, at, request.timed)
    )
    forced, ids = at < request.length, jnp.arange(controls.size)
    drawn = jnp.where(forced, request.prefix[at], (scores + noise).argmax(axis=1))
    shut = (forced | (request.temperature > 0)) & (ids != drawn[:, None])
    return jnp.where(shut, -jnp.inf, jnp.where(forced, 0.0, scores))


def _advanced(controls: Controls, stops_loops: bool, slot: Slot, logits: Array, noise: Array) -> Slot:
    beam, at, before = len(logits), slot.position + 1, slot.live
    scores, count = _next_scores(controls, slot, logits, noise), at + 1 - slot.request.length
    live = _extended(controls, before, scores.at[:, controls.end].set(-jnp.inf), at, count)

    # A hypothesis ends only if that beats one of those that go on.
    endings = before.scores + scores[:, controls.end]
    endings = jnp.where(endings > live.scores[-1], endings, -jnp.inf)
    winner, ended = endings.argmax(), slot.ended + jnp.isfinite(endings).sum()
    complete = Result(
        before.tokens[winner], before.probabilities[winner], at, endings[winner] / count, 0 * at
    )
    best = _either(jnp.isfinite(endings[winner]) & (complete.mean > slot.best.mean), complete, slot.best)

    loops = stops_loops & (live.repeats[0] + _PERIODS >= _LOOP_TOKENS)
    stuck, repeated = loops.any() | (at == controls.positions - 1), (loops * live.repeats[0]).max()
    outcome = jnp.where(loops.any(), Outcome.LOOPED, Outcome.RAN_OUT).astype(jnp.int32)
    leader = Result(live.tokens[0], live.probabilities[0], at + 1 - repeated, live.scores[0] / count, outcome)
    is_ahead = leader.mean > best.mean
    best = _either(stuck & is_ahead, leader, best)

    finite = jnp.isfinite(logits).all()
    best = best._replace(outcome=jnp.where(finite, best.outcome, Outcome.NOT_FINITE))
    busy = finite & ~stuck & ((ended < beam) | is_ahead) & jnp.isfinite(live.scores[0])
    advanced: Slot = _either(slot.busy, Slot(slot.request, at, live, best, ended, busy), slot)
    return advanced


def _extended(controls: Controls, before: _Hypotheses, scores: Array, at: Array, count: Array) -> _Hypotheses:
    """Returns the best extensions of the hypotheses by a token at `at`, their `count`th after the prefix."""
    totals, chosen = jax.lax.top_k((before.scores[:, None] + scores).ravel(), len(scores))
    parents, tokens = jnp.divmod(chosen, scores.shape[1])
    kept = _Hypotheses(*(array[parents] for array in before))
    # All times count as one token, because a loop may move on in time.
    earlier = jnp.minimum(kept.tokens[:, at - _PERIODS], controls.first_time)
    repeating = (earlier == jnp.minimum(tokens, controls.first_time)[:, None]) & (count > _PERIODS)
    return _Hypotheses(
        kept.tokens.at[:, at].set(tokens),
        kept.probabilities.at[:, at].set(jnp.exp(scores[parents, tokens])),
        kept.ancestors.at[:, at - 1].set(parents),
        jnp.where(repeating, kept.repeats + 1, 0),
        totals,
    )


def _either(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), first, second)
