import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile

from jaxspeech.data.examples import Example, encode_examples
from jaxspeech.data.loader import Loader
from jaxspeech.data.plan import BatchPlan, BatchSize, Bucket, PlannedBatch
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.loading import Position
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer
from tests.data.sounds import RATE, encoded, sweep


def utterance(line, speaker=None, audio="a.wav", text=None):
    return Utterance(
        f"u{line}", str(audio), f"a{line}" if text is None else text, 0.1, speaker, Path("m.jsonl"), line
    )


def test_the_loader_changes_speed_fills_rows_and_names_a_lost_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(800, 0.5), 8000)
    examples = [
        Example(utterance(line, audio=tmp_path / name), np.array([3, 4], np.int32))
        for line, name in enumerate(["a.wav", "b.wav"])
    ]
    planned = PlannedBatch(Bucket(3, 2100, 2), np.array([1, 0]), np.array([1.0, 0.8]))
    loaded = list(
        Loader(examples, 16000, lambda bucket: range(4)).stream(
            [(planned, Position(0, index)) for index in range(9)], 2
        )
    )
    assert [each.position.batch for each in loaded] == list(range(9))
    batch = loaded[0].batch
    assert (batch.audio.lengths.tolist(), batch.labels.lengths.tolist()) == ([0, 2000, 0, 0], [0, 2, 0, 0])
    assert batch.utterances.tolist() == [-1, 0, -1, -1]
    (problem,) = loaded[0].unreadable
    assert "b.wav" in problem
    own = Loader(examples, 16000, lambda bucket: [1, 3]).load(planned, Position())
    assert (own.batch.utterances.tolist(), own.unreadable) == ([0, -1], [])


def test_a_wrong_stated_length_is_reported_and_nothing_is_cut(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(8000, 0.5), 8000)
    loader = Loader(
        [Example(utterance(1, audio=tmp_path / "a.wav"), np.array([3], np.int32))], 8000, lambda bucket: [0]
    )
    roomy, tight = (
        loader.load(PlannedBatch(Bucket(1, room, 1), np.array([0]), np.array([1.0])), Position())
        for room in (8000, 7999)
    )
    assert (roomy.batch.audio.lengths.tolist(), tight.batch.audio.lengths.tolist()) == ([8000], [0])
    assert "duration says 0.10 s" in roomy.warnings[0]
    assert tight.unreadable == ["m.jsonl:1: the audio lasts 1.00 s, not the 0.10 s stated for it"]


@pytest.mark.parametrize("punctuation", ["keep", "remove"])
@pytest.mark.parametrize("kind", ["characters", "unigram", "bpe"])
def test_labels_packed_word_by_word_are_those_of_the_whole_text(kind, punctuation):
    generator, normalizer = np.random.default_rng(0), Normalizer(case="lower", punctuation=punctuation)
    characters = [*"abΣ'-, \t\u00a0\u00a8\u0301ﬁ" * 40, *map(chr, range(0x4E00, 0x4F20))]
    texts = ["".join(generator.choice(characters, generator.integers(20))) for _ in range(600)]
    tokenizer = (
        CharacterTokenizer.build(texts, normalizer)
        if kind == "characters"
        else SentencePieceTokenizer.build(texts, normalizer, 400, kind)
    )
    examples, problems = encode_examples(
        [utterance(1, text=text) for text in [*texts, "x a y"]], tokenizer, 1
    )
    assert problems == ['m.jsonl:1: characters outside the vocabulary: "x", "y"']
    assert [example.labels.tolist() for example in examples] == [tokenizer.encode(text) for text in texts]
    assert examples.label_counts().tolist() == [len(example.labels) for example in examples]


def test_batches_are_the_same_for_any_number_of_threads_whatever_their_memory_held(tmp_path):
    rows = []
    for line, name in enumerate(["flac", "mp3", "opus", "wav"] * 3):
        seconds = 0.3 + line / 20
        (path := tmp_path / f"{line}.{name}").write_bytes(encoded(name, sweep(seconds, 1 + line // 8)))
        rows.append(utterance(line, audio=path)._replace(seconds=seconds))
    rows[4].audio.write_bytes(rows[4].audio.read_bytes()[:-200])
    examples, _ = encode_examples(rows, CharacterTokenizer.build(["a0123456789"], Normalizer()), 1)
    plan = BatchPlan(examples.seconds() * RATE, examples.label_counts(), BatchSize(2 * RATE), 2, [0.9, 1], 0)

    def loaded(threads):
        loader = Loader(examples, RATE, lambda bucket: range(bucket.rows))
        return [
            ([leaf.tobytes() for leaf in jax.tree.leaves(each.batch)], each.position, each.unreadable)
            for each in loader.stream(itertools.islice(plan.after(Position()), 20), threads)
        ]

    alone = loaded(1)
    dirty = Loader(examples, RATE, lambda bucket: range(bucket.rows))
    for planned in plan.epoch(0):
        audio = dirty.load(planned, Position()).batch.audio
        assert not audio.values[~(np.arange(planned.bucket.samples) < audio.lengths[:, None])].any()
        audio.values[:] = np.nan
    assert alone == loaded(2) == loaded(16)
    assert any(unreadable for _, _, unreadable in alone)
