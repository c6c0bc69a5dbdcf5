"""`jaxspeech label`, and `evaluate` on two hosts."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech.data.manifest import read_manifest
from jaxspeech.inference import labelling
from jaxspeech.models.zoo import FAMILIES, Bundle, open_model
from tests.inference.tones import TOKENIZER
from tests.training.runs import finish, run, start_pair


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Seven clips of one second, in parts of two."""
    monkeypatch.setattr(labelling, "_PART_SECONDS", 2)
    family, generator = FAMILIES["wav2vec2"], np.random.default_rng(0)
    bundle = Bundle(family, family.examples[0], TOKENIZER, {})
    replace(bundle, parameters=bundle.structure().initialize(0)).save(tmp_path / "model")
    (tmp_path / "clips").mkdir()
    for number in range(7):
        soundfile.write(tmp_path / f"clips/{number}.flac", generator.uniform(-0.5, 0.5, 16000), 16000)
    return ["label", tmp_path / "clips", "--model", tmp_path / "model", "--output", tmp_path / "labels"]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_manifest_has_each_clips_transcript_and_can_be_trained_on(job, tmp_path):
    done = run(*job)
    assert done.status == 0 and "manifest.jsonl: 7 utterances" in done.out
    clips = sorted((tmp_path / "clips").iterdir())
    expected, manifest = (
        jaxspeech.load(tmp_path / "model").transcribe(clips),
        tmp_path / "labels/manifest.jsonl",
    )
    found = read_manifest(manifest)
    assert [(row.audio.resolve(), row.text) for row in found.utterances] == [
        (clip, each.text) for clip, each in zip(clips, expected, strict=True)
    ]
    confidences = [np.mean([word.confidence for word in each.words]) for each in expected]
    np.testing.assert_allclose([row["confidence"] for row in rows(manifest)], confidences, atol=1e-3)
    assert len(list(manifest.parent.glob("part-*.jsonl"))) == 4


def test_an_interrupted_job_keeps_its_parts_and_ends_as_an_unbroken_one(job, tmp_path, monkeypatch):
    assert run(*job).status == 0
    whole = rows(tmp_path / "labels/manifest.jsonl")
    shutil.rmtree(tmp_path / "labels")
    write = labelling.LabelFolder.write

    def until_the_third(folder, part, results):
        if part.name == "part-00002":
            raise KeyboardInterrupt
        return write(folder, part, results)

    with monkeypatch.context() as patch:
        patch.setattr(labelling.LabelFolder, "write", until_the_third)
        assert run(*job).status == 130
    assert not (tmp_path / "labels/manifest.jsonl").exists()
    resumed = run(*job)
    assert resumed.status == 0 and "part-00002" in resumed.err and "part-00001" not in resumed.err
    assert rows(tmp_path / "labels/manifest.jsonl") == whole


def test_rows_that_fail_are_listed_and_are_labelled_once_they_are_repaired(job, tmp_path):
    (tmp_path / "clips/empty.flac").touch()
    sound = (damaged := tmp_path / "clips/3.flac").read_bytes()
    damaged.write_bytes(sound[:9000] + bytes(3000) + sound[12000:])
    for _ in range(2):
        done, listed = run(*job), (tmp_path / "labels/failed.txt").read_text()
        assert done.status == 1 and "6 utterances" in done.out and "2 rows could not be labelled" in done.err
        assert "empty.flac" in listed and "3.flac" in listed
    damaged.write_bytes(sound)
    (tmp_path / "clips/empty.flac").write_bytes(sound)
    (tmp_path / "clips/5.flac").unlink()
    assert run(*job).status == 0 and not (tmp_path / "labels/failed.txt").read_text()
    names = [row["audio"].split("/")[-1] for row in rows(tmp_path / "labels/manifest.jsonl")]
    assert names == [f"{name}.flac" for name in (0, 1, 2, 3, 4, 6, "empty")]
    assert len(rows(tmp_path / "labels/part-00004.jsonl")) == 2


def test_a_part_that_goes_missing_is_noticed(job, tmp_path, monkeypatch):
    write = labelling.LabelFolder.write

    def losing_the_first(folder, part, results):
        (folder.path / "part-00000.jsonl").unlink(missing_ok=True)
        return write(folder, part, results)

    monkeypatch.setattr(labelling.LabelFolder, "write", losing_the_first)
    assert "the labels of 2 rows have gone" in run(*job).err
    assert not (tmp_path / "labels/manifest.jsonl").exists()


def test_a_folder_of_another_job_is_refused_and_a_mistyped_model_leaves_none(job, tmp_path):
    assert run(*job, "--model", tmp_path / "clips").status == 1 and not (tmp_path / "labels").exists()
    assert "already exists" in run(*job, "--output", tmp_path / "clips").err
    assert run(*job).status == run(*job, "--model", f"{tmp_path}/model/").status == 0
    assert "was begun with other beam" in run(*job, "--beam", 3).err
    copy = shutil.copytree(tmp_path / "clips", tmp_path / "others")
    assert "was begun with other data" in run("label", copy, *job[2:]).err
    bundle = open_model(str(tmp_path / "model"))
    replace(bundle, parameters=bundle.structure().initialize(1)).save(tmp_path / "model")
    assert "was begun with other weights" in run(*job).err


@pytest.mark.long
def test_a_host_that_can_read_no_row_ends_the_others_evaluation(job, tmp_path):
    for name, audio in (("good", "clips/0.flac"), ("bad", "unmounted/0.flac")):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"audio": audio, "text": "a"}))
    commands = (["evaluate", tmp_path / f"{name}.jsonl", *job[2:4]] for name in ("good", "bad"))
    for result in map(finish, start_pair(*commands)):
        assert result.status == 1 and "no row that this host can read" in result.err


def hosts(*command):
    results = list(map(finish, start_pair(command)))
    assert [result.status for result in results] == [0, 0], [result.err for result in results]
    return [result.out for result in results]


@pytest.mark.long
def test_two_hosts_label_and_score_as_one_does(job, tmp_path):
    first, second = hosts(*job)
    assert "7 utterances" in first and "utterances" not in second
    assert run(*job, "--output", tmp_path / "alone").status == 0
    found, expected = (rows(tmp_path / name / "manifest.jsonl") for name in ("labels", "alone"))
    assert [(row["id"], row["text"]) for row in found] == [(row["id"], row["text"]) for row in expected]

    data = tmp_path / "labels/wrong.jsonl"
    data.write_text(
        "".join(
            json.dumps(row | {"text": row["text"][number:] + " a"}) + "\n" for number, row in enumerate(found)
        )
    )
    score = ["evaluate", data, "--model", tmp_path / "model", "--errors"]
    first, second = hosts(*score, tmp_path / "two.jsonl")
    alone = run(*score, tmp_path / "one.jsonl")
    assert alone.out in first and "WER" in alone.out and "WER" not in second
    assert (tmp_path / "two.jsonl").read_text() == (tmp_path / "one.jsonl").read_text()
