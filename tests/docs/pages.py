"""The manual's pages, and the examples in them."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "notebooks/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
SHELLS = ("sh", "bash", "shell", "console")


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """Each fenced block's language and text."""
    return _BLOCK.findall(page.read_text())


def prose(text):
    return _BLOCK.sub("", text)


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    variables: tuple[str, ...] = ()
    reads: str | None = None
    writes: str | None = None

    def __str__(self):
        return " ".join(self.words)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for is_joint, words in groupby(shlex.split(line, comments=True), lambda word: word == "&&"):
            if not is_joint:
                yield _command(list(words))


def page_commands(page):
    return [command for language, block in blocks(page) if language in SHELLS for command in commands(block)]


def _command(words):
    variables, reads, writes = [], None, None
    if words[0] == "cat" and words[2:3] == ["|"]:
        reads, words = words[1], words[3:]
    if words[-2:-1] == [">"]:
        writes, words = words[-1], words[:-2]
    while len(words) > 1 and re.fullmatch(r"[A-Z_]+=.*", words[0]):
        variables.append(words.pop(0))
    return Command(tuple(words), tuple(variables), reads, writes)
