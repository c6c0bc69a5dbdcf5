"""The command line. Results go to standard output; progress and warnings go to standard error.

Each command imports the library only when it runs, so that `--help` is quick.
"""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from jaxspeech.cli.cluster import check_cluster, is_in_cluster
from jaxspeech.cli.huge_pages import restart_with_huge_pages
from jaxspeech.cli.options import suggest_better_models
from jaxspeech.cli.orbax_noise import mute_orbax
from jaxspeech.core.errors import InputError, as_input_error
from jaxspeech.io.messages import Printer

_NAMES = (
    "train",
    "transcribe",
    "align",
    "evaluate",
    "label",
    "serve",
    "prepare",
    "inspect",
    "lm",
    "audit",
    "average",
    "merge",
    "export",
    "landscape",
    "report",
    "models",
    "doctor",
)
# Each command is a module with `add_arguments(parser)` and `run(options)`. Its docstring is its help.
_COMMANDS = {name: import_module(f"jaxspeech.cli.{name}") for name in _NAMES}
_REPEATABLE = ("train", "transcribe", "align", "evaluate", "label", "serve", "doctor")
_COMPILING = (*_REPEATABLE, "audit", "export", "landscape")
_log = logging.getLogger("jaxspeech")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="jaxspeech", description="Speech recognition in JAX and Flax.")
    parser.add_argument("--version", action="version", version=f"jaxspeech {version('jaxspeech')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parser.epilog = "Run `jaxspeech COMMAND --help` for the options of a command."
    for name, module in _COMMANDS.items():
        sub = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(sub)
        if name in _REPEATABLE:
            sub.add_argument(
                "--deterministic", action="store_true", help="make a GPU repeat its results bit for bit"
            )
    options, rest = parser.parse_known_args(arguments)
    options.as_typed = ["jaxspeech", *(sys.argv[1:] if arguments is None else arguments)]
    if options.command == "train" and not any(argument.startswith("-") for argument in rest):
        options.overrides = [*options.overrides, *rest]  # argparse omits overrides that follow a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments is None and options.command == "train":
        restart_with_huge_pages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if not sys.stderr.isatty():  # In a log file, the Hub's progress bars would bury the messages.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if options.command in ("train", "average", "landscape", "doctor"):  # the commands that use checkpoints
        mute_orbax()
    _log.handlers, _log.propagate = [Printer()], False
    level = _log.level
    _log.setLevel(logging.INFO)
    suggest_better_models(options)
    try:
        check_cluster(options)
        if getattr(options, "deterministic", False):
            from jaxspeech.io.determinism import make_deterministic

            make_deterministic()
        with _compilation_cache(options):
            return int(_COMMANDS[options.command].run(options))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
    except (InputError, OSError) as error:
        _log.error("%s", explained := as_input_error(error))
        return explained.exit_status
    except KeyboardInterrupt:
        _log.error("interrupted")
        return 130
    finally:
        _log.handlers, _log.propagate = [], True
        _log.setLevel(level)
        if arguments is None:
            gc.freeze()  # This saves half a second of garbage collection when the process exits.
    return 1


def _compilation_cache(options: argparse.Namespace) -> AbstractContextManager[None]:
    """Turns on the compilation cache for the commands that compile, except on several hosts.

    Hosts may wait for one another while compiling, so a host that alone found a cached program could leave
    the others waiting.
    """
    if is_in_cluster(options) or options.command not in _COMPILING:
        return nullcontext()
    from jaxspeech.io.compilations import cached_compilations

    return cached_compilations()
