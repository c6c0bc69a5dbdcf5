import itertools
import random
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech import InputError, Padded, Recognizer, Transcript, Word
from jaxspeech.core.policy import Precision
from jaxspeech.inference.alignment.cuts import cuts
from jaxspeech.inference.alignment.spelling import spell
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from tests.inference import tones
from tests.inference.tones import RATE, TOKENIZER, say
from tests.models.examples import with_variants


@pytest.fixture(scope="module")
def recognizer():
    return tones.recognizer()


def talk(seed, count):
    generator = random.Random(seed)
    words = ["".join(generator.choices("abcdef", k=generator.randint(1, 5))) for _ in range(count)]
    return words, [generator.choices([0, 0.4, 2, 70], [70, 24, 5, 0.5])[0] for _ in words]


def times_of(words):
    return [(word.start, word.end) for word in words]


@pytest.mark.parametrize("seed", range(2))
def test_a_long_recording_is_transcribed_and_aligned_to_its_true_times(recognizer, seed):
    words, pauses = talk(seed, 500)
    samples, times = say(words, pauses)
    for result in (*recognizer.transcribe([samples], RATE), recognizer.align(samples, " ".join(words), RATE)):
        assert result.text.split() == words
        np.testing.assert_allclose(times_of(result.words), times, atol=0.021)
        assert min(word.confidence for word in result.words) > 0.9


def test_a_transcript_with_a_passage_too_many_and_one_too_few_is_aligned_elsewhere(recognizer):
    words, pauses = talk(7, 600)
    samples, times = say(words, pauses)
    written = [*words[:150], *words[250:400], *["feed"] * 60, *words[400:]]
    found = recognizer.align(samples, " ".join(written), RATE).words
    assert [word.word for word in found] == written
    assert (flat := list(itertools.chain(*times_of(found)))) == sorted(flat)
    near = np.isclose(times_of([*found[:300], *found[360:]]), [*times[:150], *times[250:]], atol=0.021)
    assert near.all(axis=1).mean() > 0.98
    assert np.median([word.confidence for word in found[300:360]]) < 0.5


def test_words_keep_their_spelling_and_one_that_cannot_be_spelt_is_named(recognizer, caplog):
    samples, times = say(["cafe", "ab", "bad", "fed"], itertools.repeat(0.2))
    found = recognizer.align(samples, '"Café, 42 - BAD\nfed!"', RATE).words
    assert [word.word for word in found] == ['"Café,', "42 -", "BAD", 'fed!"']
    np.testing.assert_allclose(times_of(found[:1] + found[2:]), times[:1] + times[2:], atol=0.001)
    assert (found[1].start, found[1].end, found[1].confidence) == (*times[1], 0)
    assert 'cannot spell 1 of 4 words, such as "42 -"' in caplog.text


SPOKEN = ["face", "bad", "a", "cab", "deed", "fee", "bead", "dab"]


@pytest.mark.parametrize("omitted", [[], [0], [0, 1], [2], [3, 4], [7], [0, 2, 6, 7]])
def test_omitted_speech_is_reported_and_moves_no_word(recognizer, caplog, omitted):
    samples, times = say(SPOKEN, itertools.repeat(0.1))
    kept = [index for index in range(len(SPOKEN)) if index not in omitted]
    found = recognizer.align(samples, " ".join(SPOKEN[index] for index in kept), RATE)
    np.testing.assert_allclose(times_of(found.words), [times[index] for index in kept], atol=0.001)
    runs = [list(run) for gone, run in itertools.groupby(range(8), omitted.__contains__) if gone]
    assert [(each.word, each.start, each.end) for each in found.untranscribed] == [
        (" ".join(SPOKEN[run[0] : run[-1] + 1]), times[run[0]][0], times[run[-1]][1]) for run in runs
    ]
    assert ("has no words for the speech" in caplog.text) == bool(omitted)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("12 a cab deed fee bead dab", {"12": (0, 1)}),
        ("face bad a CA3985 bead 7", {"CA3985": (3, 5), "7": (7, 7)}),
        ("face bad a 1 23 4 dab", {"1": (3, 3), "23": (4, 5), "4": (6, 6)}),
        ("face bad a cab% fee bead $", {"cab%": (3, 4), "$": (7, 7)}),
        ("face bad a 340 cad dab", {"340": (3, 5)}),
    ],
)
def test_words_that_cannot_be_spelt_take_the_speech_in_their_place(recognizer, text, spans):
    # In the last case, "cad" is more like the number's first word than the word that was said for it.
    spoken = [*SPOKEN[:6], "bed", "dab"] if "cad" in text else SPOKEN
    samples, times = say(spoken, itertools.repeat(0.1))
    true = dict(zip(spoken, times, strict=True))
    true |= {word: (times[first][0], times[last][1]) for word, (first, last) in spans.items()}
    found = recognizer.align(samples, text, RATE)
    known = [word for word in found.words if word.word in true]
    assert times_of(known) == [true[word] for word in text.split() if word in true]
    assert not found.untranscribed


def test_a_number_does_not_take_an_omitted_passage_beside_it(recognizer):
    samples, times = say([*SPOKEN, "cafe", "ace"], [*[0.1] * 8, 0.8, 0.1])
    found = recognizer.align(samples, "1 ace", RATE)
    assert times_of(found.words) == times[8:]
    assert times_of(found.untranscribed) == [(times[0][0], times[7][1])]


def test_a_word_heard_with_other_letters_or_spaces_is_no_omission(recognizer):
    samples, _ = say(["deaf", "bead", "cabbed", "fa", "ce"], itertools.repeat(0.1))
    assert not recognizer.align(samples, "deaf bd cab bed face", RATE).untranscribed


def test_a_long_text_is_matched_in_parts_with_the_same_omissions(recognizer, monkeypatch):
    monkeypatch.setattr("jaxspeech.inference.alignment.completion._MOST_LETTER_PAIRS", 150**2)
    words, omitted = talk(3, 120)[0], [0, 31, 60, 90, 119]
    samples, times = say(words, itertools.repeat(0.1))
    found = recognizer.align(samples, " ".join(np.delete(words, omitted)), RATE)
    np.testing.assert_allclose(times_of(found.untranscribed), np.take(times, omitted, 0), atol=0.021)
    np.testing.assert_allclose(times_of(found.words), np.delete(times, omitted, 0), atol=0.021)


def test_a_model_of_phones_finds_omitted_words_even_with_greedy_search():
    entries = [Entry("GO", ("G", "OW")), Entry("NO", ("N", "OW")), Entry("SEE", ("S", "IY"))]
    phones = PhoneTokenizer.build(entries, Normalizer(), False, False)
    levels = [level for token in phones.encode("GO SEE NO") for level in (token, token, 0)]
    samples = np.repeat(np.float32(levels) / 10, tones.HOP)
    found = tones.recognizer(phones).align(samples, "GO NO", RATE)
    assert [(each.word, each.start, each.end) for each in found.untranscribed] == [("SEE", 0.12, 0.22)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0.1, 0.1, [("a b", True)]),
        (0.7, 0.1, [("a", False), ("b", True)]),
        (0.1, 0.7, [("a", True), ("b", False)]),
        (0.7, 0.7, [("a", False), ("b", False)]),
    ],
)
def test_a_cut_is_doubtful_unless_pauses_keep_untranscribed_speech_out(before, after, expected):
    words = [Word("a", 1, 2 - before, 1), Word("b", 3 + after, 4, 1)]
    found = list(cuts(words, 5, [Word("c", 2, 3, 1)]))
    assert [(" ".join(word.word for word in cut.words), cut.doubtful) for cut in found] == expected
    assert all(cut.doubtful or cut.end < 2 or cut.start > 3 for cut in found)


def test_the_wrong_transcript_is_warned_of_and_an_impossible_one_refused(recognizer, caplog):
    samples, _ = say(["ab", "ba", "ab", "ba"], itertools.repeat(0.2))
    recognizer.align(samples, "cd fe dd", RATE)
    assert "3 of 3 words were hardly heard" in caplog.text
    for text, cause in (
        ("ab " * 500, "too short for a transcript of 500"),
        (" ", "no words"),
        ("7", "no word"),
    ):
        with pytest.raises(InputError, match=cause):
            recognizer.align(samples, text, RATE)


def test_chinese_is_aligned_by_character_and_a_lexicons_words_by_pronunciation():
    chinese = spell("你好。ok 吗", PieceTokenizer.build(["你好吗ok"], Normalizer()))
    assert [(word.word, len(word.tokens)) for word in chinese] == [
        ("你", 1),
        ("好。", 1),
        ("ok", 2),
        ("吗", 1),
    ]
    phones = PhoneTokenizer.build([Entry("GO", ("G", "OW"))], Normalizer(), True, False)
    go, stop = spell("Go, stop", phones)
    assert [phones.tokens[token] for token in (*go.tokens, *go.gap)] == ["G", "OW", "SIL"]
    assert (stop.tokens, stop.whole) == ((), False)


@pytest.mark.parametrize("seed", range(5))
def test_cuts_hold_every_word_once_and_never_overlap(seed):
    words, pauses = talk(seed, 400)
    timed = [Word(word, *times, 1.0) for word, times in zip(words, say(words, pauses)[1], strict=True)]
    found = list(cuts(timed, timed[-1].end + 0.1))
    assert [word for cut in found for word in cut.words] == timed
    edges = [edge for cut in found for edge in (cut.start, cut.words[0].start, cut.words[-1].end, cut.end)]
    assert edges == sorted(edges)
    assert max(cut.end - cut.start for cut in found) <= 15


def test_a_cut_with_a_word_that_was_not_heard_is_doubtful():
    words = [Word("a", 0, 1, 0.9), Word("b", 5, 6, 0.9), Word("c", 6, 7, 0.9), Word("d", 7, 8, 0.01)]
    assert [cut.doubtful for cut in cuts(words, 9)] == [False, True]


@pytest.mark.parametrize(
    "case",
    with_variants(
        slow=["conformer0", "wav2vec20", "hybrid0", "paraformer0", "tdnn_lstm0", "transducer0", "whisper0"],
        long=[
            "wav2vec21",
            "hybrid1",
            "paraformer1",
            "paraformer2",
            "tdnn_lstm1",
            "transducer1",
            "transducer2",
        ],
    ),
)
def test_every_family_gives_ordered_times_that_ignore_padding(case, monkeypatch):
    family, config = case
    bundle = Bundle(family, config, TOKENIZER, {})
    structure = bundle.structure()
    generator, rate = np.random.default_rng(0), structure.model.sample_rate
    parameters = structure.initialize(0)
    samples = 0.1 * generator.standard_normal(int(1.5 * rate), np.float32)
    recognizer = Recognizer(replace(bundle, parameters=parameters), Precision.parse("f32"))
    # What random weights recognise would count as omitted speech, and be aligned too.
    monkeypatch.setattr(Recognizer, "transcribe", lambda *arguments, **options: [Transcript("", ())])
    words = recognizer.align(samples, "ab cd ee", rate).words
    edges = list(itertools.chain(*times_of(words)))
    assert edges == sorted(edges) and edges[0] < edges[-1] <= 1.5
    assert all(0 < word.confidence <= 1 for word in words)
    audio, ids = Padded.from_rows([samples]), Padded.from_rows([np.int32(TOKENIZER.encode("ab cd ee"))])
    unpadded = jax.jit(lambda weights: structure.bind(weights).align(audio, ids))(parameters)
    assert edges[-1] == pytest.approx(
        min(structure.model.frame_seconds * int(unpadded.ends[0, -1]), 1.5), abs=1e-3
    )


def test_a_model_that_writes_no_spaces_doubles_nothing_where_pieces_overlap(recognizer):
    generator = random.Random(0)
    phrases = ["".join(generator.choices("abcdef", k=count)) for count in (900, 40, 3, 700, 20, 500)]
    (result,) = recognizer.transcribe([say(phrases, itertools.repeat(0))[0]], RATE)
    assert result.text.replace(" ", "") == "".join(phrases)
    assert (flat := list(itertools.chain(*times_of(result.words)))) == sorted(flat)


def test_punctuation_before_the_first_word_keeps_its_spaces():
    assert [word.word for word in spell("- « bad » cab", TOKENIZER)] == ["- « bad »", "cab"]
