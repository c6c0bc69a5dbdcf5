"""Each `NAME_targets.py` here has `TARGETS = {name: (seeds, parse)}`.

`parse(data, folder)` gives the bytes to one parser, in an empty scratch folder. It may raise only InputError.
"""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from jaxspeech.core.errors import InputError


def all_targets():
    targets = {}
    for path in sorted(Path(__file__).parent.glob("*_targets.py")):
        found = import_module(f"tests.fuzz.{path.stem}").TARGETS
        assert not found.keys() & targets.keys(), f"{path.name} repeats another file's name for a target"
        targets |= found
    return targets


def accepts(parse, data, scratch):
    with TemporaryDirectory(dir=scratch) as folder:
        try:
            parse(data, Path(folder))
        except InputError:
            return False
    return True
