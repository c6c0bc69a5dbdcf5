"""Reads a YAML config and `key=value` overrides.

Values stay text until the key's type is known, so `1e-4` is a number and `no` can be a path.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.files import as_path, read_text
from jaxspeech.core.settings import SettingError, parse_settings
from jaxspeech.train.config import SIZE_KEYS, Config

_NULLS = ("", "~", "null", "Null", "NULL")
_DEEPEST = 8
# Left empty, perhaps with its keys commented out, a section keeps its defaults.
_SECTIONS = {name for name, value in asdict(Config()).items() if isinstance(value, dict)}
_SIZES = [f"data.{key}" for key in SIZE_KEYS]
# A key on the command line clears these from the file, where they would outrank it in silence.
_RIVALS = {"train.epochs": ["train.steps"]} | dict.fromkeys(_SIZES, _SIZES)


@dataclass(frozen=True)
class Written:
    """Values by dotted key, and where each was written."""

    values: dict[str, Any]
    places: dict[str, str]

    def config(self) -> Config:
        with self.locating():
            return parse_settings(Config, nested(self.values))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Puts the file and line before the message of a wrong setting."""
        try:
            yield
        except SettingError as error:
            place = self.places.get(error.key)
            raise InputError(f"{place}: {error}" if place else str(error)) from error


def packaged_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package; a checkout, beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_config(name: str, overrides: Sequence[str] = ()) -> Written:
    path = as_path(name) if name.startswith("gs://") or Path(name).is_file() else packaged_configs().get(name)
    if path is None:
        raise InputError(f"config {name!r} is not a file, nor one of {', '.join(packaged_configs())}")
    written = read_config_file(path)
    for override in overrides:
        _override(written, override)
    return written


def read_config_file(path: Path) -> Written:
    written = Written({}, {})
    root = _compose(read_text(path), str(path))
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected lines of `key: value`")
    for key, node in _leaves(root, "", str(path)):
        place = f"{path}:{node.start_mark.line + 1}"
        if key in written.values:
            raise InputError(f"{place}: {key} is set twice (first at {written.places[key]})")
        if (value := _value(node, place)) is not None or key not in _SECTIONS:
            written.values[key], written.places[key] = value, place
    written.values.setdefault("output", f"runs/{path.stem}")
    return written


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in sorted(values.items()):
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch := branch.setdefault(section, {}), dict):
                raise SettingError(key, f"{key} is set, but {section} is also given a plain value")
        branch[name] = value
    return tree


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in tree.items():
        values |= (
            flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
        )
    return values


def _override(written: Written, override: str) -> None:
    key, equals, text = override.partition("=")
    if not key or not equals:
        raise InputError(f"{override!r} is not of the form key=value")
    value = None if text in _NULLS else text
    written.values[key] = _value(_compose(text, key), key) if text.startswith("[") else value
    written.places[key] = "command line"
    for rival in _RIVALS.get(key, ()) if value else ():
        if written.places.get(rival) != "command line":
            written.values.pop(rival, None)


def _compose(text: str, source: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}:{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML: {first_line(error)}") from error
    return node


def _leaves(section: yaml.MappingNode, prefix: str, source: str) -> Iterator[tuple[str, yaml.Node]]:
    for name, node in section.value:
        if not isinstance(name, yaml.ScalarNode) or prefix.count(".") > _DEEPEST:
            raise InputError(f"{source}:{name.start_mark.line + 1}: expected `key: value`")
        if isinstance(node, yaml.MappingNode):
            yield from _leaves(node, f"{prefix}{name.value}.", source)
        else:
            yield prefix + name.value, node


def _value(node: yaml.Node | None, place: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in _NULLS else node.value
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise InputError(f"{place}: expected a value or a list of values")
