"""Reads a YAML config and `key=value` overrides.

Values stay text until the key's type is known, so `1e-4` is a number and `no` can be a path.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml

from jaxspeech.core.errors import InputError
from jaxspeech.io.settings import SettingError, dump_settings, parse_settings
from jaxspeech.io.text_files import read_text
from jaxspeech.io.yaml_text import compose_yaml

_NULLS = ("", "~", "null", "Null", "NULL")
_DEEPEST = 8
_LONGEST_KEY = 200
_Settings = TypeVar("_Settings")


@dataclass(frozen=True)
class WrittenConfig(Generic[_Settings]):
    """A config before validation: its values by dotted key, and the file and line that set each."""

    kind: type[_Settings]
    values: dict[str, Any]
    places: dict[str, str]

    def config(self) -> _Settings:
        with self.locating():
            return parse_settings(self.kind, nested(self.values))

    def override(self, override: str, rivals: Mapping[str, Sequence[str]]) -> None:
        """Applies a `key=value` override from the command line.

        `rivals` maps a key to the keys that conflict with it. Those are dropped if the config file set them.
        """
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise InputError(f"{override!r} is not of the form key=value")
        _check_key(key, "command line")
        value = None if text in _NULLS else text
        self.set(
            key,
            _value(compose_yaml(text, key), key) if text.startswith("[") else value,
            "command line",
            rivals,
        )

    def set(self, key: str, value: object, place: str, rivals: Mapping[str, Sequence[str]]) -> None:
        """Sets a key from `place`, and drops those of its `rivals` that were set anywhere else."""
        self.values[key], self.places[key] = value, place
        for rival in rivals.get(key, ()) if value is not None else ():
            if self.places.get(rival) != place:
                self.values.pop(rival, None)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Prefixes a `SettingError` raised in the block with the file and line that set its key."""
        try:
            yield
        except SettingError as error:
            place = self.places.get(error.key)
            raise InputError(f"{place}: {error}" if place else str(error)) from error


def read_config_file(path: Path, kind: type[_Settings]) -> WrittenConfig[_Settings]:
    written, defaults = WrittenConfig(kind, {}, {}), dump_settings(kind())
    root = compose_yaml(read_text(path), str(path))
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected lines of `key: value`")
    for key, node in _leaves(root, "", str(path)):
        place = f"{path}:{node.start_mark.line + 1}"
        if key in written.values:
            raise InputError(f"{place}: {key} is set twice (first at {written.places[key]})")
        # An empty section, such as one whose keys are commented out, keeps its defaults.
        if (value := _value(node, place)) is not None or not isinstance(defaults.get(key), dict):
            written.values[key], written.places[key] = value, place
    written.values.setdefault("output", f"runs/{path.stem}")
    return written


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `{"a.b": 1}` into `{"a": {"b": 1}}`. `flattened` is the inverse."""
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
        key = f"{prefix}{name}"
        values |= flattened(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return values


def plain_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns settings from Python by dotted key, with paths as text and NumPy's values as Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else value

    if not isinstance(settings, Mapping | None):
        raise InputError("settings must be a dict of config keys, as in {'train.steps': 100}")
    return {key: plain(value) for key, value in flattened(settings or {}).items()}


def _check_key(key: str, place: str) -> None:
    if key.count(".") > _DEEPEST or len(key) > _LONGEST_KEY or not key.isprintable():
        raise InputError(f"{place}: {key[:60]!r} is too long, deeply nested or unprintable to be a key")


def _leaves(section: yaml.MappingNode, prefix: str, source: str) -> Iterator[tuple[str, yaml.Node]]:
    for name, node in section.value:
        place = f"{source}:{name.start_mark.line + 1}"
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"{place}: expected `key: value`")
        _check_key(prefix + name.value, place)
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
