"""`transcribe` and `align` as a user runs them, with a model that reads tones."""

import io
import itertools
import json
import os
import re
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from rich.cells import cell_len

from jaxspeech import Word
from jaxspeech.cli import transcribe
from jaxspeech.inference.subtitles import subtitles
from jaxspeech.inference.timings import textgrid
from tests.data.sounds import with_tracks
from tests.inference import tones
from tests.inference.tones import RATE, say
from tests.training.runs import run


@pytest.fixture(scope="module")
def recognizer():
    return tones.recognizer()


@pytest.fixture(autouse=True)
def in_a_folder_with_the_model(recognizer, monkeypatch, tmp_path):
    monkeypatch.setattr("jaxspeech.inference.recognizer.load", lambda *names, **options: recognizer)
    monkeypatch.chdir(tmp_path)


def record(path, text, pause=0.2):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # noqa: PTH103, PTH120
    samples, times = say(text.split(), itertools.repeat(pause))
    soundfile.write(path, samples, RATE)
    return times


def test_a_folder_is_transcribed_by_name_and_its_bad_file_is_named(tmp_path):
    record("in/b & c/你好.WAV", "bad cab")
    record("in/a.flac", "ace")
    for name in ("broken.wav", "._a.wav", "notes.txt"):
        (tmp_path / "in" / name).write_text("no sound")
    result = run("transcribe", "in")
    assert (result.status, result.out) == (1, "in/a.flac\tace\nin/b & c/你好.WAV\tbad cab\n")
    assert re.fullmatch('error: audio "in/broken.wav" cannot be read.*\n', result.err)
    assert run("transcribe", "in", "--format", "srt", "--output-dir", "out").status == 1
    assert (tmp_path / "out/b & c/你好.srt").read_text().endswith("\nbad cab\n\n")
    assert "already exists" in run("transcribe", "in", "--format", "srt", "--output-dir", "out").err
    assert "would both be written" in run("transcribe", "x/a.wav", "y/a.wav", "--output-dir", "new").err
    assert "holds no audio" in run("transcribe", "out").err


def test_standard_input_and_a_named_pipe_are_read(tmp_path, monkeypatch):
    record("a.wav", "face")
    content = (tmp_path / "a.wav").read_bytes()
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=bool, buffer=io.BytesIO(content)))
    os.mkfifo("pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
    assert run("transcribe", "-", "pipe").out == "face\nface\n"
    assert run("transcribe", "-").err == 'error: audio "-" cannot be read: the file is empty\n'


def test_a_channel_can_be_chosen():
    soundfile.write("two.wav", np.stack([say([text], [0.2])[0] for text in ("ace", "bed")], axis=1), RATE)
    assert [run("transcribe", "two.wav", "--channel", n).out for n in (0, 1)] == ["ace\n", "bed\n"]
    assert "channel" in run("transcribe", "two.wav", "--channel", 2).err


def test_channels_in_opposite_phase_are_transcribed_from_a_file_or_an_array(recognizer):
    samples = say(["ace", "bed"], [3, 0.2])[0][:, None] * [1, -1]
    soundfile.write("opposite.wav", samples, RATE)
    result = run("transcribe", "opposite.wav")
    assert (result.out, result.err.count("cancel each other")) == ("ace bed\n", 1)
    assert recognizer.transcribe([samples], RATE)[0].text == "ace bed"


def test_a_track_can_be_chosen_and_the_default_is_named_once(tmp_path, monkeypatch):
    sounds = [say([text], [0.2])[0] for text in ("ace", "bed")]
    content = with_tracks(sounds, RATE, container="matroska", codec="pcm_s16le", default=1)
    (tmp_path / "two.mka").write_bytes(content)
    chosen = run("transcribe", "two.mka", "--track", 0)
    assert (chosen.out, chosen.err) == ("ace\n", "")
    assert "no sound track 2" in run("transcribe", "two.mka", "--track", 2).err
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=bool, buffer=io.BytesIO(content)))
    piped = run("transcribe", "-")
    assert piped.out == "bed\n"
    assert re.fullmatch('warning: audio "-" has 2 sound tracks; reading track 1 .*\n', piped.err)


def test_no_file_name_forges_a_row_or_a_column():
    names = ["a\tb", "c\nd\r", "e\x1b[2K\x85\u2028", "f\u3000\u200c\\"]
    for name in names:
        record(f"in/{name}.wav", "ace")
    shown = [r"a\tb", r"c\nd\r", r"e\u001b[2K\u0085\u2028", names[3]]
    assert run("transcribe", "in").out == "".join(f"in/{name}.wav\tace\n" for name in shown)
    lines = run("transcribe", "in", "--format", "jsonl").out.splitlines()
    assert [json.loads(line)["audio"] for line in lines] == [f"in/{name}.wav" for name in names]


def test_an_interrupted_folder_is_continued_and_no_file_is_replaced(recognizer, tmp_path, monkeypatch):
    for name in ("ace", "bed", "cab"):
        record(f"in/{name}.wav", name)

    def interrupted(clips):
        yield next(recognizer.transcribe_each(clips))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        stand_in = SimpleNamespace(transcribe_each=interrupted)
        patch.setattr(transcribe, "open_recognizer", lambda *_: stand_in)
        assert run("transcribe", "in", "--output-dir", "out").status == 130
    (tmp_path / "out/ace.txt").write_text("corrected")
    result = run("transcribe", "in", "--output-dir", "out")
    assert (result.status, result.err) == (0, 'skipped audio "in/ace.wav": "out/ace.txt" already exists\n')
    written = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert written == {"ace.txt": "corrected", "bed.txt": "bed\n", "cab.txt": "cab\n"}
    monkeypatch.setattr(transcribe, "open_recognizer", None)  # With nothing to do, none is loaded.
    again = run("transcribe", "in", "--output-dir", "out")
    assert (again.status, again.err.count("skipped")) == (0, 3)


@pytest.mark.parametrize(
    ("make", "status", "message"),
    [
        (lambda path: path.touch(), 0, "warning: skipped .* is empty"),
        (lambda path: (path.write_text("x"), os.utime(path, (0, 0))), 0, "warning: .* older than the rec"),
        (lambda path: path.mkdir(), 1, "error: .* is not a file"),
        (lambda path: path.symlink_to("gone"), 1, "error: .* is not a file"),
        (lambda path: (path.parent.rmdir(), path.parent.touch()), 1, "error: .* needs a folder"),
    ],
)
def test_an_output_from_something_else_is_named_and_stops_no_other(tmp_path, make, status, message):
    record("in/a/a.wav", "ace")
    record("in/b/b.wav", "bed")
    (tmp_path / "out/a").mkdir(parents=True)
    make(tmp_path / "out/a/a.txt")
    result = run("transcribe", "in", "--output-dir", "out")
    assert result.status == status and re.fullmatch(f"{message}.*\n", result.err)
    assert (tmp_path / "out/b/b.txt").read_text() == "bed\n"


def test_neither_a_pipes_output_nor_a_file_that_appears_meanwhile_is_replaced(
    recognizer, tmp_path, monkeypatch
):
    record("a.wav", "ace")
    for status in (0, 1):
        content = io.BytesIO((tmp_path / "a.wav").read_bytes())
        monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=bool, buffer=content))
        assert run("transcribe", "-", "--output-dir", "out").status == status

    def meanwhile(options):
        (tmp_path / "out/a.txt").write_text("another's")
        return recognizer

    monkeypatch.setattr(transcribe, "open_recognizer", meanwhile)
    assert run("transcribe", "a.wav", "--output-dir", "out").status == 1
    assert (tmp_path / "out/a.txt").read_text() == "another's"


def test_names_too_long_for_their_suffix_are_shortened_apart_and_found_again(tmp_path):
    for text in ("ace", "bed"):
        record(f"in/xx{'语' * 82}{text}.wav", text)
    command = ("transcribe", "in", "--format", "jsonl", "--output-dir", "out")
    result = run(*command)
    assert (result.status, result.err.count("shortened")) == (0, 2)
    written = list((tmp_path / "out").glob(f"xx{'语' * 79}-*.jsonl"))
    assert sorted(json.loads(path.read_text())["text"] for path in written) == ["ace", "bed"]
    assert run(*command).err.count("skipped") == 2


def test_align_writes_each_format(tmp_path):
    (first, second) = record("my talk.wav", "ace bed")
    (tmp_path / "said.txt").write_text('Ace,\r\n"bed"', encoding="utf-16")
    words = json.loads(run("align", "my talk.wav", "said.txt").out)["words"]
    assert [(w["word"], w["start"], w["end"]) for w in words] == [("Ace,", *first), ('"bed"', *second)]
    lines = run("align", "my talk.wav", "ace bed", "--format", "ctm").out.splitlines()
    assert lines[0].split()[:5] == ["my_talk", "1", "0.200", "0.220", "ace"]
    grid = run("align", "my talk.wav", "said.txt", "--format", "textgrid").out
    assert re.findall("text = (.*)", grid) == ['""', '"Ace,"', '""', '"""bed"""', '""']
    assert "sayd.txt: cannot be read" in run("align", "my talk.wav", "sayd.txt").err


def test_cut_utterances_say_what_their_manifest_says(recognizer, tmp_path):
    record("talk.wav", "ace bed fad cab", pause=2)
    result = run("align", "talk.wav", "Ace bed 7 fad cab.", "--cut", "cuts")
    rows, doubtful = (
        list(map(json.loads, (tmp_path / f"cuts/{name}.jsonl").read_text().splitlines()))
        for name in ("manifest", "doubtful")
    )
    assert [row["text"] for row in rows + doubtful] == ["Ace", "cab.", "bed 7 fad"]
    heard = recognizer.transcribe(f"cuts/{row['audio']}" for row in rows + doubtful)
    assert [each.text for each in heard] == ["ace", "cab", "bed fad"]
    assert "doubtful.jsonl: 1 utterances" in result.err
    assert run("inspect", "cuts/manifest.jsonl").status == 0


def test_speech_that_the_text_omits_is_listed_and_not_offered_to_train_on(tmp_path):
    times = record("talk.wav", "ace bed fad cab")
    result = run("align", "talk.wav", "ace fad cab", "--cut", "cuts")
    (omitted,) = json.loads(result.out)["untranscribed"]
    assert (omitted["word"], omitted["start"], omitted["end"]) == ("bed", *times[1])
    assert "no words for the speech at 0.7 to 0.9 s" in result.err
    assert [path.name for path in (tmp_path / "cuts").glob("*.jsonl")] == ["doubtful.jsonl"]
    assert "untranscribed" not in run("transcribe", "talk.wav", "--format", "jsonl").out


def test_align_and_its_cuts_read_the_chosen_track(tmp_path):
    sounds = [say([text], [0.2])[0] for text in ("ace", "bed")]
    (tmp_path / "two.mka").write_bytes(with_tracks(sounds, RATE, container="matroska", codec="pcm_s16le"))
    result = run("align", "two.mka", "bed", "--track", 1, "--cut", "cuts")
    assert json.loads(result.out)["words"][0]["confidence"] > 0.9
    assert run("transcribe", "cuts/two-00001.wav").out == "bed\n"
    assert "no sound track 2" in run("align", "two.mka", "bed", "--track", 2).err


def test_subtitles_fit_a_line_last_a_while_and_hold_no_markup():
    texts = [*"你好" * 30, "x" * 100, "<i>", "-->", "{\\an8}"]
    srt = subtitles([Word(text, n // 9, n // 9, 1) for n, text in enumerate(texts)], "srt")
    cues = [block.split("\n") for block in srt.strip().split("\n\n")]
    assert max(cell_len(text) for *_, text in cues) == 42
    assert re.sub("[ \N{WORD JOINER}]", "", "".join(text for *_, text in cues)) == "".join(texts)
    assert not any(re.search(r"<i|-->|\{\\", text) for *_, text in cues)
    times = [span.split(" --> ") for _, span, _ in cues]
    assert all(start < end for start, end in times) and list(itertools.chain(*times)) == sorted(
        itertools.chain(*times)
    )


def test_a_textgrids_intervals_tile_the_recording_though_words_have_no_length():
    grid = textgrid([Word("a", 1, 1, 1), Word("b", 1, 1, 1), Word("c", 1, 2, 1)], 3)
    starts, ends = (list(map(float, re.findall(f"{name} = (.*)", grid)[2:])) for name in ("xmin", "xmax"))
    assert (starts, ends) == ([0, 1, 1.001, 1.002, 2], [1, 1.001, 1.002, 2, 3])


@pytest.mark.parametrize("text", ["bad.tx", "face.trn", "./my cab/bed", "bad/", "a bad.docx", "-"])
def test_a_missing_transcript_file_is_not_aligned_as_words(text):
    record("a.wav", "ace bed")
    result = run("align", "a.wav", text)
    assert (result.status, result.out) == (1, "")
    assert re.fullmatch(f"error: ({re.escape(text.strip('./'))}|TEXT cannot|\\./).*\n", result.err)


def test_a_transcript_in_markup_is_refused_and_a_sentence_is_not(tmp_path):
    record("a.wav", "ace bed")
    (tmp_path / "a.json").write_text('{"text": "ace bed"}')
    assert "give plain text" in run("align", "a.wav", "a.json").err
    for text in ("ace.", "a.b.c.", "ace/bed cab", "... ace"):
        assert json.loads(run("align", "a.wav", text).out)["text"] == text


def test_an_empty_name_is_not_the_working_folder_and_an_impossible_one_stops_no_other():
    record("a.wav", "ace")
    assert "AUDIO is empty" in run("transcribe", "").err
    result = run("transcribe", "x" * 300, "a.wav")
    assert (result.status, result.out) == (1, "\nace\n")


def test_a_recording_whose_name_is_not_utf8_is_cut(tmp_path):
    record("a.wav", "ace bed")
    (tmp_path / "a.wav").rename(name := os.fsdecode(b"caf\xe9.wav"))
    assert run("align", name, "ace bed", "--cut", "cuts").status == 0
    assert (tmp_path / "cuts" / json.loads((tmp_path / "cuts/manifest.jsonl").read_text())["audio"]).exists()
