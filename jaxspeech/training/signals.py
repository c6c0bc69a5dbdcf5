"""Defers SIGTERM and Ctrl-C until the run has saved a checkpoint."""

import signal
import threading
from typing import Any, NoReturn, Self


class StopSignals:
    """Catches SIGTERM and Ctrl-C so that training can stop cleanly.

    `received` is the number of the first signal caught, or 0. A second Ctrl-C raises `KeyboardInterrupt`.
    """

    def __init__(self) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # other threads cannot set handlers
            for number in (signal.SIGTERM, signal.SIGINT):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        self.received = self.received or number


def take_usual_effect(number: int) -> NoReturn:
    """Raises again a signal that a run has deferred, and exits even if the program's handler does not."""
    signal.raise_signal(number)
    raise SystemExit(128 + number)
