import io
import itertools

import av
import numpy as np
import pytest
from rich.cells import cell_len

from jaxspeech import Word
from jaxspeech.inference.subtitles import subtitles
from jaxspeech.inference.subtitles.broadcast import broadcast_cues
from jaxspeech.inference.subtitles.cues import Style
from tests.training.runs import run


def spoken(text, pace=0.3):
    """Times words evenly. A number in brackets is a pause of so many seconds."""
    words, time = [], 0.0
    for word in text.split():
        if not (is_pause := word.startswith("[")):
            words.append(Word(word, time, time + pace, 1.0))
        time += float(word.strip("[]")) if is_pause else pace
    return words


def random_talk(seed):
    generator, parts = np.random.default_rng(seed), []
    for _ in range(60):
        sentence = [
            "Word"[: 1 + generator.integers(4)] + "o" * generator.integers(6)
            for _ in range(generator.geometric(0.1))
        ]
        sentence = [
            word + generator.choice(["", ",", " [0.5]", " [1.5]"], p=[0.85, 0.1, 0.04, 0.01])
            for word in sentence
        ]
        parts += [*sentence, f"End{generator.choice(list('.?!'))}", f"[{generator.exponential(0.4)}]"]
    return spoken(" ".join(parts), generator.uniform(0.2, 0.45))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("style", [Style(), Style(1, 20, 1.5, 3.0, 12.0, 0.4)])
def test_cues_keep_every_word_and_every_rule(seed, style):
    cues = list(broadcast_cues(words := random_talk(seed), style))
    assert " ".join(line for cue in cues for line in cue.lines) == " ".join(word.word for word in words)
    rest, before, starts_sentence = iter(words), 0.0, True
    for cue, after in zip(cues, [*(cue.start for cue in cues[1:]), np.inf], strict=True):
        own = list(itertools.islice(rest, len(" ".join(cue.lines).split())))
        ends = [word.word.startswith("End") for word in own]
        assert not any(ends[:-1]) or (starts_sentence and ends[-1])
        assert len(cue.lines) <= style.lines and max(map(len, cue.lines)) <= style.columns
        assert before <= cue.start <= own[0].start + 1e-9 and own[-1].end <= cue.end
        assert min(style.shortest, after - before) - 1e-9 <= cue.end - cue.start <= style.longest + 1e-9
        wanted = min(len(" ".join(cue.lines)) / style.speed, style.longest)
        assert cue.end >= min(cue.start + wanted, after) - 1e-9
        assert all(later.start - word.end < style.pause for word, later in itertools.pairwise(own))
        before, starts_sentence = cue.end, ends[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It was late. Nobody came home.", ["It was late.", "Nobody came home."]),
        ("Yes. No. We shall see.", ["Yes. No. We shall see."]),
        ("Ask Dr. Lee at 5 p.m. today.", ["Ask Dr. Lee at 5 p.m. today."]),
        ('He said "go home now." Then we all left.', ['He said "go home now."', "Then we all left."]),
        (
            "When the rain had stopped, we walked down to the old harbour.",
            ["When the rain had stopped,|we walked down to the old harbour."],
        ),
        (
            "When the last of the winter rain had finally stopped, "
            "we walked down [0.5] to see the boats in the harbour.",
            [
                "When the last of the winter|rain had finally stopped,",
                "we walked down to see|the boats in the harbour.",
            ],
        ),
        (
            "we walked down to the old harbour [0.6] "
            "and looked at all of the boats that lay there in the rain",
            [
                "we walked down to the old harbour",
                "and looked at all of the boats|that lay there in the rain",
            ],
        ),
    ],
)
def test_breaks_come_at_sentences_then_clauses_then_pauses(text, expected):
    assert ["|".join(cue.lines) for cue in broadcast_cues(spoken(text), Style())] == expected


def test_reading_time_does_not_take_the_pause_that_a_brief_cue_needs():
    question = spoken("Did you really remember to bring the tickets with you?", 0.2)
    later = [Word(word.word, word.start + 3.35, word.end + 3.35, 1) for word in spoken("Long " * 30)]
    cues = list(broadcast_cues([*question, Word("Yes.", 3.05, 3.3, 1), *later], Style()))
    assert cues[1].lines == ["Yes."] and cues[1].end - cues[1].start == pytest.approx(5 / 6)


def test_chinese_breaks_at_its_own_marks_and_counts_two_columns_a_character():
    first, second = (
        "今天天气很好" * 5 + "\N{IDEOGRAPHIC FULL STOP}",
        "好\N{FULLWIDTH COMMA}AI走吧\N{IDEOGRAPHIC FULL STOP}",
    )
    cues = list(broadcast_cues([Word(first + second, 0, 8, 1)], Style()))
    assert ["".join(cue.lines) for cue in cues] == [first, second]
    assert max(cell_len(line) for cue in cues for line in cue.lines) <= 42


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_every_cue(kind):
    cues = list(broadcast_cues(words := random_talk(0), Style()))
    with av.open(io.BytesIO(subtitles(words, kind, Style()).encode())) as file:
        packets = [packet for packet in file.demux() if packet.size]
    assert [bytes(packet).decode().splitlines() for packet in packets] == [cue.lines for cue in cues]
    assert [packet.pts for packet in packets] == [round(1000 * cue.start) for cue in cues]
    assert subtitles([], kind, Style()) == subtitles([], kind)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--line-width", 30], "--line-width needs --format srt or vtt"),
        (["--format", "srt", "--subtitle-style", "simple", "--cue-lines", 2], "is not for --subtitle-style"),
        (["--format", "vtt", "--min-cue-seconds", 9], "is over --max-cue-seconds"),
    ],
)
def test_options_that_cannot_apply_are_refused(flags, message):
    assert message in run("transcribe", "a.wav", *flags).err
