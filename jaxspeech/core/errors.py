"""The exceptions that are shown to the user as a one-line message, without a traceback."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class InputError(Exception):
    """An error caused by the user's input. Its one-line message gives the place, the fault and the fix."""

    exit_status = 1


class OutOfReach(InputError):
    """A failure to reach storage.

    The data itself may be sound, so code that skips corrupt rows or files must not skip on this error.
    """


class Unavailable(OutOfReach):
    """A temporary failure, such as a lost host, a busy folder or a network error. A retry may succeed."""

    exit_status = 75


class NeedsSettings(InputError):
    """A fault that other config `settings` would mend, so that the caller can show its own call with them.

    The message reads "`fault`; to `purpose`, <the remedy>; `otherwise`".
    """

    def __init__(self, fault: str, purpose: str, settings: Mapping[str, object], otherwise: str) -> None:
        self._before, self.settings, self._after = f"{fault}; to {purpose}", dict(settings), otherwise
        super().__init__(str(self.with_remedy(f"add {' '.join(self.overrides)}")))

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.settings.items()]

    def with_remedy(self, remedy: str) -> InputError:
        return InputError(f"{self._before}, {remedy}; {self._after}")


def first_line(error: BaseException) -> str:
    """Returns the first line of an exception's message, for quoting inside a one-line error."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def as_input_error(error: InputError | OSError) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"{error.filename}: {first_line(error)}" if error.filename else first_line(error))


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place`, such as a file's name, before the message of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
