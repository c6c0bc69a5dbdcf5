# ruff: noqa: RUF001
import pytest

from jaxspeech.text.style_errors import count_style_errors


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
