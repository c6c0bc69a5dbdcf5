"""The command-line options for running on several hosts."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext

from jaxspeech.cli.options import positive
from jaxspeech.core.errors import InputError


def add_cluster_options(parser: ArgumentParser) -> None:
    usage = "Run the same command on each host, with --distributed or with all of the other three options."
    add = parser.add_argument_group("several hosts (default: one)", usage).add_argument
    add("--distributed", action="store_true", help="detect the hosts of a TPU, Slurm or Open MPI cluster")
    add("--coordinator", metavar="HOST:PORT", help="the host that runs process 0, and a free port on it")
    add("--processes", metavar="N", type=positive, help="the total number of processes, over all hosts")
    add("--process-id", metavar="I", type=int, help="this process's own number, from 0 to N-1")


def is_in_cluster(options: Namespace) -> bool:
    return bool(getattr(options, "distributed", False) or getattr(options, "coordinator", None))


def check_cluster(options: Namespace) -> None:
    given = [getattr(options, name, None) is not None for name in ("coordinator", "processes", "process_id")]
    if not any(given):
        return
    if not all(given):
        raise InputError("--coordinator, --processes and --process-id go together; give all three")
    host, _, port = options.coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator {options.coordinator!r} is not of the form HOST:PORT")
    if not 0 <= options.process_id < options.processes:
        raise InputError(f"--process-id {options.process_id} is not from 0 to {options.processes - 1}")


def cluster_of(options: Namespace) -> AbstractContextManager[None]:
    """Returns a context in which this process is part of the cluster that the options name, if any."""
    from jaxspeech.training import hosts

    cluster = options.coordinator, options.processes, options.process_id
    return hosts.joined(*cluster) if is_in_cluster(options) else nullcontext()
