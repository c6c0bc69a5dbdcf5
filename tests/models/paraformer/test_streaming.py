import itertools
from dataclasses import replace

import numpy as np
import pytest
import soxr

from jaxspeech import InputError, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.inference.search.options import choose_search
from jaxspeech.models.paraformer.config import StreamingConfig
from tests.models.paraformer.small import FAMILY, TOKENIZER, small_bundle

CHUNKS = {
    "overlapping": StreamingConfig(True, (3,), (4,), (1,), (2,), (2,)),
    "bare": StreamingConfig(True, (4,), (0,), (0,), (0,), (0,)),
}


@pytest.fixture(scope="module", params=["overlapping", pytest.param("bare", marks=pytest.mark.long)])
def recognizer(request):
    bundle = small_bundle(streaming=CHUNKS[request.param])
    return Recognizer(
        bundle, Precision(), search=choose_search(bundle, None, None, [TOKENIZER.decode([3, 4])])
    )


def streamed(recognizer, samples, sizes, rate=16000):
    stream, position, partial = recognizer.stream(rate), 0, []
    for size in itertools.cycle(sizes):
        if position >= len(samples):
            return partial, stream.finish()
        partial.append(stream.feed(samples[position : position + size]).text)
        position += size


def assert_same(found, expected):
    assert found.text == expected.text
    for ours, whole in zip(found.words, expected.words, strict=True):
        assert (ours.start, ours.end, ours.confidence) == pytest.approx(
            (whole.start, whole.end, whole.confidence), abs=2e-4
        )


def test_a_stream_that_ends_anywhere_gives_the_offline_transcript(recognizer, clip):
    clips = [clip[:length] for length in (1, 399, 400, 3760, 4080, *range(5000, 16000, 480))]
    transcripts = recognizer.transcribe(clips, 16000)
    assert len(set(transcripts[-1].text)) > 2
    for samples, expected in zip(clips, transcripts, strict=True):
        assert_same(streamed(recognizer, samples, [1000])[1], expected)


@pytest.mark.parametrize("sizes", [[10**6], [7, 0, 161, 1], [959, 4001]])
def test_the_size_of_the_pieces_changes_nothing_and_text_comes_early(recognizer, clip, sizes):
    partial, whole = streamed(recognizer, clip[:16000], sizes)
    assert_same(whole, recognizer.transcribe([clip[:16000]], 16000)[0])
    assert partial[-1] and all(whole.text.startswith(text) for text in partial)


def test_another_rate_and_streams_side_by_side(recognizer, clip):
    narrow = [soxr.resample(part, 16000, 8000) for part in (clip[:15000], clip[4000:19000])]
    streams = [recognizer.stream(8000) for _ in narrow]
    for start, (stream, samples) in itertools.product(range(0, 7500, 300), zip(streams, narrow, strict=True)):
        stream.feed(samples[start : start + 300])
    for stream, expected in zip(streams, recognizer.transcribe(narrow, 8000), strict=True):
        assert_same(stream.finish(), expected)
        assert stream.latency_seconds > recognizer.stream(16000).latency_seconds


@pytest.mark.slow
def test_a_batch_of_streams_gives_each_its_offline_transcript(recognizer, clip):
    clips = {recognizer.stream(16000): part for part in (clip[:16000], clip[6000:15000])}
    recognizer.feed_streams({stream: part[: len(part) // 2] for stream, part in clips.items()})
    found = recognizer.feed_streams({stream: part[len(part) // 2 :] for stream, part in clips.items()}, clips)
    for stream, expected in zip(clips, recognizer.transcribe(clips.values(), 16000), strict=True):
        assert_same(found[stream], expected)


def test_the_first_step_runs_when_the_stated_latency_has_passed(recognizer, clip):
    stream = recognizer.stream(16000)
    needed = round(stream.latency_seconds * 16000)
    early = needed - 81  # Without look-ahead, the first window is 80 samples shorter than a stride.
    stream.feed(clip[:early])
    assert stream.step_seconds == 0
    stream.feed(clip[early:needed])
    assert stream.step_seconds > 0


def test_misuse_is_refused(recognizer):
    stream = recognizer.stream(16000)
    with pytest.raises(InputError, match="mono pieces"):
        stream.feed(np.zeros((2, 2)))
    assert stream.finish().text == ""
    with pytest.raises(InputError, match="has ended"):
        stream.feed(np.zeros(5))
    with pytest.raises(InputError, match="cannot stream"):
        Recognizer(small_bundle(streaming=StreamingConfig()), Precision()).stream(16000)
    with pytest.raises(ValueError, match=r"streaming needs cmvn=global$"):
        replace(FAMILY.examples[0], cmvn="utterance")
