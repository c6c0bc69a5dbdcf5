"""Runs checks, and reports what they found as a table that can be pasted into a bug report."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Literal, NamedTuple

import jax

from jaxspeech.core.errors import first_line
from jaxspeech.core.policy import Precision
from jaxspeech.io.loading import usable_cores

_PACKAGES = ("jaxspeech", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint")
_LONGEST_DETAIL = 300


class Failed(Exception):
    """Raised by a check that ran, and found wrong numbers."""


class Skipped(Exception):
    """Raised by a check that does not apply to this hardware."""


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "skipped", "FAILED"]
    detail: str
    seconds: float


class Check(NamedTuple):
    """`run` returns what it measured, or raises. If it `has_collectives`, the hosts run it together."""

    name: str
    run: Callable[[], str]
    has_collectives: bool = False

    def finding(self) -> Finding:
        began = time.perf_counter()
        result: Literal["ok", "skipped", "FAILED"]
        try:
            result, detail = "ok", self.run()
        except Skipped as reason:
            result, detail = "skipped", str(reason)
        except Failed as fault:
            result, detail = "FAILED", first_line(fault)
        except Exception as error:  # Whatever a compiler or a driver raises is a finding too.
            if self.has_collectives and jax.process_count() > 1:
                raise  # The other hosts may be waiting in a collective, which only their exit can end.
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            result, detail = "FAILED", kind + first_line(error)
        return Finding(self.name, result, detail[:_LONGEST_DETAIL], round(time.perf_counter() - began, 1))


def of_all_hosts(by_host: Sequence[Finding]) -> Finding:
    """Returns the first host's finding, unless another host failed."""
    for process, found in enumerate(by_host):
        if found.result == "FAILED":
            return found._replace(detail=f"process {process}: {found.detail}") if process else found
    return by_host[0]


def describe_machine() -> dict[str, str]:
    device = jax.local_devices()[0]
    return {
        "devices": f"{jax.device_count()} x {device.device_kind}, in {jax.process_count()} process(es)",
        "runtime": " ".join(device.client.platform_version.split()),
        "host": f"{platform.platform()}, {usable_cores()} cores, Python {platform.python_version()}",
        "packages": ", ".join(f"{name} {version(name)}" for name in _PACKAGES),
        "precision": str(Precision.parse("auto")),
        "XLA_FLAGS": os.environ.get("XLA_FLAGS", "none"),
    }


def table_head(machine: dict[str, str]) -> str:
    facts = "".join(f"- {name}: {value}\n" for name, value in machine.items())
    return f"{facts}\n| Check | Result | Detail | Seconds |\n|---|---|---|---|"


def table_row(finding: Finding) -> str:
    detail = finding.detail.replace("|", r"\|")
    return f"| {finding.check} | {finding.result} | {detail} | {finding.seconds:.0f} |"
