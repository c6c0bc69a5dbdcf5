import logging

import numpy as np
import pytest

from jaxspeech import InputError, Keys, Padded, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.decode.greedy import with_hotwords
from jaxspeech.inference.search.options import choose_search
from jaxspeech.models.paraformer.config import HotwordsConfig, StreamingConfig
from jaxspeech.models.paraformer.phrases import draw_hotwords
from jaxspeech.text.hotwords import read_hotwords
from tests.models.paraformer.small import small_bundle


def test_drawn_spans_are_runs_of_the_rows_own_labels_that_do_not_overlap():
    rows, config = 3000, HotwordsConfig(True, shortest=2, longest=4, rate=0.6, double_rate=0.5, distractors=1)
    lengths = np.arange(rows, dtype=np.int32) % 15
    labels, others = Padded(np.tile(np.arange(14), (rows, 1)), lengths), np.full((rows, 4), 99)
    drawn = np.asarray(draw_hotwords(config, labels, others, Keys.derive(0, 0, np.arange(rows))))
    for entries, length in zip(drawn, lengths, strict=True):
        first, second, other = (entry[entry >= 0].tolist() for entry in entries)
        assert all(
            not span or (span == list(range(span[0], span[-1] + 1)) and span[-1] < length)
            for span in (first, second)
        )
        assert (not second or first[-1] < second[0]) and set(other) == {99}
    sizes = (drawn >= 0).sum(axis=-1)
    assert set(sizes.ravel()) == {0, 2, 3, 4}
    assert (sizes[lengths >= 2, 0] > 0).mean() == pytest.approx(0.6, abs=0.03)
    assert (sizes[lengths > 8, 1] > 0).mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("bonus", "expected"), [(0.5, [0, 0, 0, 0]), (1.6, [0, 1, 2, 0]), (9.0, [1, 2, 1, 2])]
)
def test_a_whole_hotword_is_written_where_the_bonus_makes_up_for_it(bonus, expected):
    scores = np.array(
        [[0, -5, -9, -30], [0, -1, -9, -30], [0, -5, -2, -30], [0, -0.1, -9, -30], [0, 0, 0, 0]], np.float32
    )
    logits = Padded(scores[None], np.array([4], np.int32))
    assert with_hotwords(logits, np.array([[1, 2], [3, -1]]), bonus)[0, :4].tolist() == expected


def test_hotwords_change_the_result_and_those_that_cannot_apply_are_named(clip, caplog):
    bundle = small_bundle(streaming=StreamingConfig())
    with caplog.at_level(logging.WARNING):
        useless, useful = (
            choose_search(bundle, None, None, words) for words in (["new york", " "], ["一丁", "七"])
        )
    assert useless.hotwords is None and len(caplog.messages) == 1
    assert caplog.messages[0].startswith('hotword "new york" cannot apply: characters outside the vocabulary')
    plain, biased = (
        Recognizer(bundle, Precision(), search=each).transcribe([clip], 16000) for each in (useless, useful)
    )
    assert plain != biased


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("joint", None, []), "model has greedy"),
        ((None, 4, []), "no beam"),
        ((None, None, ["一"]), "takes no hotwords"),
        ((None, None, "一"), "takes a list"),
    ],
)
def test_options_that_the_model_lacks_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        choose_search(small_bundle(hotwords=HotwordsConfig()), *arguments)


def test_a_list_or_a_file_as_people_save_it(tmp_path):
    assert read_hotwords("魔搭 iphone") == ["魔搭", "iphone"]
    assert read_hotwords("new york\N{FULLWIDTH COMMA}魔搭") == ["new york", "魔搭"]
    (tmp_path / "my words").write_bytes("new york\r\n魔搭".encode("utf-16"))
    assert read_hotwords(str(tmp_path / "my words")) == ["new york", "魔搭"]
    with pytest.raises(InputError, match=r"missing\.txt: cannot be read"):
        read_hotwords("missing.txt")
