"""Replaced audio in a bucket is found from listings alone."""

import base64

import google_crc32c
import numpy as np
import pytest

from jaxspeech.data import stamps
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import as_path


@pytest.fixture
def rows(bucket):
    for number in range(6):
        bucket[f"set/audio/{number}.wav"] = b"sound"
    sources = [f"./audio/{number}.wav" for number in range(5)] + [f"{bucket.url}/set/audio/5.wav"]
    return [Utterance(None, each, "", 1, None, as_path(f"{bucket.url}/set/m.jsonl"), 1) for each in sources]


def test_a_replaced_object_is_found_among_copied_ones_without_a_download(bucket, rows, monkeypatch):
    def with_checksum(name, describe=bucket._describe):
        return describe(name) | {
            "crc32c": base64.b64encode(google_crc32c.Checksum(bucket[name]).digest()).decode()
        }

    monkeypatch.setattr(bucket, "_describe", with_checksum)
    before = stamps.Stamping(rows).result()
    for number in range(6):
        bucket[f"set/audio/{number}.wav"] = b"noise" if number in (1, 5) else b"sound"
    assert np.flatnonzero(stamps.replaced(before, stamps.Stamping(rows).result())).tolist() == [1, 5]
    assert not any(request.name for request in bucket.requests)


def test_a_large_folder_is_listed_only_in_part_and_a_closed_one_not_at_all(bucket, rows, monkeypatch):
    monkeypatch.setattr(stamps, "_MOST_LISTED", 4)
    monkeypatch.setattr(stamps, "_PAGE", 1)
    assert np.count_nonzero(stamps.Stamping(rows).result()["size"]) == 4
    bucket.fault = lambda request: 403
    assert not stamps.Stamping(rows).result()["size"].any()
