import json

import pytest
import soundfile

from tests.training.conftest import toy  # noqa: F401


@pytest.fixture
def rows(toy, tmp_path):  # noqa: F811
    """The toy run's training and validation sets, as arrays in memory."""

    def read(name):
        lines = map(json.loads, (tmp_path / "data" / name).read_text().splitlines())
        samples = lambda row: soundfile.read(tmp_path / "data" / row["audio"], dtype="int16")[0]  # noqa: E731
        return [{"audio": samples(row), "sample_rate": 8000, "text": row["text"]} for row in lines]

    return {"train": read("train.jsonl"), "valid": read("valid.jsonl")}
