"""Rows and audio that Python code holds."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech import InputError
from jaxspeech.data.audio import read_audio
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.utterance import in_memory
from tests.inference import tones

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (6000, 2), np.int16)


def encoded(samples=SAMPLES, rate=8000):
    soundfile.write(file := io.BytesIO(), samples, rate, format="FLAC")
    return file.getvalue()


def read(rows, use="train"):
    return read_manifest(in_memory("train"), use=use, rows=rows)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.flac").write_bytes(encoded())
    return tmp_path / "a.flac"


def forms(path):
    (at_its_end := io.BytesIO(encoded())).read()
    decoded = SimpleNamespace(data=SAMPLES.T / 32768, sample_rate=8000)
    return [
        path,
        str(path),
        SAMPLES,
        (SAMPLES.T / 32768).tolist(),
        encoded(),
        bytearray(encoded()),
        at_its_end,
        {"array": SAMPLES / 32768, "sampling_rate": 8000, "path": "/gone/a.flac"},
        {"bytes": encoded(), "path": "/gone/a.flac"},
        {"bytes": None, "path": str(path)},
        SimpleNamespace(get_all_samples=lambda: decoded),
    ]


def test_every_form_of_audio_gives_the_files_samples_bit_for_bit(path):
    expected = read_audio(path, 16000)
    listed = read([{"audio": each, "sample_rate": np.int64(8000), "text": "a"} for each in forms(path)])
    assert not listed.problems and {row.seconds for row in listed.utterances} == {0.75}
    for row, each in zip(listed.utterances, forms(path), strict=True):
        np.testing.assert_array_equal(read_audio(row.clip, 16000), expected)
        np.testing.assert_array_equal(jaxspeech.read_audio(each, 16000, 8000), expected)


def test_a_pipe_is_read_once_to_transcribe_and_to_align():
    content, recognizer = encoded(tones.say(["ace", "bed"], [0.2, 0.2])[0], tones.RATE), tones.recognizer()

    def pipe():
        return SimpleNamespace(read=io.BytesIO(content).read)

    good, bad, text = recognizer.transcribe_each([pipe(), b"not audio", io.StringIO()])
    assert (
        good.text == "ace bed" and recognizer.align(pipe(), "ace bed").words[1].start == good.words[1].start
    )
    assert 'audio "audio[1]" cannot be read' in str(bad) and 'open it with "rb"' in str(text)
    for single in (content, pipe(), {"bytes": content}):
        with pytest.raises(InputError, match="takes a list"):
            recognizer.transcribe(single)


def test_users_text_stays_text_in_a_notebook():
    transcript = jaxspeech.Transcript("<b>", (jaxspeech.Word("<b>", 0, 1, 1),))
    samples = tones.say(["ace"], [0.2])[0]
    score = jaxspeech.evaluate(tones.recognizer(), [{"audio": samples, "sr": tones.RATE, "text": "<b> ace"}])
    for shown in (transcript._repr_html_(), score._repr_html_()):
        assert "&lt;b&gt;" in shown and "<b>" not in shown


def test_each_bad_row_is_named_by_its_index_and_the_rest_are_kept(path):
    good = {"audio": SAMPLES, "sample_rate": 8000, "text": "a"}
    faults = {
        "not a dict": "a.wav",
        '"text" is missing': {"audio": path},
        "must be a string, not null": good | {"text": float("nan")},
        "NaN": good | {"audio": np.full(900, np.nan)},
        "but NoneType": good | {"audio": None},
        "no whole number": good | {"sample_rate": 8000.5},
        "positive number": good | {"sample_rate": "8k"},
        "cannot be read": good | {"audio": b"junk"},
        "looked in the working folder": good | {"audio": "gone.wav"},
        'holds no "array"': good | {"audio": {"bytes": None, "path": None}},
        "does not fit": good | {"start": 5, "end": 7},
    }
    listed = read([*faults.values(), good | {"start": 0.25, "end": 0.5, "channel": 1}])
    for index, (cause, problem) in enumerate(zip(faults, listed.problems, strict=True)):
        assert problem.startswith(f"train[{index}]: ") and cause in problem
    np.testing.assert_array_equal(read_audio(listed.utterances[0].clip, 8000), SAMPLES[2000:4000, 1] / 32768)


def test_a_hugging_face_data_set_is_read_as_it_is_without_its_own_decoder(path):
    datasets = pytest.importorskip("datasets")
    columns = {
        "path": ["/gone/a.flac"] * 3,
        "audio": [
            {"bytes": encoded(SAMPLES[:4000]), "path": "a.flac"},
            {"bytes": None, "path": str(path)},
            {"bytes": encoded(SAMPLES[:2000]), "path": "a.flac"},
        ],
        "sentence": ["a", "b", "c"],
        "id": [7, 7, 8],
    }
    plain = datasets.Dataset.from_dict(columns)
    data = plain.cast_column("audio", datasets.Audio(sampling_rate=16000)).select([2, 1, 0])
    splits = datasets.DatasetDict(test=data.select([0]), train=data)
    reverse = plain.select([2, 1, 0])
    for each in (
        data,
        data.with_format("numpy"),
        splits,
        data.to_iterable_dataset(),
        reverse[:],
        reverse.to_pandas(),
    ):
        listed = read(each)
        assert [(row.text, row.seconds) for row in listed.utterances] == [
            ("c", 0.25),
            ("b", 0.75),
            ("a", 0.5),
        ]
        assert len(read_audio(listed.utterances[0].clip, 8000)) == 2000
    shouted = plain.with_transform(
        lambda rows: rows | {"sentence": [text.upper() for text in rows["sentence"]]}
    )
    assert [row.text for row in read(shouted).utterances] == ["A", "B", "C"]
    assert len(tones.recognizer().transcribe(data)) == 3
