"""`metrics.jsonl`: one line a step, and one a validation."""

import json
import math
from pathlib import Path
from typing import Any

from jaxspeech.core.files import write_atomic


class MetricsLog:
    def __init__(self, path: Path, last_step: int) -> None:
        """Drops lines past `last_step`, whose steps a resumed run is about to repeat."""
        self._path = path
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        write_atomic(path, b"".join(line for line in lines if _step(line) <= last_step))

    def write(self, record: dict[str, Any]) -> None:
        """JSON has no NaN or infinity, so they are written as null."""
        plain = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in record.items()
        }
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(plain, ensure_ascii=False) + "\n")


def _step(line: bytes) -> float:
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):  # the line that a killed run was writing
        return math.inf
