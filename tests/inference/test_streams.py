from dataclasses import replace

import numpy as np
import pytest
import soxr

from jaxspeech import Emissions, InputError, Padded, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.inference.growing_transcript import GrowingTranscript
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.transcript import DecodedRow, timed_words, transcript_of
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.pieces import PieceTokenizer
from tests.models.chunked import TOKENIZER, babble, chunked_bundle
from tests.models.paraformer.test_streaming import assert_same


@pytest.mark.slow
def test_streams_in_a_batch_come_and_go_and_fail_alone():
    recognizer = Recognizer(chunked_bundle("conformer"), Precision())
    wide, narrow = babble(16000), soxr.resample(babble(15000, 1), 16000, 8000)
    first, second = recognizer.stream(16000), recognizer.stream(8000)
    early = first.feed(wide[:5000]).text

    results = recognizer.feed_streams({first: wide[5000:9000], second: np.nan * narrow}, finish=[second])
    assert "NaN" in str(results[second])
    assert results[first].text.startswith(early) and results[first].text != early

    results = recognizer.feed_streams({first: wide[9000:], second: narrow}, finish=iter([first]))
    assert_same(results[first], recognizer.transcribe([wide], 16000)[0])
    results = recognizer.feed_streams({first: wide}, finish=[second])
    assert "has ended" in str(results[first])
    assert_same(results[second], recognizer.transcribe([narrow], 8000)[0])

    sound = recognizer.stream(16000)
    recognizer.parameters = recognizer.parameters | {"head.bias": np.nan * recognizer.parameters["head.bias"]}
    broken = recognizer.stream(16000)
    results = recognizer.feed_streams({broken: wide[:5000], sound: wide[:5000]})
    assert "not finite" in str(results[broken]) and results[sound].text == early


def test_options_that_a_stream_cannot_honour_are_refused():
    bundle = chunked_bundle("conformer")
    for search in (choose_search(bundle, "beam"), choose_search(bundle, beam=2)):
        with pytest.raises(InputError, match="decodes greedily"):
            Recognizer(bundle, Precision(), search=search).stream(16000)
    tdt = chunked_bundle("tdt")
    with pytest.raises(InputError, match="decodes greedily"):
        Recognizer(tdt, Precision(), search=choose_search(tdt, hotwords=["ab"])).stream(16000)
    with pytest.raises(InputError, match="write feed_streams"):
        Recognizer(bundle, Precision()).feed_streams([babble(100)])


@pytest.mark.parametrize(
    "tokenizer",
    [
        TOKENIZER,
        replace(TOKENIZER, tokens=(*TOKENIZER.tokens, "a b", " c")),
        PieceTokenizer(("<blank>", "a", "b@@", "cat", "3", "\u4e00", "<unk>"), 0, Normalizer()),
    ],
    ids=["characters", "tokens_that_span_words", "joined_letters"],
)
def test_a_growing_transcript_equals_one_built_at_once_and_rereads_only_its_end(tokenizer, monkeypatch):
    generator = np.random.default_rng(0)
    ids = generator.integers(1, len(tokenizer), 400, np.int32)
    frames, confidences = np.cumsum(generator.choice([0, 0, 0, 1, 5], 401)), generator.random(400)
    ends = np.maximum(frames[1:], frames[:-1] + 1)  # A transducer's tokens may share a frame.

    def tokens(part):
        found = Padded.tree_unflatten(None, (ids[part], np.int32(len(ids[part]))))
        return Emissions(found, frames[:-1][part], ends[part], confidences[part], np.True_)

    read, words = [], type(tokenizer).words
    monkeypatch.setattr(type(tokenizer), "words", lambda self, ids: read.append(len(ids)) or words(self, ids))
    growing, reread = GrowingTranscript(tokenizer, 0.04), 0
    for end in range(4, 401, 4):
        seconds = 0.04 * (frames[end] - 12)  # A TDT's token may end after the audio heard so far.
        read.clear()
        growing.extend(tokens(slice(end - 4, end)), seconds)
        reread = max(reread, *read)
        whole = timed_words(DecodedRow(tokens(slice(end))), tokenizer, 0.04, seconds)
        assert growing.transcript == transcript_of(whole, tokenizer)
    assert reread < 100
