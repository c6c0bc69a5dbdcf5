"""Builds settings dataclasses from plain mappings, with one clear line for a wrong key or value."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from jaxspeech.core.errors import InputError
from jaxspeech.io.key_advice import suggestion

_Settings = TypeVar("_Settings")


class SettingError(InputError):
    """An error in one setting. It carries the dotted `key`, so that a caller can add the file and line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def parse_settings(kind: type[_Settings], values: Mapping[str, Any], prefix: str = "") -> _Settings:
    """Validates `values` and builds the dataclass `kind`. Errors name each key with `prefix` before it."""
    _refuse_unknown(kind, values, prefix, list(_keys(kind, prefix)))
    return parse_foreign_settings(kind, values, prefix)


def parse_foreign_settings(kind: type[_Settings], values: Mapping[str, Any], prefix: str = "") -> _Settings:
    """Like `parse_settings`, but skips keys that `kind` lacks, as another toolkit's files have many."""
    try:
        return cast(_Settings, _adapter(cast(Any, kind)).validate_python(values))
    except ValidationError as error:
        first = error.errors()[0]
        key = (prefix + ".".join(part for part in first["loc"] if isinstance(part, str))).rstrip(".")
        if first["type"] == "value_error":
            raise SettingError(key, f"{key}: {first['ctx']['error']}".removeprefix(": ")) from error
        if first["type"] == "missing":
            raise SettingError(key, f"{key} is missing") from error
        expected = {"dataclass_type": "it should be a section of keys", "tuple_type": "it should be a [list]"}
        cause = expected.get(first["type"], first["msg"].replace("Input", "it", 1))
        if isinstance(first["input"], str) and re.fullmatch(r"-?\d+,[\d,eE-]+", first["input"]):
            cause += "; write numbers with a decimal point and no commas"
        raise SettingError(key, f"{key} is {first['input']!r}, but {cause}") from error
    except OverflowError as error:
        section = prefix.rstrip(".")
        raise SettingError(section, f"a number in {section or 'the settings'} is too large") from error


def dump_settings(settings: object) -> dict[str, Any]:
    return dict(_adapter(cast(Any, type(settings))).dump_python(settings, mode="json"))


@functools.lru_cache(maxsize=64)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Returns pydantic's validator for a dataclass, cached because it is slow to build."""
    return TypeAdapter(kind)


def _sections(kind: Any) -> dict[str, Any]:
    fields = dataclasses.fields(kind)
    return {field.name: field.type if dataclasses.is_dataclass(field.type) else None for field in fields}


def _keys(kind: Any, prefix: str) -> Iterator[str]:
    for name, section in _sections(kind).items():
        yield prefix + name
        if section:
            yield from _keys(section, f"{prefix}{name}.")


def _refuse_unknown(kind: Any, values: Mapping[str, Any], prefix: str, known: list[str]) -> None:
    sections = _sections(kind)
    for name, value in values.items():
        key = prefix + name
        if name not in sections:
            while isinstance(value, Mapping) and value:
                name, value = next(iter(value.items()))
                key = f"{key}.{name}"
            listed = f"the keys {f'under {prefix[:-1]} ' if prefix else ''}are {', '.join(sections)}"
            raise SettingError(key, f"unknown key {key!r}; {suggestion(key, known) or listed}")
        if sections[name] and isinstance(value, Mapping):
            _refuse_unknown(sections[name], value, f"{key}.", known)
