import numpy as np
import pytest

from jaxspeech.core.policy import Precision
from jaxspeech.inference.recognizer import Recognizer
from jaxspeech.inference.recordings.batches import Batcher
from jaxspeech.ops.packing import Packable, by_frame
from tests.models.chunked import babble, chunked_bundle
from tests.models.examples import EXAMPLES


@pytest.mark.parametrize("name", ["transducer0", "transducer1"])
def test_packed_batches_hold_each_clip_once_within_their_capacity(name):
    family, config = EXAMPLES[name]
    model, generator = family.model(config, 7, 2), np.random.default_rng(0)
    sizes = np.array([0, 1, 160, 960_000, *generator.integers(48_000, 240_000, 200)], np.int32)
    frames = np.asarray(model.output_lengths(sizes))
    batches = list(Batcher(model, None)([np.zeros(size, np.float32) for size in sizes]))
    assert sorted(index for chosen, _ in batches for index in chosen) == list(range(len(sizes)))
    computed = 0
    for chosen, batch in batches:
        rows, width = batch.audio.values.shape
        assert batch.audio.lengths.tolist() == [*sizes[chosen], *[0] * (rows - len(chosen))]
        capacity = batch.capacity or rows * model.most_frames(width)
        assert frames[chosen].sum() <= capacity
        computed += capacity
    assert computed < 1.05 * frames.sum()
    assert len({(batch.audio.values.shape, batch.capacity) for _, batch in batches}) <= 12


def test_frames_past_a_wrong_capacity_are_not_numbers():
    values, lengths = np.arange(6, dtype=np.float32).reshape(2, 3, 1), np.array([2, 2], np.int32)
    found = by_frame(lambda frames: frames + 1, Packable(values, lengths, 3))
    np.testing.assert_array_equal(found[:, :2, 0], [[1, 2], [4, np.nan]])


@pytest.mark.slow
def test_a_clip_has_the_same_words_in_a_packed_batch_as_alone():
    recognizer = Recognizer(bundle := chunked_bundle("tdt"), Precision())
    clips = [babble(size, seed=size) for size in (17_000, 31_000, 20_001)]
    assert [batch.capacity for _, batch in Batcher(bundle.structure().model, None)(clips * 2)] == [150]
    for together, clip in zip(recognizer.transcribe(clips * 2, 16000), clips * 2, strict=True):
        (alone,) = recognizer.transcribe([clip], 16000)
        assert alone.words
        assert [(word.word, word.start) for word in together.words] == [
            (w.word, w.start) for w in alone.words
        ]
