import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import InputError, Keys, Padded, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.decode.greedy import with_hotwords
from jaxspeech.inference.search.options import choose_search
from jaxspeech.models.paraformer.config import HotwordsConfig, StreamingConfig
from jaxspeech.models.paraformer.phrases import draw_hotwords, occurrences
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


def test_occurrences_are_those_of_a_search_by_hand():
    generator = np.random.default_rng(0)
    labels = Padded(generator.integers(3, size=(50, 9), dtype=np.int32), np.arange(50, dtype=np.int32) % 10)
    entries = generator.integers(3, size=(50, 4, 3), dtype=np.int32)
    entries[np.arange(3) >= generator.integers(4, size=(50, 4, 1))] = -1
    expected = np.zeros((50, 9, 4), bool)
    for row, entry, at in np.ndindex(50, 4, 9):
        phrase = [token for token in entries[row, entry] if token >= 0]
        if list(labels.values[row, : labels.lengths[row]][at : at + len(phrase)]) == phrase:
            expected[row, at : at + len(phrase), entry] = True
    np.testing.assert_array_equal(jax.jit(occurrences)(entries, labels), expected)


def test_attention_gets_a_gradient_from_guidance_while_the_bias_is_still_zero():
    bundle, labels = small_bundle(), Padded.from_rows([np.int32([3, 4, 5])])
    bundle.parameters["hotwords.mix.kernel"] *= 0
    entries, stream = (
        np.int32([[[4, 5], [6, -1]]]),
        np.random.default_rng(0).standard_normal((1, 3, 16), np.float32),
    )

    def losses(parameters):
        model = bundle.structure().bind(parameters)
        source = model.hotwords.source(entries)
        weights = model.hotwords.attention.log_weights(model.hotwords.norm(stream), source)
        guidance = model.hotwords.guidance_loss(stream, source, entries, labels)[0]
        spelling = model.hotwords.spelling_loss(model.decoder, source, entries)[0]
        return jnp.stack([model.hotwords(source, None)(stream, stream).sum(), guidance, spelling]), (
            guidance,
            weights,
        )

    gradients, (guidance, weights) = jax.jit(jax.jacrev(losses, has_aux=True))(bundle.parameters)
    assert [bool(each.any()) for each in gradients["hotwords.attention.query.kernel"][:2]] == [False, True]
    assert gradients["hotwords.mix.kernel"][2].any()
    np.testing.assert_allclose(
        guidance, -np.array(weights)[0, [0, 1, 2], :, [2, 0, 0]].mean(axis=-1).sum(), 1e-5
    )


@pytest.mark.long
def test_the_hotwords_of_a_call_give_what_those_of_loading_do(clip):
    bundle, words = small_bundle(streaming=StreamingConfig()), ["一丁", "七"]
    loaded = Recognizer(bundle, Precision(), search=choose_search(bundle, hotwords=words))
    plain = Recognizer(bundle, Precision())
    assert plain.transcribe([clip], 16000, hotwords=words) == loaded.transcribe([clip], 16000)
    assert loaded.transcribe([clip], 16000, hotwords=[]) == plain.transcribe([clip], 16000)
