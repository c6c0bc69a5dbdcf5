"""Check that this hardware keeps jaxspeech's promise, and measure its speed. Nothing is downloaded."""

import itertools
import json
import logging
import tempfile
import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxspeech.cli.cluster import add_cluster_options, cluster_of
from jaxspeech.io.files import make_folder, remove_folder, user_path

if TYPE_CHECKING:
    from jaxspeech.doctor.findings import Check, Finding

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = "the families whose contract is checked; each takes about a minute (default: wav2vec2 transducer)"
    add("--families", metavar="NAME", nargs="*", default=["wav2vec2", "transducer"], help=text)
    add(
        "--scratch",
        metavar="DIR",
        help="a folder or bucket in which to try a checkpoint, which is then deleted",
    )
    add("--json", action="store_true", help="print the results as one JSON object")
    add_cluster_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.doctor.findings import describe_machine, table_head, table_row
    from jaxspeech.doctor.numbers import contract_checks, kernel_checks
    from jaxspeech.doctor.steps import TrainingChecks
    from jaxspeech.training import hosts

    with cluster_of(options), _scratch_folder(options.scratch) as folder:
        local = [*kernel_checks(), *contract_checks(options.families)]
        machine, findings, is_main = describe_machine(), [], hosts.is_main()
        if is_main and not options.json:
            print(table_head(machine), flush=True)
        for finding in _findings(local, list(TrainingChecks(folder))):
            findings.append(finding)
            if is_main and not options.json:  # The rows so far are kept, even if a check crashes the process.
                print(table_row(finding), flush=True)
    if is_main and options.json:
        print(json.dumps({"machine": machine, "checks": [finding._asdict() for finding in findings]}))
    if failed := [finding.check for finding in findings if finding.result == "FAILED"]:
        _log.error("failed: %s", "; ".join(failed))
    return 1 if failed else 0


def _findings(local: "list[Check]", shared: "list[Check]") -> Iterator["Finding"]:
    """Runs the `local` checks side by side, as they mostly compile, and then the `shared` ones in turn."""
    from jaxspeech.doctor.findings import Check, Finding, of_all_hosts
    from jaxspeech.io.loading import usable_cores
    from jaxspeech.training import hosts

    pool = ThreadPoolExecutor(usable_cores())
    try:
        for finding in itertools.chain(pool.map(Check.finding, local), map(Check.finding, shared)):
            hosts.wait_for_all()
            yield of_all_hosts([Finding(*each) for each in hosts.exchange(finding)])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _scratch_folder(parent: str | None) -> Iterator[Path | None]:
    """Yields a new folder that every host can see, or None if there are several hosts and no `parent`."""
    from jaxspeech.training import hosts

    names = hosts.exchange(f"jaxspeech-doctor-{uuid.uuid4().hex}")
    if parent is None and len(names) > 1:
        yield None
        return
    make_folder(folder := user_path(parent or tempfile.gettempdir()) / names[0])
    try:
        yield folder
    finally:
        if hosts.is_main():
            remove_folder(folder)
