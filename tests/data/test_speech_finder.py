from dataclasses import replace

import numpy as np
import pytest

from jaxspeech import Recognizer, Word
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio import read_audio
from jaxspeech.data.formants import Voice, speak
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.speech_finder import RATE, find_speech
from jaxspeech.inference.recordings.pauses import without_pauses
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer

TIMES = np.arange(12 * RATE) / RATE
HISS = np.random.default_rng(0).standard_normal(len(TIMES))


def tone(hertz):
    return 0.3 * np.sin(2 * np.pi * np.cumsum(hertz + 0 * TIMES) / RATE)


def digit():
    samples = speak(["nine"], Voice(120, 1, 1), np.random.default_rng(0)).astype(np.float32)
    return samples[np.argmax(abs(samples) > 0.1 * abs(samples).max()) :]


SOUNDS = {
    "nothing": HISS[:0],
    "silence": 0 * HISS,
    "loud hiss": 0.3 * HISS,
    "brief hiss": 0.1 * HISS[: RATE // 2],
    "hum": sum(tone(60 * harmonic) / harmonic for harmonic in range(1, 12)),
    "a tone": tone(440),
    "beeps": tone(1000) * (TIMES % 1 < 0.5),
    "dialling": (tone(697) + tone(1209)) * (TIMES % 0.2 < 0.1),
    "a scale": tone(220 * 2 ** (TIMES // 0.4 / 12)),
    "clicks": 1.0 * (np.arange(len(TIMES)) % 8000 == 0),
}


@pytest.mark.parametrize("name", SOUNDS)
def test_no_speech_is_found_in(name):
    assert find_speech([np.float32(SOUNDS[name])]) == ([], len(SOUNDS[name]) / RATE)


@pytest.mark.parametrize("hiss", [0, 0.3])
def test_real_speech_is_found_where_it_is_however_the_audio_arrives(speech, hiss):
    rows = read_manifest(speech / "an4/test.jsonl").utterances[::13]
    clips = [np.pad(clip / clip.std(), 3 * RATE) for clip in (read_audio(row.clip, RATE) for row in rows)]
    clean = np.concatenate(clips)
    samples = np.float32(0.03 * (clean + hiss * np.resize(HISS, len(clean))))
    found, marked = find_speech([samples]), np.zeros(len(clean), bool)
    for span in found.spans:
        marked[slice(*span.in_samples(RATE))] = True
    assert marked[abs(clean) > 2].mean() > 0.999 and marked.mean() < 0.4
    assert find_speech(np.array_split(samples, 77)) == found


def test_any_family_can_decode_only_the_speech():
    family = FAMILIES["wav2vec2"]
    bundle = Bundle(family, family.examples[0], CharacterTokenizer.build(["a b"], Normalizer()), {})
    bundle = replace(bundle, parameters=bundle.structure().initialize(0))
    clips = [np.pad(digit()[:5000], 4 * RATE), np.float32(0.1 * HISS)]
    word, hiss = Recognizer(bundle, Precision(), find_speech=True).transcribe(clips, RATE)
    assert word.words and all(3.5 < each.start <= each.end < 5 for each in word.words)
    assert [(round(each.start), round(each.end)) for each in word.notices] == [(0, 4), (5, 8)]
    assert (hiss.text, [(each.start, each.end, each.kind) for each in hiss.notices]) == (
        "",
        [(0, 12, "skipped")],
    )


def test_a_word_gives_back_its_neighbours_tail_and_the_pause_after_it():
    sounding = sum((start <= TIMES) & (start + 0.48 > TIMES) for start in (0.96, 2.08, 3.2, 4.0))
    words = [
        Word("go", 10, 11.3, 1),
        Word("on", 11.3, 12.3, 1),
        Word("ce", 12.3, 12.5, 1),
        Word("4", 12.5, 14.3, 1),
    ]
    fitted = without_pauses(words, np.float32(0.1 * HISS * sounding), 10)
    expected = [(10.96, 11.44), (12.08, 12.3), (12.3, 12.56), (14.0, 14.3)]
    np.testing.assert_allclose([(word.start, word.end) for word in fitted], expected, atol=0.02)
