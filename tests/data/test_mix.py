import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile

from jaxspeech.data import loader
from jaxspeech.data.examples import Example
from jaxspeech.data.plan import BatchPlan, BatchSize, Bucket, Mix, PlannedBatch
from jaxspeech.data.utterance import Part, Utterance
from jaxspeech.io.loading import Position

SIZES = [300, 7, 93]
SAMPLES = np.random.default_rng(0).integers(1, 6, sum(SIZES)) * 8000


def mixed(weights, seed=0):
    mix = Mix(SIZES, weights, seed)
    return BatchPlan(SAMPLES, SAMPLES // 4000, BatchSize(200_000), 3, (0.9, 1.0), seed, mix)


def described(pairs, count):
    return [(b.utterances.tolist(), b.speeds.tolist(), after) for b, after in itertools.islice(pairs, count)]


@pytest.mark.parametrize("weights", [(1, 1, 1), (0.1, 0.6, 0.3), (1000, 1, 1), (1e308, 1e308, 1e-308)])
def test_each_set_gets_its_share_and_none_of_it_repeats_before_all_is_seen(weights):
    plan, counts = mixed(weights), np.zeros(sum(SIZES), int)
    shares = np.divide(weights, max(weights)) / np.divide(weights, max(weights)).sum()
    for epoch in range(10):
        for batch in plan.epoch(epoch):
            assert 0 < len(batch.utterances) <= batch.bucket.rows
            assert (SAMPLES[batch.utterances] / batch.speeds <= batch.bucket.samples).all()
            np.add.at(counts, batch.utterances, 1)
        for share, of_set in zip(shares, np.split(counts, np.cumsum(SIZES)[:-1]), strict=True):
            assert abs(of_set.sum() - share * sum(SIZES) * (epoch + 1)) <= 1
            assert np.ptp(of_set) <= 1


def test_a_new_plan_goes_on_from_any_position_as_the_first_would():
    whole = described(mixed((1, 2, 3)).after(Position()), 250)
    assert whole[-1][2].epoch >= 3
    ends = [index for index, (*_, after) in enumerate(whole[:-1]) if whole[index + 1][2].epoch > after.epoch]
    for index in [0, 40, 150, *ends]:
        plan, position = mixed((1, 2, 3)), whole[index][2]
        assert plan.ends_epoch(position) == (index in ends)
        assert described(plan.after(position), 249 - index) == whole[index + 1 :]
    assert described(mixed((1, 2, 3), seed=1).after(Position()), 5) != whole[:5]


def test_a_small_set_with_a_bucket_of_its_own_still_fills_its_batches():
    samples = np.array([8000] * 98 + [80_000] * 2)
    plan = BatchPlan(
        samples, samples // 4000, BatchSize(utterances=10), 2, (1.0,), 0, Mix([98, 2], [1, 1], 0)
    )
    assert [len(batch.utterances) for batch in plan.epoch(0)] == [10] * 10


def load(path, part=None):
    row = Utterance("u", str(path), "a", 0.5, None, Path("m.jsonl"), 1, part)
    planned = PlannedBatch(Bucket(1, 4000, 1), np.array([0]), np.array([1.0]))
    examples = [Example(row, np.array([1], np.int32))]
    return loader.Loader(examples, 8000, lambda bucket: [0]).load(planned, Position())


def test_the_loader_reads_a_rows_span_and_channel(tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, (16000, 2)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    loaded = load(tmp_path / "a.wav", Part(1.0, 1.5, (1,)))
    np.testing.assert_array_equal(loaded.batch.audio.values[0], samples[8000:12000, 1])


def test_the_loader_keeps_the_sound_of_channels_that_cancel(tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, 4000).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", np.stack([samples, -samples], axis=1), 8000, "FLOAT")
    np.testing.assert_array_equal(load(tmp_path / "a.wav").batch.audio.values[0], samples)


def test_a_file_far_longer_than_its_row_says_is_named_and_not_decoded_whole(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.zeros(600 * 8000, np.int16), 8000)
    decoded, decode = [], soundfile.SoundFile.buffer_read_into

    def counted(*arguments):
        decoded.append(decode(*arguments))
        return decoded[-1]

    monkeypatch.setattr(soundfile.SoundFile, "buffer_read_into", counted)
    (problem,) = load(tmp_path / "a.wav").unreadable
    assert problem == "m.jsonl:1: the audio lasts 600.00 s, not the 0.50 s stated for it"
    assert 0 < sum(decoded) < 120 * 8000
