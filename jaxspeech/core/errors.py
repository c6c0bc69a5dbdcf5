"""The errors that reach the user as one line."""


class InputError(Exception):
    """Bad input. The message is one line: where, what, and what to do."""

    exit_status = 1


class OutOfReach(InputError):
    """Says nothing about the state of what is stored, so no row is dropped and no file removed for it."""


class Unavailable(OutOfReach):
    """A failure that the same command may get past later: a lost host, a busy folder, the network."""

    exit_status = 75


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit inside one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def as_input_error(error: InputError | OSError) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"{error.filename}: {first_line(error)}" if error.filename else first_line(error))
