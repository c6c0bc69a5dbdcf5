from pathlib import Path

import numpy as np
import soundfile

from jaxspeech.data.corpus import hold_out
from jaxspeech.data.loader import Example, Loader
from jaxspeech.data.manifest import Utterance
from jaxspeech.data.pieces import cut_at_pauses
from jaxspeech.data.plan import Bucket, PlannedBatch, Position


def utterance(line, speaker=None, audio=Path("a.wav")):
    return Utterance(f"u{line}", audio, f"a{line}", 0.1, speaker, Path("m.jsonl"), line)


def test_whole_speakers_are_held_out_when_there_are_many():
    train, valid = hold_out([utterance(line, f"s{line % 40}") for line in range(400)], 0.05)
    assert (len(train), len(valid)) == (380, 20)
    assert not {row.speaker for row in train} & {row.speaker for row in valid}


def test_utterances_are_held_out_when_speakers_are_few():
    train, valid = hold_out([utterance(line, f"s{line % 3}") for line in range(400)], 0.05)
    assert (len(train), len(valid), len({row.speaker for row in train})) == (380, 20, 3)


def test_a_tiny_corpus_is_all_for_training():
    assert hold_out([utterance(1), utterance(2)], 0.05)[1] == []


def test_the_loader_changes_speed_fills_rows_and_names_a_lost_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(800, 0.5), 8000)
    examples = [
        Example(utterance(line, audio=tmp_path / name), np.array([3, 4], np.int32))
        for line, name in enumerate(["a.wav", "b.wav"])
    ]
    planned = PlannedBatch(Bucket(3, 2100, 2), np.array([1, 0]), np.array([1.0, 0.8]))
    loaded = list(Loader(examples, 16000, 4).stream([(planned, Position(0, index)) for index in range(9)], 2))
    assert [each.position.batch for each in loaded] == list(range(9))
    batch = loaded[0].batch
    assert (batch.audio.lengths.tolist(), batch.labels.lengths.tolist()) == ([0, 2000, 0, 0], [0, 2, 0, 0])
    assert batch.utterances.tolist() == [-1, 0, -1, -1]
    assert list(loaded[0].unreadable) == [1]
    assert "b.wav" in loaded[0].unreadable[1]


def test_a_long_recording_is_cut_in_its_pauses_and_loses_nothing():
    samples = np.random.default_rng(0).standard_normal(100_000).astype(np.float32)
    for pause in range(0, 100_000, 9000):
        samples[pause : pause + 500] = 0
    pieces = cut_at_pauses(samples, 1000)
    np.testing.assert_array_equal(np.concatenate([piece for _, piece in pieces]), samples)
    assert all(start % 9000 < 500 and len(piece) <= 30_000 for start, piece in pieces)
    assert len(cut_at_pauses(samples[:60_000], 1000)) == 1
