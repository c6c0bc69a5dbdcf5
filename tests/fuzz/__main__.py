"""Fuzzes one parser with atheris: `python -m tests.fuzz NAME --seconds 600`."""

import argparse
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.fuzz import accepts, all_targets

INPUT_SECONDS = 10
MEMORY_MB = 2048


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("name", nargs="?")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--list", action="store_true", help="print the targets' names")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one finding, without atheris")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list:
        print("\n".join(all_targets()))
    elif not options.name or options.seconds < 1:
        parser.error("give --list, or a target's name and at least one second")
    elif options.replay:
        print("read" if accepts(target(options.name)[1], options.replay.read_bytes(), None) else "refused")
    elif options.inside:
        fuzz(options.name, options.seconds, options.inside)
    else:
        sys.exit(supervise(options.name, options.seconds))


def target(name):
    if name not in (targets := all_targets()):
        sys.exit(f"there is no target {name!r}; the targets are {', '.join(targets)}")
    return targets[name]


def supervise(name, seconds):
    """libFuzzer ends the process that it runs in, so a child does the work."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # each input is written to a file
    folder, start = Path(tempfile.mkdtemp(prefix="jaxspeech-fuzz-", dir=in_memory)), time.monotonic()
    command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={seconds}", f"--inside={folder}"]
    with (folder / "log").open("wb") as file:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        _, status, usage = os.wait4(child.pid, 0)
    log = (folder / "log").read_text(errors="replace")
    runs = re.findall(r"^(?:Done |#|stat::number_of_executed_units: )(\d+)", log, re.MULTILINE)
    if clean := status == 0 and bool(runs):
        shutil.rmtree(folder)
    else:
        print(*log.splitlines()[-40:], sep="\n", file=sys.stderr)
    result = "clean" if clean else f"FAILED, see {next(folder.glob('finding-*'), folder / 'log')}"
    print(
        f"{name}: {runs[-1] if runs else 0} runs, {time.monotonic() - start:.0f} s wall, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s CPU, {usage.ru_maxrss // 1024} MB peak, {result}"
    )
    return 0 if clean else 1


def fuzz(name, seconds, folder):
    import atheris

    logging.disable(logging.WARNING)
    (corpus := folder / "corpus").mkdir()
    with atheris.instrument_imports(include=["jaxspeech"]):
        seeds, parse = target(name)
        for number, seed in enumerate(seeds):  # here, so that what they import on first use is instrumented
            (corpus / f"seed-{number}").write_bytes(seed)
            accepts(parse, seed, folder)
    flags = {
        "max_total_time": seconds,
        "timeout": INPUT_SECONDS,
        "rss_limit_mb": MEMORY_MB,
        "max_len": max(4096, 2 * max(map(len, seeds))),
        "artifact_prefix": folder / "finding-",
        "len_control": 0,
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, lambda data: accepts(parse, data, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
