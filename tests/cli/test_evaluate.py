"""`jaxspeech evaluate`, with a recogniser that hears what each test tells it to."""

import base64
import io
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import jiwer
import numpy as np
import pytest
import soundfile

from jaxspeech import InputError, Transcript
from jaxspeech.cli import main
from jaxspeech.data.utterance import Clip, Part, Utterance
from jaxspeech.inference import evaluation
from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.report.utterances import utterance
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from jaxspeech.training.speech import word_errors
from jaxspeech.training.speech.config import TokenizerConfig
from jaxspeech.training.speech.vocabulary import choose_tokenizer
from tests.training.runs import run

LETTERS = "abcdefghijklmnopqrstuvwxyz"
LOWER = CharacterTokenizer.build([LETTERS], Normalizer(case="lower"))


class Following(CharacterTokenizer):
    follows_references = True


CASED = [LETTERS, LETTERS.upper(), "0123456789.,-'"]
FOLLOWING = Following.build(CASED, Normalizer())
PLAIN_ROWS = [
    ("RUB M A R Y", "Rub M-A-R-Y.", None),
    ("DON'T GO R U B", "Don't go, R.U.B.", None),
    ("ENTER TWENTY ONE", "Enter 21.", None),
]
ROWS = [
    ("go left now", "go lift now", "ana"),
    ("left turn", "lift turn here", "ana"),
    ("stop", "stop", "bo"),
    ("go on and on", "go and on", "bo"),
    ("", "oh", None),
]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Takes rows of reference, hypothesis and speaker."""

    def command(rows, *options, tokenizer=LOWER):
        for index in range(len(rows)):
            soundfile.write(tmp_path / f"{index}.flac", np.zeros(8000), 8000)

        def transcribe_each(clips, language):
            for heard in (rows[int(clip.path.stem)][1] for clip in clips):
                yield InputError("unreadable") if heard is None else Transcript(heard, ())

        lines = (
            {"id": f"u{index}", "audio": f"{index}.flac", "text": said}
            | ({"speaker": speaker} if speaker else {})
            for index, (said, _, speaker) in enumerate(rows)
        )
        (tmp_path / "data.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        recognizer = SimpleNamespace(transcribe_each=transcribe_each, _tokenizer=tokenizer, _search=None)
        monkeypatch.setattr("jaxspeech.cli.evaluate.open_recognizer", lambda options: recognizer)
        return run("evaluate", tmp_path / "data.jsonl", *options)

    return command


def test_totals_and_each_speaker_s_equal_jiwer_s(evaluate):
    found = json.loads(evaluate(ROWS, "--json").out)
    assert [row["speaker"] for row in found["speakers"]] == [None, "ana", "bo"]
    for ours in (found, *found["speakers"]):
        said, heard, _ = map(
            list, zip(*(row for row in ROWS if row[2] == ours.get("speaker", row[2])), strict=True)
        )
        theirs = jiwer.process_words(said, heard)
        assert (ours["wer"], ours["cer"]) == pytest.approx((100 * theirs.wer, 100 * jiwer.cer(said, heard)))
        assert all(ours[key] == getattr(theirs, key) for key in ("substitutions", "deletions", "insertions"))
    assert found["wer_interval"][0] < found["wer"] < found["wer_interval"][1]
    assert found["confusions"][0] == {"reference": "left", "hypothesis": "lift", "count": 2}
    assert found["normalizer"] == {"form": "NFKC", "case": "lower", "punctuation": "keep"}
    assert json.loads(evaluate(ROWS[::-1], "--json").out) == found


def test_an_utterance_that_fails_is_shown_and_the_others_keep_their_speakers(evaluate):
    result = evaluate([("a", None, "lost"), ("b c", "b", "ana"), ("d", "d", "bo\x1b")])
    lines = result.out.splitlines()
    assert result.status == 1 and "data.jsonl:1: unreadable" in result.err
    assert lines[0] == "WER 33.33%, CER 50.00% on 2 utterances, 3 words; 1 bad rows were not scored"
    assert [line.split() for line in lines[-2:]] == [
        ["ana", "1", "2", "0", "1", "0", "50.00%", "66.67%"],
        ["bo\\x1b", "1", "1", "0", "0", "0", "0.00%", "0.00%"],
    ]


def test_a_long_list_of_speakers_says_that_it_was_cut(evaluate):
    assert "worst 20 of 25 speakers" in evaluate([("a", "a", f"s{index}") for index in range(25)]).out


def test_unwritable_text_is_warned_of_until_the_advice_is_taken(evaluate):
    rows, plain = [("Go, Ana!", "go ana", None)], LOWER.with_normalizer(Normalizer())
    warned = evaluate(rows, tokenizer=plain)
    assert warned.out.startswith("WER 100.00%") and "Speaker" not in warned.out
    advice = " ".join(re.findall("consider (.*)", warned.err))
    assert advice == "--punctuation remove --case lower"
    for options in (advice, advice.replace("lower", "upper")):
        cured = evaluate(rows, *options.split(), tokenizer=plain)
        assert cured.out.startswith("WER 0.00%") and not cured.err
    assert evaluate([("Go", "go", None)], "--case", "keep").out.startswith("WER 100.00%")


def test_plain_references_are_scored_without_case_and_punctuation_in_every_output(evaluate, tmp_path):
    result = evaluate(PLAIN_ROWS, "--json", "--errors", tmp_path / "errors.jsonl", tokenizer=FOLLOWING)
    found, (ignored, digits) = json.loads(result.out), result.err.splitlines()
    assert found["wer"] == pytest.approx(100 * 2 / 13)
    assert (found["ignored"], found["digit_mismatches"]) == (["case", "punctuation"], 1)
    assert "without case and punctuation" in ignored and digits.startswith("1 of 3 rows have digits")
    assert '"hypothesis": "rub m a r y"' in (tmp_path / "errors.jsonl").read_text()
    assert "case lower, punctuation remove" in evaluate(PLAIN_ROWS, tokenizer=FOLLOWING).out


def test_flags_override_the_references_both_ways(evaluate):
    advice = re.search("give (.*)", evaluate(PLAIN_ROWS, tokenizer=FOLLOWING).err)[1]
    as_written = evaluate(PLAIN_ROWS, *advice.split(), tokenizer=FOLLOWING)
    assert as_written.out.startswith("WER 100.00%") and "scored without" not in as_written.err
    rows = [("Go, Ana.", "go Ana", None)]
    assert evaluate(rows, tokenizer=FOLLOWING).out.startswith("WER 100.00%")
    folded = evaluate(rows, "--case", "lower", "--punctuation", "remove", tokenizer=FOLLOWING)
    assert folded.out.startswith("WER 0.00%") and not folded.err


def test_other_cased_and_punctuated_vocabularies_are_scored_as_written(evaluate):
    result = evaluate(PLAIN_ROWS, tokenizer=CharacterTokenizer.build(CASED, Normalizer()))
    assert result.out.startswith("WER 100.00%") and not result.err


def test_validation_takes_its_rules_from_the_whole_set(monkeypatch):
    rows = [("Stop.", "stop", None), *PLAIN_ROWS]
    valid = [
        Utterance("u", heard, said, 1.0, None, Path("valid.jsonl"), line)
        for line, (said, heard, _) in enumerate(rows)
    ]
    recognizer = SimpleNamespace(
        transcribe_each=lambda clips, language: [Transcript(c.path.name, ()) for c in clips]
    )
    recognizer._search = None
    monkeypatch.setattr(word_errors, "Recognizer", lambda *_: recognizer)
    monkeypatch.setattr(word_errors, "choose_search", lambda _: None)
    monkeypatch.setattr(word_errors, "_AT_ONCE", 1)
    dataset = SimpleNamespace(valid=valid, fingerprints={"valid": ""}, bad_valid_rows=0)
    result = word_errors.WordErrorValidator(Mock(tokenizer=FOLLOWING), Mock(), dataset).validate(bool)
    assert result.record["valid_wer"] == pytest.approx(100 * 2 / 14)
    assert "scored without case and punctuation; 1 rows have digits" in result.summary
    assert [row["hypothesis"] for row in result.worst] == ["enter 21"]


@pytest.mark.parametrize(
    ("terminal", "options", "lines"), [(True, [], 1), (False, [], 0), (True, ["--model", DEFAULT_MODEL], 0)]
)
def test_better_models_are_named_only_on_a_terminal_without_model(
    monkeypatch, capsys, terminal, options, lines
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    main(["evaluate", "absent.jsonl", *options])
    out, err = capsys.readouterr()
    assert not out and err.count("--model parakeet") == lines


def test_text_outside_the_vocabulary_stays_in_the_reference_and_is_counted(evaluate):
    result = evaluate([("ne\u0301e \u00e9 \u00f8 \uff41", "nee a", None)])
    assert result.out.startswith("WER 75.00%") and '"\u00e9" (2), "\u00f8" (1)' in result.err


@pytest.mark.parametrize("kind", ["characters", "sentencepiece"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_vocabulary_of_one_case_takes_text_in_the_other(evaluate, kind, case):
    start = SimpleNamespace(family=SimpleNamespace(pretrains=bool), model_config=None, pretrained=None)
    tokenizer = choose_tokenizer(TokenizerConfig(kind=kind), start, [case("go on")])
    assert tokenizer.encode(case("go on").swapcase()) == tokenizer.encode(case("go on"))
    result = evaluate([(case("go on").swapcase(), case("go on"), None)], tokenizer=tokenizer)
    assert result.out.startswith("WER 0.00%") and not result.err


def test_mixed_text_names_its_metric_and_lines_up_by_display_width(evaluate, tmp_path):
    rows = [("我用 phone e\u0331\u0323 打", "我 ok phone e 打话 x\u200b", None)]
    tokenizer = CharacterTokenizer.build([LETTERS], Normalizer("none"))
    result = evaluate(rows, "--errors", tmp_path / "new/errors.txt", tokenizer=tokenizer)
    assert "5 words" in result.out and "mixed error rate" in result.out
    assert (tmp_path / "new/errors.txt").read_text("utf-8").splitlines()[-3:] == [
        "REF: 我 用 phone e\u0331\u0323 打 *** ***",
        "HYP: 我 ok phone e 打 话  x\\u200b",
        "        S        S    I   I",
    ]


def test_a_vocabulary_that_ignores_case_says_so(evaluate):
    tokenizer = PieceTokenizer.build(["我a"], Normalizer())
    result = evaluate([("我", "我", None)], "--json", "--case", "keep", tokenizer=tokenizer)
    assert json.loads(result.out)["normalizer"]["case"] == "lower" and "no effect" in result.err


def test_the_text_file_has_the_wrong_utterances_and_wraps_long_ones(evaluate, tmp_path):
    words = [first + second for first in LETTERS for second in LETTERS]
    evaluate([*ROWS, (" ".join(words), " ".join(words[1:]), None)], "--errors", tmp_path / "errors")
    text = (tmp_path / "errors").read_text()
    assert re.findall(r"jsonl:(\d): id (\w+)", text) == [(str(n + 1), f"u{n}") for n in (0, 1, 3, 4, 5)]
    assert "id u0, speaker ana" in text and re.search(r"\n2 +left +lift\n", text)
    lines = re.findall("REF: (.*)", text)[4:]
    assert " ".join(lines).split() == words and max(map(len, lines)) <= 100


@pytest.mark.parametrize("name", ["errors.txt", "errors.JSONL"])
def test_an_earlier_file_of_errors_is_replaced(evaluate, tmp_path, name):
    for rows in (ROWS, ROWS[:1]):
        assert evaluate(rows, "--errors", tmp_path / name).status == 0
    assert "u0" in (text := (tmp_path / name).read_text()) and "u1" not in text


def test_json_lines_have_every_scored_utterance(evaluate, tmp_path):
    evaluate(ROWS, "--errors", tmp_path / "errors.jsonl")
    records = list(map(json.loads, (tmp_path / "errors.jsonl").read_text().splitlines()))
    assert [(row["reference"], row["hypothesis"], row["speaker"]) for row in records] == ROWS
    assert records[3]["alignment"] == [["go", "go"], ["on", None], ["and", "and"], ["on", "on"]]
    assert (records[3]["deletions"], records[3]["words"], records[3]["id"]) == (1, 4, "u3")


@pytest.mark.parametrize("name", ["data.jsonl", "link.jsonl", "0.flac", "text", ".", "text/errors.txt"])
def test_a_bad_place_for_errors_is_refused_before_any_work(evaluate, tmp_path, name):
    (tmp_path / "text").write_text("u0 go left\n")
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "data.jsonl")
    evaluate(ROWS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = evaluate(ROWS, "--errors", tmp_path / name)
    assert (result.status, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def reported(clip):
    """The report's entry, by way of what a run stores."""
    (row,) = word_errors._worst(
        evaluation.Evaluation(["a"], ["b"], []), [word_errors._sound(Mock(clip=clip))]
    )
    return utterance(json.loads(json.dumps(row)))


def played(entry):
    return soundfile.read(io.BytesIO(base64.b64decode(re.search('base64,([^"]*)', entry)[1])))[0]


def test_the_report_plays_the_part_that_was_scored(tmp_path):
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, (48000, 2))
    soundfile.write(path := tmp_path / "call.wav", sound, 16000)
    np.testing.assert_allclose(played(reported(Clip(path, 1.0, 1.5, (1,)))), sound[16000:24000, 1], atol=1e-3)
    older = {"audio": str(path), "reference": "a", "hypothesis": "b"}
    np.testing.assert_allclose(played(utterance(older)), sound.mean(axis=1), atol=1e-3)
    assert "cannot be read" in utterance(older | {"start": "soon"})


def test_the_report_runs_no_command(tmp_path):
    assert "never runs" in reported(Clip(tmp_path / "wav.scp", command=f"touch {tmp_path}/ran"))
    assert not (tmp_path / "ran").exists()


def test_a_span_is_what_is_transcribed(tmp_path):
    row = Utterance("u", "call.wav", "a", 0.5, None, tmp_path / "data.jsonl", 1, Part(1.0, 1.5, (1,)))
    echo = SimpleNamespace(
        transcribe_each=lambda clips, language: [Transcript(repr(clip), ()) for clip in clips], _search=None
    )
    assert evaluation.evaluate(echo, [row], str).hypotheses == [repr(Clip(row.audio, 1.0, 1.5, (1,)))]
