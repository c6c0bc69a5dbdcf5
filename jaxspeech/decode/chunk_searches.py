"""Greedy CTC and transducer searches that read a stream's encoder frames one chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.greedy import best_tokens, collapsed
from jaxspeech.decode.transducer.greedy import Place, first_place, greedy_search
from jaxspeech.decode.transducer.networks import Networks


class ChunkSearch(Protocol):
    """A search over one stream, which gives the tokens that it would give on all the frames at once."""

    def start(self) -> Any: ...

    def step(self, state: Any, encoded: Padded, first: Int32[Array, ""]) -> tuple[Any, Emissions]:
        """Decodes a chunk of encoder frames, which begins at frame `first` of the stream."""

    def finish(self, state: Any) -> Emissions: ...


@dataclass(frozen=True)
class CtcChunkSearch:
    """Its state is the token, if any, whose run reaches the end of the last chunk and so may go on."""

    head: Callable[[Array], Array]
    blank: int

    def start(self) -> Emissions:
        return _no_tokens()

    def step(self, pending: Emissions, encoded: Padded, first: Array) -> tuple[Emissions, Emissions]:
        ids, probabilities, finite = best_tokens(encoded.with_values(self.head(encoded.values)))
        # The pending run is put before the chunk as a single frame.
        path = jnp.hstack([pending.tokens.filled(self.blank), encoded.with_values(ids).filled(self.blank)])
        runs = collapsed(path, jnp.hstack([pending.confidences, probabilities]), finite, self.blank)
        starts = jnp.where(runs.starts == 0, pending.starts, first + runs.starts - 1)
        ends = first + runs.ends - 1
        is_open = (path[:, -1] != self.blank).astype(jnp.int32)
        closed = runs.tokens.lengths - is_open
        fields = runs.tokens.values, starts, ends, runs.confidences
        token, start, end, confidence = (field[:, closed[0]][:, None] for field in fields)
        pending = Emissions(Padded(token, is_open), start, end, confidence, finite)
        return pending, Emissions(Padded(runs.tokens.values, closed), starts, ends, runs.confidences, finite)

    def finish(self, pending: Emissions) -> Emissions:
        return pending


@dataclass(frozen=True)
class TransducerChunkSearch:
    """Its state is the prediction network's, and the stream's next frame, to which a TDT may have jumped."""

    for_joint: Callable[[Array], Array]
    networks: Networks

    def start(self) -> Place:
        return first_place(self.networks, 1)

    def step(self, place: Place, encoded: Padded, first: Array) -> tuple[Place, Emissions]:
        frames = encoded.with_values(self.for_joint(encoded.values))
        place, found = greedy_search(self.networks, frames, place._replace(frame=place.frame - first))
        found = replace(found, starts=found.starts + first, ends=found.ends + first)
        return place._replace(frame=place.frame + first), found

    def finish(self, place: Place) -> Emissions:
        return _no_tokens()


def _no_tokens() -> Emissions:
    slot = jnp.zeros((1, 1), jnp.int32)
    return Emissions(Padded(slot, slot[0]), slot, slot, slot.astype(jnp.float32), jnp.ones(1, bool))
