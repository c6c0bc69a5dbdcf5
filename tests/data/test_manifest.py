import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from jaxspeech.core.errors import InputError
from jaxspeech.data.layouts import jsonl
from jaxspeech.data.manifest import read_manifest

GOOD = '{"id": "a", "audio": "a.wav", "text": "hello"}'
BAD_ROWS = {
    '{"audio": "a.wav", "text": "x': "not valid JSON",
    '["a.wav", "x"]': "expected an object",
    '{"sound": "a.wav", "text": "x"}': '"audio" is missing (the row has "sound", "text")',
    '{"wav": "a.wav", "path": "b.wav", "text": "x"}': '"wav" and "path" could each be the audio',
    '{"audio": "a.wav", "text": 7}': '"text" must be a string, not a number',
    '{"audio": "a.wav", "text": "\\ud800"}': "surrogate",
    '{"audio": "", "text": "x"}': '"audio" is empty',
    '{"audio": "a.wav", "text": "x", "text": "y"}': 'key "text" appears twice',
    '{"audio": "a.wav", "text": "x", "duration": "1 s"}': '"duration" must be',
    '{"audio": "a.wav", "text": "x", "duration": "nan"}': '"duration" must be',
    '{"audio": "a.wav", "text": "x", "offset": "1,250"}': "reads two ways",
    '{"audio": "a.wav", "text": "x", "duration": NaN}': '"duration" must be',
    '{"audio": "a.wav", "text": "x", "speaker": []}': '"speaker" must be',
    '{"audio": "a.wav", "text": "x", "offset": 0.5}': "the span from 0.5 s does not fit",
    '{"audio": "a.wav", "text": "x", "offset": 0, "duration": 1.1}': "does not fit",
    '{"audio": "a.wav", "text": "x", "start": 0.3, "end": 0.2}': "is empty",
    '{"audio": "a.wav", "text": "x", "start": 0, "end": 4000, "duration": 0.5}': "give all in seconds",
    '{"wav": "a.wav", "text": "x", "start_ms": 100}': '"start_ms" is not in seconds',
    '{"audio": "a.wav", "text": "x", "more": ' + "[" * 9999 + "]" * 9999 + "}": "nest",
    GOOD: 'duplicate id "a" (first on line 1)',
    '{"audio": "a/b.wav", "text": "x"}': 'audio "a/b.wav" not found (looked beside the manifest)',
    '{"audio": "a\\nb\\u2028.wav", "text": "x"}': "not found",
    '{"audio": "a\\u0000.wav", "text": "x"}': "cannot be read",
    '{"audio": "train.jsonl", "text": "x"}': 'audio "train.jsonl" cannot be read',
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("set/train.jsonl")
    path.parent.mkdir()
    soundfile.write(path.with_name("a.wav"), np.zeros(4000), 8000)

    def write_and_read(text, durations="audio", encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_manifest(path, durations)

    return write_and_read


def test_every_bad_row_is_one_line_and_good_rows_are_kept(read):
    manifest = read("\n".join([GOOD, *BAD_ROWS]))
    assert [utterance.where for utterance in manifest.utterances] == ["set/train.jsonl:1"]
    for line, (problem, message) in enumerate(zip(manifest.problems, BAD_ROWS.values(), strict=True), 2):
        assert problem.startswith(f"set/train.jsonl:{line}: ") and message in problem
        assert problem.isprintable()


ODD_ROWS = [
    '{"id": 7, "audio": "a.wav", "text": "a: b", "duration": 1, "speaker": 8, "lang": " en"}',
    '{"id": "b", "audio": "a.wav", "text": "é\\"", "duration": "0,5", "speaker": "", "lang": ""}',
    '{"id": null, "audio": "a.wav", "text": "[x]", "duration": 1e-1, "speaker": null, "lang": 3}',
    '{"audio": "a.wav", "text": "http://a", "text": "b"}',
    '{"audio": "a.wav", "text": "a", "more": {"a": 1, "a": 2}}',
    '{"audio": "a.wav", "text": "a", "duration": -1}',
    '{"audio": "a.wav", "text": "a", "duration": true}',
    '{"audio": "a.wav", "text": "a", "split": "test", "begin": 1}',
    '{"audio": "a.wav", "text": "a"} {"audio": "a.wav", "text": "b"}',
    '{"audio": "a.wav", "text": "a\tb"}',
    '{"audio": "a.wav", "text": "a",}',
    '{"audio_filepath": "a.wav", "text": "a", "duration": 2.0000000000000004}',
    '{"audio_filepath": "a.wav", "text": "a", "path": null}',
    '{"file_name": "test/../a.wav", "text": "a"}',
    "{}",
]


@pytest.mark.parametrize("at_once", [1, 2, 3])
def test_rows_read_together_are_those_read_one_by_one_with_pythons_parser(read, monkeypatch, at_once):
    text = "\n".join(row for row in [GOOD, *ODD_ROWS, *BAD_ROWS] for _ in range(2))
    monkeypatch.setattr(jsonl, "_ROWS_AT_ONCE", at_once)
    together = read(text, "manifest")
    monkeypatch.setattr(jsonl._Rows, "add_together", lambda rows, records: False)
    monkeypatch.setattr(jsonl, "_flat_row", lambda content: None)
    assert together == read(text, "manifest")


def test_marks_line_ends_and_blank_lines_change_nothing(read):
    manifest = read(f'\ufeff{GOOD}\r\n\r\n{{"audio": "a.wav", "text": "語\u2028b\x85c", "speaker": 19}}\r\n')
    rows = [(utterance.line, utterance.text, utterance.speaker) for utterance in manifest.utterances]
    assert rows == [(1, "hello", None), (3, "語\u2028b\x85c", "19")]
    assert manifest.problems == []


@pytest.mark.parametrize("audio", ["audio", "audio_filepath"])
def test_times_in_quotes_are_the_numbers_that_they_spell(read, audio):
    times = [{"duration": "0.5"}, {"offset": "0.1", "duration": " 0,25"}, {"start": "0:00.2", "end": "4e-1"}]
    rows = ({audio: "a.wav", "text": "x"} | each for each in [*times, {"duration": "", "offset": ""}])
    manifest = read("\n".join(map(json.dumps, rows)), "manifest")
    spans = [(row.clip.start, row.clip.end, row.seconds) for row in manifest.utterances]
    assert spans == [(0, None, 0.5), (0.1, 0.35, 0.25), (0.2, 0.4, 0.2), (0, None, 0.5)]
    assert (manifest.problems, manifest.warnings) == ([], [])


def test_rows_without_ids_get_distinct_ones(read):
    manifest = read('{"audio": "a.wav", "text": ""}\n' * 2)
    assert len({utterance.id for utterance in manifest.utterances}) == 2


def test_the_audio_s_length_wins_and_a_large_gap_is_a_warning(read):
    rows = [json.dumps({"audio": "a.wav", "text": "x", "duration": seconds}) for seconds in (0.55, 3)]
    manifest = read("\n".join(rows))
    assert [utterance.seconds for utterance in manifest.utterances] == [0.5, 0.5]
    assert [warning.split(": ")[0] for warning in manifest.warnings] == ["set/train.jsonl:2"]


def test_stated_lengths_spare_opening_the_files(read):
    rows = [{"audio": "gone.wav", "text": "x", "duration": 2}, {"audio": "a.wav", "text": "x"}]
    manifest = read("\n".join(map(json.dumps, rows)), "manifest")
    assert ([row.seconds for row in manifest.utterances], manifest.problems) == ([2, 0.5], [])


@pytest.mark.parametrize(
    ("rows", "stated", "chosen"),
    [(50_001, 0.51, "manifest"), (50_001, 500, "audio"), (50_001, None, "audio"), (300, 0.51, "audio")],
)
def test_only_a_large_manifest_that_a_sample_bears_out_is_trusted(read, rows, stated, chosen):
    manifest = read((json.dumps({"audio": "a.wav", "text": "x", "duration": stated}) + "\n") * rows, "auto")
    assert (manifest.durations, manifest.utterances[-1].seconds) == (
        chosen,
        0.5 if chosen == "audio" else stated,
    )


def test_one_missing_file_in_the_sample_does_not_open_them_all(read):
    row = '{"audio": "a.wav", "text": "x", "duration": 0.5}\n'
    assert read(row.replace("a.wav", "gone.wav") + row * 50_001, "auto").durations == "manifest"


def test_utf_16_is_read_and_a_legacy_encoding_is_named_with_its_line(read):
    text = f'{GOOD}\n{{"audio": "a.wav", "text": "é"}}'
    assert read(text, encoding="utf-16").utterances[1].text == "é"
    with pytest.raises(InputError, match=r"train\.jsonl:2: not UTF-8"):
        read(text, encoding="latin-1")


@pytest.mark.parametrize("text", ["", "\n \n", "audio,text\na.wav,x\n", f'{{\n"rows": [\n{GOOD}\n]}}', "[]"])
def test_a_file_that_is_no_manifest_is_one_error(read, text):
    with pytest.raises(InputError, match=r"^set/train\.jsonl: "):
        read(text)


def test_a_missing_manifest_is_one_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.jsonl"):
        read_manifest(tmp_path / "absent.jsonl")


def test_an4_s_test_set_reads_cleanly(speech):
    manifest = read_manifest(speech / "an4" / "test.jsonl")
    assert (len(manifest.utterances), manifest.problems, manifest.warnings) == (130, [], [])
