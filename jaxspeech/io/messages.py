"""Shows jaxspeech's log messages, in a terminal or in a notebook."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("jaxspeech")


class Printer(logging.Handler):
    """Prints log records to `sys.stderr`, looked up each time because the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        prefix = f"{record.levelname.lower()}: " if is_warning else ""
        # A notebook shows standard error in red.
        print(
            prefix + record.getMessage(), file=sys.stdout if in_notebook() and not is_warning else sys.stderr
        )


class _PrinterBesideRoot(Printer):
    """Leaves warnings to a script's own handlers, if it has any."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and logging.root.handlers and not in_notebook():
            logging.root.handle(record)
        else:
            super().emit(record)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@contextmanager
def messages_shown() -> Iterator[None]:
    """Prints progress messages in the block, unless the program has itself set up their logging."""
    if _log.handlers or _log.level or _log.isEnabledFor(logging.INFO):
        yield
        return
    _log.handlers, _log.propagate = [_PrinterBesideRoot()], False
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.handlers, _log.propagate = [], True
        _log.setLevel(logging.NOTSET)
