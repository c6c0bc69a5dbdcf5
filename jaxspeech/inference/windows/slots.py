"""Runs many windows' searches side by side, and gives each finished slot to a window that is waiting."""

import itertools
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.decode.whisper.networks import Listened, Memory, Stepper
from jaxspeech.decode.whisper.search import Request, Result, Searches, searched, started
from jaxspeech.inference.recordings.joins import Decoded

_SLOTS = {"cpu": 4}
_ACCELERATOR_SLOTS = 16
# Results come in order, so this bounds how many can pile up behind a slow one.
_MOST_WAITING = 256
# Prompts and texts are padded to one of these numbers of tokens, or else to the most that they can have.
_PADDED_TOKENS = (32, 128)


class Attempt(NamedTuple):
    """One search of one window, with the memory of its audio and of its prompt, if it has one."""

    request: Request
    audio: list[Memory]
    prompt: list[Memory] | None


# A job yields each attempt that it needs, is sent its result, and returns what it has decoded.
Job: TypeAlias = Generator[Attempt, Result, Sequence[Decoded]]


class Programs:
    """A model's compiled programs. None depends on the audio's length, and each has at most three shapes."""

    def __init__(self, structure: Structure[Any], beam: int) -> None:
        bind, self._controls = structure.bind, structure.model.controls
        self._window_samples, self._stepper = structure.model.window_samples, dict[tuple[int, ...], Any]()
        self._listen = jax.jit(lambda parameters, *inputs: bind(parameters).listen(*inputs))
        # In one program with `listen`, XLA would lay the memory out twice.
        self._judge = jax.jit(lambda parameters, *inputs: bind(parameters).first_impression(*inputs))
        self._make_stepper = jax.jit(lambda parameters: bind(parameters).stepper())
        self._start = partial(started, beam=beam)
        search = partial(searched, controls=self._controls, stops_loops=True, until_all=False)
        self.search = jax.jit(search, donate_argnums=0)
        self.place = jax.jit(self._placed, donate_argnums=0)

        @jax.jit
        def remember(stepper: Stepper, tokens: jax.Array, audio: list[Memory]) -> list[Memory]:
            room = self._controls.longest_prompt + 1
            return [memory.resized(room) for memory in stepper.remembered(tokens, audio)]

        @jax.jit
        def time(parameters: Parameters, *inputs: Any) -> tuple[jax.Array, jax.Array]:
            found = bind(parameters).timed(*inputs)
            return found.starts[0], found.ends[0]

        self._remember, self._time = remember, time

    def listen(self, parameters: Parameters, samples: np.ndarray) -> Listened:
        audio, stepper = Padded.from_rows([samples], self._window_samples), self.stepper(parameters)
        memory, frames = self._listen(parameters, stepper, audio)
        return Listened(memory, frames, *self._judge(parameters, stepper, memory))

    def remember(self, parameters: Parameters, audio: list[Memory], prompt: list[int]) -> list[Memory]:
        tokens = _padded(prompt, self._controls.longest_prompt + 1).values
        memory: list[Memory] = self._remember(self.stepper(parameters), tokens, audio)
        return memory

    def time(
        self, parameters: Parameters, listened: Listened, text: list[int], confidences: Any
    ) -> Emissions:
        """Returns one row of emissions, in host memory."""
        tokens = _padded(text, self._controls.longest_text + 1)
        starts, ends = jax.device_get(self._time(parameters, self.stepper(parameters), listened, tokens))
        row: Any = (jax.tree.map(lambda leaf: leaf[0], tokens), starts, ends, confidences, True)
        return Emissions(*row)

    def stepper(self, parameters: Parameters) -> Stepper:
        """Returns the rearranged decoder. It is a copy, so it is kept only as long as all its weights are."""
        if (key := tuple(map(id, parameters.values()))) not in self._stepper:
            kept = self._stepper
            watches = [weakref.ref(array, lambda _: kept.pop(key, None)) for array in parameters.values()]
            kept[key] = self._make_stepper(parameters), watches
        stepper: Stepper = self._stepper[key][0]
        return stepper

    def idle(self, attempt: Attempt, slots: int) -> Searches:
        shapes = jax.eval_shape(self._start, *attempt)
        searches: Searches = jax.tree.map(
            lambda each: jnp.zeros((slots, *each.shape[1:]), each.dtype), shapes
        )
        return searches

    def _placed(self, searches: Searches, slot: jax.Array, attempt: Attempt) -> Any:
        update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=0)
        return jax.tree.map(update, searches, self._start(*attempt))


@dataclass
class _Turn:
    """A place in the order of results. `done` is None while its job is running."""

    job: Any
    done: Sequence[Decoded] | None = None


def run_jobs(programs: Programs, parameters: Parameters, items: Iterable[Job | Decoded]) -> Iterator[Decoded]:
    """Yields `items` in order, with each job replaced by what it returns.

    An item of None means that no job is waiting. More are asked for as long as any job is still running.
    """
    slots, pending = _slots_for(iter(items))
    turns, running, searches = deque[_Turn](), dict[int, _Turn](), None

    def resume(turn: _Turn, slot: int, result: Result | None) -> None:
        nonlocal searches
        try:
            attempt = turn.job.send(result)
        except StopIteration as returned:
            turn.done = returned.value
        else:
            searches = programs.place(searches or programs.idle(attempt, slots), np.int32(slot), attempt)
            running[slot] = turn

    while True:
        while turns and (done := turns[0].done) is not None:
            turns.popleft()
            yield from done
        free = [slot for slot in range(slots) if slot not in running]
        if free and len(turns) < _MOST_WAITING and (item := next(pending, None)) is not None:
            if isinstance(item, Generator):
                turns.append(_Turn(item))
                resume(turns[-1], free[0], None)
            else:
                turns.append(_Turn(None, [item]))
        elif running:
            searches = programs.search(searches, programs.stepper(parameters))
            # These are copies, because the next program overwrites the searches in place.
            busy, best = jax.tree.map(np.array, (searches.slots.busy, searches.slots.best))
            for slot in [slot for slot in running if not busy[slot]]:
                resume(running.pop(slot), slot, Result(*(array[slot] for array in best)))
        else:
            return


def _slots_for(items: Iterator[Job | Decoded]) -> tuple[int, Iterator[Job | Decoded]]:
    """Looks ahead in `items`, so that a lone job pays for no idle slots. Returns the items too."""
    ahead, jobs = [], 0
    for item in items:
        ahead.append(item)
        if (jobs := jobs + isinstance(item, Generator)) > 1 or item is None or len(ahead) == _MOST_WAITING:
            return _SLOTS.get(jax.default_backend(), _ACCELERATOR_SLOTS), itertools.chain(ahead, items)
    return 1, iter(ahead)


def _padded(ids: list[int], most: int) -> Padded:
    width = min(size for size in (*_PADDED_TOKENS, most) if size >= len(ids))
    return Padded.from_rows([np.array(ids, np.int32)], width)
