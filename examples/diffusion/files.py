"""Reads users' files, and turns any failure into one line that names the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxspeech import InputError


@contextmanager
def reading(where: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: has no {error}") from error
    except Exception as error:  # tokenizers and safetensors raise plain exceptions
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{where}: cannot be read: {cause}") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise InputError(f"{path}: is not a JSON object")
    return content
