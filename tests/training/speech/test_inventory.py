"""Resuming names the rows and the audio that have changed."""

import json
import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from jaxspeech.core.errors import InputError
from jaxspeech.data import stamps
from jaxspeech.data.utterance import Part, Utterance
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.speech import inventory
from tests.training.runs import TOY, run, toy_command


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run on 20 rows, of which 4 are held out, and one that validates on a manifest of its own."""
    folder = tmp_path_factory.mktemp("inventory")
    command = [*toy_command(folder / "data"), "train.steps=2", "summaries.preset=none", "train.peak_tflops=1"]
    for name in ("3", "22"):
        soundfile.write(folder / f"data/{name}.flac", np.zeros(4000), 8000)
    settings = {"held": ["data.valid=null", "data.valid_share=0.2"], "apart": []}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", TOY)
        for name, own in settings.items():
            assert run(*command, *own, f"output={folder / name}").status == 0
        yield SimpleNamespace(folder=folder, command=command, settings=settings)


@pytest.fixture
def resume(stopped, tmp_path):
    """Resumes a copy of a run on a copy of its data, whose files all have new times."""
    shutil.copytree(stopped.folder, tmp_path, copy_function=shutil.copy, dirs_exist_ok=True)
    paths = [f"data.{name}={tmp_path / 'data' / name}.jsonl" for name in ("train", "valid")]
    return lambda name: run(*stopped.command, *paths, *stopped.settings[name], f"output={tmp_path / name}")


def line(number, text):
    return json.dumps({"audio": f"{number}.flac", "text": text})


CHANGES = {
    'train.jsonl:7: audio "6.flac" has another text': lambda rows: [*rows[:6], line(6, "c"), *rows[7:]],
    'train.jsonl:3: audio "25.flac" is new': lambda rows: [*rows[:2], line(25, "b"), *rows[2:]],
    'train.jsonl:21: audio "0.flac" is new': lambda rows: [*rows, rows[0]],
    '"7.flac", once on line 8, is gone or unusable, and 1 more': lambda rows: rows[:7] + rows[9:],
    'train.jsonl:7: audio "7.flac" has moved': lambda rows: [*rows[:6], rows[7], rows[6], *rows[8:]],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["held", "apart"])
def test_a_refusal_names_the_row_that_changed(resume, tmp_path, name):
    rows = (manifest := tmp_path / "data/train.jsonl").read_text().splitlines()
    for message, change in CHANGES.items():
        manifest.write_text("\n".join(change(rows)))
        result = resume(name)
        assert result.status == 1 and message in result.err.splitlines()[-1]
    manifest.write_text("\n".join(rows))
    soundfile.write(tmp_path / "data/6.flac", np.zeros(800), 8000)
    assert 'train.jsonl:7: audio "6.flac" has another length' in resume(name).err


@pytest.mark.slow
def test_copied_data_resume_in_silence_and_replaced_audio_is_named_once(resume, tmp_path):
    assert "replaced" not in (copied := resume("apart")).err and copied.status == 0
    for name in ("3", "22"):
        before = (path := tmp_path / f"data/{name}.flac").stat()
        soundfile.write(path, np.full(4000, 0.5), 8000)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size
    result = resume("apart")
    assert result.status == 0 and "new audio of 2 row(s)" in result.err
    for row in ('train.jsonl:4: audio "3.flac"', 'valid.jsonl:3: audio "22.flac"'):
        assert f"{row} has been replaced" in result.err
    assert "replaced" not in resume("apart").err


@pytest.mark.slow
def test_a_run_resumes_without_a_whole_inventory_and_writes_another(resume, tmp_path):
    whole = (path := tmp_path / "apart/inventory.npz").read_bytes()
    for spoil in (path.unlink, lambda: path.write_bytes(whole[:500])):
        spoil()
        result = resume("apart")
        assert result.status == 0 and "inventory.npz is missing or damaged" in result.err
        assert len(path.read_bytes()) == len(whole)


def test_an_inventory_of_a_newer_version_is_refused(tmp_path):
    np.savez(path := tmp_path / "inventory.npz", format_version=inventory.FORMAT_VERSION + 1)
    with pytest.raises(InputError, match=r"inventory\.npz: format version 2 is newer than 1"):
        inventory.first_change(path, None)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Twelve files too large to be read whole, of which only every fourth is sampled."""
    monkeypatch.setattr(stamps, "_MOST_SAMPLED", 4)
    monkeypatch.setattr(stamps, "_BLOCK_BYTES", 2)
    for number in range(12):
        (tmp_path / str(number)).write_bytes(bytes(100))
        os.utime(tmp_path / str(number), (1000, 1000))
    return [Utterance(None, str(number), "", 1, None, tmp_path / "m.jsonl", number) for number in range(12)]


def found(before, rows):
    return np.flatnonzero(stamps.replaced(before, stamps.Stamping(rows).result())).tolist()


def test_in_a_large_set_a_file_that_is_not_read_is_known_by_its_time_or_size(rows, tmp_path):
    before = stamps.Stamping(rows).result()
    assert np.flatnonzero(before["sample"]).tolist() == [0, 4, 8]
    for name, content in (
        ("1", b"x" * 100),
        ("2", bytes(101)),
        ("4", b"x" * 100),
        ("8", b"\0\0\0x" + bytes(96)),
    ):
        (tmp_path / name).write_bytes(content)
    assert found(before, rows) == [1, 2, 4, 8]
    for row in rows:
        row.audio.touch()
    assert found(before, rows) == [2, 4]


def test_files_that_are_missing_piped_or_too_slow_to_reach_are_not_taken_for_replaced(rows, monkeypatch):
    before = stamps.Stamping(rows).result()
    rows[0].audio.unlink()
    rows[1].audio.write_bytes(b"the recording's id, and not a file")
    rows[1] = rows[1]._replace(part=Part(command="true"))
    assert found(before, rows) == []
    monkeypatch.setattr(stamps, "_PATIENCE_SECONDS", 0)
    answered = threading.Event()
    monkeypatch.setattr(stamps, "_file_stamps", lambda paths: answered.wait(60))
    assert not stamps.Stamping(rows).result()["size"].any()
    answered.set()


@pytest.mark.parametrize("odd_name", ["absent", "a\0b"])
def test_sizes_and_times_are_those_that_the_system_gives_as_in_older_inventories(rows, monkeypatch, odd_name):
    monkeypatch.setattr(stamps, "_RUN", 5)
    for row in rows:
        row.audio.write_bytes(bytes(row.line))
    known = [(status.st_size, status.st_mtime_ns) for status in (row.audio.stat() for row in rows)]
    expected = [(size + 1, time % (2**32 - 1) + 1) for size, time in known]
    rows[6], expected[6] = rows[6]._replace(source=odd_name), (0, 0)
    assert stamps.Stamping(rows).result()[["size", "modified"]].tolist() == expected
