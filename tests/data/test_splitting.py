import random
from collections import Counter
from pathlib import Path

import pytest

from jaxspeech import InputError
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.splitting import hold_out, split_by_speaker
from jaxspeech.data.utterance import Part, Utterance


def corpus(speakers):
    return [
        Utterance(f"u{line}", "a.wav", f"a{line}", 0.1, speaker, Path("m.jsonl"), line)
        for line, speaker in enumerate(speakers)
    ]


def evenly(speakers, rows=400):
    return corpus(f"s{line % speakers}" for line in range(rows))


def voices(rows):
    return {row.speaker for row in rows}


def random_corpus(generator):
    sizes = [generator.choice([1, 3, 10, 60]) for _ in range(generator.randint(3, 30))]
    names = [name for size in sizes for name in [f"{generator.random()}"] * size]
    return corpus(generator.sample(names, len(names)))


@pytest.mark.parametrize(("speakers", "held"), [(40, 20), (8, 50), (5, 80)])
def test_whole_speakers_are_held_out_and_named(speakers, held):
    split = hold_out(evenly(speakers), 0.05)
    assert (len(split.train), len(split.valid)) == (400 - held, held)
    assert not voices(split.train) & voices(split.valid)
    assert all(f'"{speaker}"' in split.describe() for speaker in voices(split.valid))


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (evenly(4), "too few to spare one"),
        (evenly(1), "the same speaker"),
        (corpus([None, *map(str, range(399))]), "1 of 400 rows name no speaker"),
    ],
)
def test_utterances_are_held_out_otherwise_and_the_reason_is_given(rows, reason):
    split = hold_out(rows, 0.05)
    assert (len(split.train), len(split.valid), split.speakers) == (380, 20, ())
    assert reason in split.describe()


def test_a_speaker_of_one_utterance_is_not_the_whole_validation_set():
    assert len(hold_out(corpus(["rare", *"abcdefg" * 50]), 0.05).valid) == 50
    assert len(hold_out(corpus(["rare", *"ab" * 200]), 0.05).valid) == 20


def test_a_speaker_too_long_to_transcribe_at_each_validation_is_not_held_out():
    assert len(hold_out(evenly(10, 50_000), 0.05).valid) == 2000


def test_a_tiny_corpus_is_all_for_training():
    assert hold_out(evenly(2, 2), 0.05).valid == []


def test_the_first_rule_still_picks_the_rows_that_it_did():
    assert [row.line for row in hold_out(evenly(8, 80), 0.05, rule=1).valid] == [9, 32, 63, 67]
    assert [row.line for row in hold_out(evenly(40, 80), 0.05, rule=1).valid] == [35, 39, 75, 79]


@pytest.mark.parametrize("seed", range(40))
def test_any_corpus_is_split_with_no_row_lost_and_no_speaker_in_two_parts(seed):
    generator = random.Random(seed)
    rows = random_corpus(generator)
    shares = {name: generator.uniform(0.001, 0.49) for name in ("valid", "test")}
    parts = split_by_speaker(rows, shares)
    assert sorted(row.line for part in parts.values() for row in part) == list(range(len(rows)))
    assert all(parts.values())
    assert sum(len(voices(part)) for part in parts.values()) == len(voices(rows))
    shuffled = split_by_speaker(generator.sample(rows, len(rows)), shares)
    assert all(set(shuffled[name]) == set(part) for name, part in parts.items())
    split = hold_out(rows, 0.05)
    assert Counter(split.train + split.valid) == Counter(rows)
    assert len(split.valid) <= 0.2 * len(rows)
    assert not (split.speakers and voices(split.train) & voices(split.valid))


@pytest.mark.parametrize("rows", [evenly(100), evenly(1), corpus([None] * 400)])
def test_the_parts_have_their_shares_where_the_speakers_allow(rows):
    parts = split_by_speaker(rows, {"valid": 0.1, "test": 0.2})
    assert {name: len(part) for name, part in parts.items()} == {"train": 280, "valid": 40, "test": 80}


def test_two_speakers_do_not_make_three_parts():
    with pytest.raises(InputError, match="2 speakers cannot be split into 3 parts"):
        split_by_speaker(evenly(2), {"valid": 0.1, "test": 0.1})


def test_a_fingerprint_tells_parts_apart_and_is_as_it_was_for_whole_files():
    (row,) = corpus(["a"])
    assert fingerprint([row]) == fingerprint([row._replace(part=Part())])
    assert fingerprint([row]).startswith("dbe352eff4070bf6")
    parts = [
        None,
        Part(1, 1.1),
        Part(2, 2.1),
        Part(channels=(0,)),
        Part(channels=(1,)),
        Part(command="cat a"),
    ]
    assert len({fingerprint([row._replace(part=part)]) for part in parts}) == len(parts)
