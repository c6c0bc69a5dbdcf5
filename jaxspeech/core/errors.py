"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad input. The message is one line: where, what, and what to do."""


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit inside one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
