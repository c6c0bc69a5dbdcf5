"""Word times and alignment with a model that writes case and punctuation."""

import numpy as np
import pytest

from jaxspeech import Padded, Word
from jaxspeech.core.model import Emissions
from jaxspeech.inference.alignment.restyling import restyled
from jaxspeech.inference.alignment.spelling import spell
from jaxspeech.inference.transcript import DecodedRow, timed_words
from jaxspeech.text.parakeet_vocabulary import from_nemo
from tests.inference import tones
from tests.text.subword_models import nemo_model

TOKENIZER = from_nemo(nemo_model())


def speech(text):
    """Returns samples in which each full stop and comma comes a second late, and the words' own times."""
    levels, times = [], []
    for word in text.split():
        start, letters = len(levels), TOKENIZER.encode(word.rstrip(".,"))
        levels += [level for token in letters for level in (token, token, TOKENIZER.blank)]
        times.append((start, len(levels) - 1))
        for mark in TOKENIZER.encode(word)[len(letters) :]:
            levels += [*[TOKENIZER.blank] * 50, mark, TOKENIZER.blank]
    return np.repeat(np.float32(levels) / 10, tones.HOP), np.array(times) * tones.HOP / tones.RATE


@pytest.mark.parametrize(
    "written",
    [
        "THE FOX JUMPS THE DOG WAS THERE",
        "the fox jumps the dog was there",
        "The, fox . jumps the Dog was there",
    ],
)
def test_a_transcript_in_another_style_aligns_as_well_as_the_models_own(written):
    recognizer = tones.recognizer(TOKENIZER)
    samples, times = speech(spoken := "The fox jumps. The dog, was there.")
    (heard,), aligned = (
        recognizer.transcribe([samples], tones.RATE),
        recognizer.align(samples, written, tones.RATE),
    )
    assert (heard.text, aligned.text) == (spoken, written)
    assert min(word.confidence for word in aligned.words) > 0.9
    np.testing.assert_allclose([(word.start, word.end) for word in aligned.words], times, atol=1e-3)
    np.testing.assert_allclose([word.end for word in heard.words], times[:, 1], atol=1e-3)


def test_words_in_capitals_that_were_not_recognised_are_spelt_in_lower_case():
    heard = [Word(word, 0, 0, 1) for word in ("The", "bad", "cab.")]
    found = restyled(spell("THE A TAB CAB", TOKENIZER), heard, TOKENIZER)
    assert [TOKENIZER.decode(word.tokens + word.marks) for word in found] == ["The", "A", "tab", "cab."]


def test_words_that_end_on_one_frame_share_it():
    ids = np.int32(TOKENIZER.encode("the the the the"))
    starts, ends = np.array([2, 7, 7, 9]), np.array([8, 8, 8, 10])
    row = Emissions(Padded.tree_unflatten(None, (ids, np.int32(4))), starts, ends, np.ones(4), np.True_)
    words = timed_words(DecodedRow(row), TOKENIZER, 0.06, 1.0)
    assert [(word.start, word.end) for word in words] == [
        (0.12, 0.44),
        (0.44, 0.46),
        (0.46, 0.48),
        (0.54, 0.6),
    ]
