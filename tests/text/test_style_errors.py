# ruff: noqa: RUF001
from pathlib import Path

import pytest

from jaxspeech.data.utterance import Utterance
from jaxspeech.inference.evaluation import Evaluation
from jaxspeech.report.error_file import write_error_file
from jaxspeech.report.scores import figures, summary_lines
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.style_errors import count_style_errors
from jaxspeech.text.tokenizer import CharacterTokenizer


@pytest.mark.parametrize(
    ("said", "heard", "counts"),
    [
        ("Go left", "go lift", (1, 0, 0)),
        ("go, left.", "go left!", (0, 2, 0)),
        ("Go, left", "go left", (0, 0, 1)),
        ("a well-known fact", "a well known fact", (0, 2, 0)),
        ("он — врач", "он врач", (0, 1, 0)),
        ("we're at 3.5", "were at 35", (0, 0, 0)),
        ("go left", "", (0, 0, 0)),
        ("STRASSE", "straße", (1, 0, 0)),
        ("Işık İçin", "ışık için", (2, 0, 0)),
        ("你好，世界。", "你好世界", (0, 2, 0)),
    ],
)
def test_an_error_counts_only_if_the_words_are_right(said, heard, counts):
    assert count_style_errors([said], [heard]) == counts


def summarized(said, heard):
    row = Utterance(None, "a.wav", said, 1.0, None, Path("test.csv"), 2)
    evaluation = Evaluation([said], [heard], [], [row])
    return evaluation, figures(evaluation, CharacterTokenizer.build(["a"], Normalizer()))


def test_every_output_of_evaluate_has_the_counts(tmp_path):
    evaluation, found = summarized("Go, Ana now! Left", "go ana now lift")
    assert found["case_errors"] == found["punctuation_errors"] == found["case_and_punctuation_errors"] == 1
    line = "Case or punctuation alone: 3 of 4 word errors (case 1, punctuation 1, both 1)"
    assert line in summary_lines(evaluation, found)
    write_error_file(tmp_path / "errors.txt", evaluation, found)
    assert line in (tmp_path / "errors.txt").read_text()
    assert "alone" not in "".join(summary_lines(*summarized("go left", "go lift")))
