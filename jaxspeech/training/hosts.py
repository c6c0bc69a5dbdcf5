"""Coordinates the processes of a multi-host run: joining, exchanging values and sharing errors."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public name for the coordinator's barrier.
from jax.experimental import multihost_utils

from jaxspeech.core.errors import InputError, Unavailable, as_input_error, first_line
from jaxspeech.training.leaving import leaving_on_failure

_HEARTBEAT_SECONDS = 60
_SHORT_BYTES = 1024
_WEEK_IN_MILLISECONDS = 7 * 24 * 3600 * 1000
_BARRIERS = itertools.count()
_Item = TypeVar("_Item")


@contextmanager
def joined(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[None]:
    """Joins a multi-host cluster for the length of the block. With no coordinator, JAX detects the cluster.

    An error in the block ends every process, without waiting for threads that may never return.
    """
    _initialize(coordinator, processes, process_id)
    with leaving_on_failure():
        if not is_main():
            logging.getLogger("jaxspeech").setLevel(logging.ERROR)
        exchange(None)  # the first CPU collective has a short timeout, so it must precede any slow work
        yield


def is_main() -> bool:
    """Returns whether this is process 0, which alone writes the logs and the run folder's small files."""
    return bool(jax.process_index() == 0)


def own_share(items: Sequence[_Item]) -> list[_Item]:
    """Returns this host's items, when they are dealt to the hosts in turn."""
    return list(items[jax.process_index() :: jax.process_count()])


def wait_for_all() -> None:
    """Waits until every host has come here. Unlike a collective, it waits for hours if all are alive."""
    if client := global_state.client:
        client.wait_at_barrier(f"jaxspeech/{next(_BARRIERS)}", _WEEK_IN_MILLISECONDS)


def exchange(value: Any) -> list[Any]:
    """Gathers one JSON-serialisable value from each process, and returns the values in process order.

    This is a collective: every process must call it, from its main thread.
    """
    if jax.process_count() == 1:
        return [value]
    # Most values are short and need one all-gather. A long one sends its size first, in place of the list.
    message = json.dumps([value]).encode()
    found = _all_gather(message if len(message) <= _SHORT_BYTES else b"%d" % len(message), _SHORT_BYTES)
    if sizes := [each for each in found if isinstance(each, int)]:
        found = _all_gather(message, 1 << max(sizes).bit_length())  # powers of two limit recompiling
    return [each for (each,) in found]


@contextmanager
def together() -> Iterator[None]:
    """Raises on every host if the `with` block raises an `InputError` or `OSError` on any one of them.

    The block must run no collectives, because a host that failed early would leave the others waiting.
    """
    try:
        yield
    except (InputError, OSError) as error:
        local = as_input_error(error)
        exchange([str(local), isinstance(local, Unavailable)])
        raise
    for process, failure in enumerate(exchange(None)):
        if failure:
            message, temporary = failure
            raise (Unavailable if temporary else InputError)(f"process {process}: {message}")


def require_same(values: Mapping[str, Any]) -> None:
    first, *others = exchange(dict(values))
    for process, other in enumerate(others, start=1):
        if differing := [name for name in first | other if first.get(name) != other.get(name)]:
            raise InputError(f"processes 0 and {process} differ in {', '.join(differing)}; all must be alike")


def _all_gather(message: bytes, room: int) -> list[Any]:
    """Gathers and parses each process's JSON `message`, which is sent padded to `room` bytes."""
    rows = multihost_utils.process_allgather(np.frombuffer(message.ljust(room), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def _initialize(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # the service would intercept SIGTERM
    # A coordinator at a loopback address should not accept connections from other machines.
    loopback = (coordinator or "").startswith(("127.", "localhost:", "[::1]:"))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if loopback else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"found no cluster ({first_line(error)}); give --coordinator, --processes and --process-id"
        ) from error
    except RuntimeError as error:
        raise Unavailable(f"cannot join the other processes: {first_line(error)}") from error
