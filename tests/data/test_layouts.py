"""Every layout against the rows and samples that it was written from."""

import json
import random
import shutil

import numpy as np
import pytest
import soundfile

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import read_audio
from jaxspeech.data.manifest import decoded, read_manifest
from tests.data.layouts import WITHOUT_IDS, WITHOUT_SPEAKERS, WRITERS, write_lines

RATE = 8000
WORDS = [
    '"',
    '"so',
    'said,"',
    "a,b",
    "x;y",
    "|",
    "l'été",
    "語音",
    "\\",
    "{",
    "[1]",
    "#",
    "NA",
    "007",
    "a\u2028b",
]


def random_rows(folder, seed, count=6):
    chance, noise, rows = random.Random(seed), np.random.default_rng(seed), []
    folder.mkdir(parents=True)
    for number in range(count):
        name = f"{chance.choice(['u', '語', 'a&b', '[x]', 'v1.2'])}-{seed}-{number}"
        samples = noise.integers(-9000, 9000, chance.randrange(400, 4000), np.int16)
        soundfile.write(path := folder / f"{name}{chance.choice(['.wav', '.flac'])}", samples, RATE)
        text = " ".join(chance.choices(WORDS, k=chance.randrange(5)))
        speaker = chance.choice(["ana", "019", "李"])
        rows.append(
            {"id": name, "audio": path, "text": text, "duration": len(samples) / RATE, "speaker": speaker}
        )
    return rows


def assert_same(layout, rows, data, rate):
    manifest = decoded(read_manifest(data))
    assert (manifest.problems, manifest.warnings) == ([], [])
    found = {row.audio.stem if layout in WITHOUT_IDS else row.id: row for row in manifest.utterances}
    assert len(manifest.utterances) == len(rows)
    for row in rows:
        utterance, samples = found[row["id"]], soundfile.read(row["audio"], dtype="float32")[0]
        assert utterance.text == row["text"]
        assert utterance.speaker == (None if layout in WITHOUT_SPEAKERS else row["speaker"])
        assert utterance.seconds == pytest.approx(len(samples) / rate, abs=1e-6)
        np.testing.assert_array_equal(read_audio(utterance.clip, rate), samples)


@pytest.mark.parametrize("layout", WRITERS)
def test_random_rows_come_back_from_each_layout(layout, tmp_path):
    for seed in range(4):
        rows = random_rows(tmp_path / f"my clips [{seed}] & 音", seed)
        assert_same(layout, rows, WRITERS[layout](rows, tmp_path / f"a set [{seed}]"), RATE)


@pytest.mark.long
@pytest.mark.parametrize("layout", WRITERS)
def test_an4_comes_back_from_each_layout(layout, speech, tmp_path):
    rows = [json.loads(line) for line in (speech / "an4/test.jsonl").read_text().splitlines()]
    rows = [row | {"audio": speech / "an4" / row["audio"]} for row in rows]
    assert_same(layout, rows, WRITERS[layout](rows, tmp_path), 16000)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", sorted(set(WRITERS) - {"lhotse", "lhotse_cuts", "parquet"}))
def test_marks_crlf_and_blank_lines_change_nothing(layout, encoding, tmp_path):
    rows = random_rows(tmp_path / "clips", 9, 3)
    data = WRITERS[layout](rows, tmp_path / "set")
    for path in (tmp_path / "set").rglob("*"):
        if path.is_file() and path.suffix not in (".wav", ".flac"):
            path.write_bytes(("\n" + path.read_text("utf-8")).replace("\n", "\r\n\r\n").encode(encoding))
    assert_same(layout, rows, data, RATE)


@pytest.mark.parametrize("layout", WRITERS)
def test_no_layout_needs_its_text_when_unlabelled(layout, tmp_path):
    rows = random_rows(tmp_path / "clips", 5, 2)
    rows[1]["speaker"] = "other"
    data = WRITERS[layout](rows, tmp_path / "set")
    manifest = read_manifest(data, labelled=False)
    assert [row.text for row in manifest.utterances] == ["", ""] and not manifest.problems
    assert sorted(row.seconds for row in manifest.utterances) == pytest.approx(
        sorted(row["duration"] for row in rows)
    )


def split_corpus(layout, tmp_path):
    """Each split's one row says its name."""
    root = tmp_path / "corpus"
    for seed, split in enumerate(("train", "dev", "test")):
        rows = [random_rows(tmp_path / f"clips{seed}", seed, 1)[0] | {"text": split}]
        if layout in ("kaldi", "librispeech", "sidecar", "audio_folder"):
            WRITERS[layout](rows, root / (f"{split}-clean" if layout == "librispeech" else split))
            continue
        WRITERS[layout](rows, part := tmp_path / split)
        for path in [path for path in part.rglob("*") if path.is_file()]:
            name = str(path.relative_to(part)).replace("wav/test", f"wav/{split}")
            for neutral in ("all", "rows", "validated"):
                name = name.replace(neutral, split)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("ab") as file:
                file.write(path.read_bytes())
    return root


@pytest.mark.parametrize(
    "layout",
    [
        "jsonl",
        "common_voice",
        "kaldi",
        "lhotse",
        "librispeech",
        "aishell",
        "sidecar",
        "audio_folder",
        "parquet",
    ],
)
def test_the_use_picks_the_split_and_no_use_is_refused(layout, tmp_path, caplog):
    root = split_corpus(layout, tmp_path)
    caplog.set_level("INFO", "jaxspeech")
    for use, split in (("train", "train"), ("valid", "dev"), ("test", "test")):
        caplog.clear()
        manifest = read_manifest(root, use=use)
        assert ([row.text for row in manifest.utterances], manifest.problems) == ([split], [])
        assert split in caplog.text.partition("reading")[2].partition(", of")[0]
    with pytest.raises(InputError, match=r"several splits.*dev.*test.*train"):
        read_manifest(root)


def test_a_split_that_is_absent_or_in_several_parts_is_not_guessed(tmp_path):
    root = split_corpus("librispeech", tmp_path)
    shutil.move(root / "train-clean", root / "test-other")
    with pytest.raises(InputError, match="no train split"):
        read_manifest(root, use="train")
    with pytest.raises(InputError, match=r'several test splits.*: "test-clean", "test-other"$'):
        read_manifest(root, use="test")


@pytest.mark.parametrize("header", ["file_name,text,other", "path,text,Split"])
def test_splits_inside_one_table_are_not_mixed_in_silence(header, tmp_path):
    root = split_corpus("sidecar", tmp_path)
    rows = [f"{path.relative_to(root)},{path.parts[-3]},{path.parts[-3]}" for path in root.rglob("*.[wf]*")]
    write_lines(root / "metadata.csv", [header, *rows])
    assert [row.text for row in read_manifest(root, use="train").utterances] == ["train"]
    assert "several splits are read together" in read_manifest(root).warnings[0]


def test_splits_deep_in_a_tree_are_kept_apart(tmp_path):
    root = split_corpus("sidecar", tmp_path)
    for language in ("en", "fr"):
        shutil.copytree(root, tmp_path / "both" / language)
    assert [row.text for row in read_manifest(tmp_path / "both", use="train").utterances] == ["train"] * 2


def test_a_missing_shard_is_a_warning(tmp_path):
    data = WRITERS["parquet"](random_rows(tmp_path / "clips", 0, 2), tmp_path / "set")
    min(data.iterdir()).unlink()
    assert "1 of the 2 shards" in read_manifest(data).warnings[0]
