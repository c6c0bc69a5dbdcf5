"""Whisper in the recogniser: options for each row, retries, notices, and long recordings."""

import json
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech import Emissions, InputError, Recognizer
from jaxspeech.cli import main
from jaxspeech.core.policy import Precision
from jaxspeech.decode.whisper.networks import Memory
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.windows.options import WindowOptions
from jaxspeech.inference.windows.slots import Programs
from jaxspeech.models.whisper.config import TokensConfig
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from tests.data.test_speech_finder import digit
from tests.models.whisper.small import FAMILY, noise, random_bundle

LETTERS = CharacterTokenizer.build(["abc"], Normalizer())
CONFIG = replace(FAMILY.examples[0], tokens=TokensConfig(positions=64, languages=3))
CONTROLS = Whisper(CONFIG, len(LETTERS), LETTERS.blank).controls
A, B, C, END, BEGIN, TIMED = *LETTERS.encode("abc"), CONTROLS.end, CONTROLS.no_times, CONTROLS.transcribe
GAP, TIME = LETTERS.word_gap()[0], CONTROLS.first_time
# Each script has a probability of no speech and, for the last token, the logits of those that may follow.
SCRIPTS = {
    "plain": (0.0, {BEGIN: {A: 0}, A: {GAP: 0}, GAP: {B: 0}}),
    "loop": (0.0, {BEGIN: {C: 0}, C: {A: 0, END: -4}, A: {B: 0}, B: {A: 0}}),
    "loop when cold": (0.0, {BEGIN: {A: 0}, A: {A: 0.1, END: 0}}),
    "doubt": (
        0.0,
        {BEGIN: {A: 0.1, B: 0, C: 0}, **{each: {END: 0.1, A: 0, B: 0, C: 0} for each in (A, B, C)}},
    ),
    "silence": (0.95, {BEGIN: {A: 0}}),
    "overflow": (0.0, {BEGIN: {A: np.nan}}),
    "cut off": (0.0, {TIMED: {TIME + 5: 0}, TIME + 5: {A: 0}, A: {TIME + 60: 0}, TIME + 60: {TIME + 70: 0}}),
}
SCRIPTS["doubt and silence"] = (0.7, SCRIPTS["doubt"][1])


class Scripted(Whisper):
    """Follows the script that the audio's peak picks. Its language is German, or Chinese in a short clip."""

    def listen(self, stepper, audio):
        script = jnp.round(10 * abs(audio.filled()).max(axis=1)) - 1
        frames = audio.lengths // 320
        return [Memory(script.reshape(-1, 1, 1, 1), jnp.float32(frames).reshape(-1, 1, 1, 1))], frames

    def first_impression(self, stepper, memory):
        script, frames = (array.ravel().astype(int) for array in memory[0])
        return CONTROLS.start + 2 + (frames > 50), jnp.array([each for each, _ in SCRIPTS.values()])[script]

    def stepper(self):
        table = np.full((len(SCRIPTS), CONTROLS.size, CONTROLS.size), -50, np.float32)
        table[..., END] = -20
        for logits, (_, script) in zip(table, SCRIPTS.values(), strict=True):
            for last, following in script.items():
                logits[last, list(following)] = list(following.values())
        return ScriptedStepper(table)

    def timed(self, stepper, listened, tokens):
        edges = listened.frames[:, None] * jnp.arange(tokens.values.shape[1] + 1) // tokens.lengths[:, None]
        return Emissions(tokens, edges[:, :-1], edges[:, 1:], edges, edges)


class ScriptedStepper(NamedTuple):
    table: np.ndarray

    def __call__(self, tokens, positions, seen, cache, audio):
        return self.table[audio[0].key.reshape(-1, 1).astype(int), tokens], cache

    def remembered(self, tokens, audio):
        return audio


def scripted(find_speech=False, beam=None, **options):
    bundle = Bundle(replace(FAMILY, model=Scripted), CONFIG, LETTERS, {})
    bundle = replace(bundle, parameters=bundle.structure().initialize(0))
    search = choose_search(bundle, beam=beam, windows=WindowOptions(**options))
    return Recognizer(bundle, Precision(), search=search, find_speech=find_speech)


def playing(script, seconds=1.5):
    return np.float32(0.1 + list(SCRIPTS).index(script) / 10) * np.resize(
        np.float32([1, -1]), int(16000 * seconds)
    )


def notices(transcript):
    return [(each.start, each.end, each.kind, each.reason.split(";")[0]) for each in transcript.notices]


def test_each_window_is_kept_retried_skipped_or_named_as_failed():
    names = [name for name in SCRIPTS if name != "cut off"]
    found = dict(zip(names, scripted().transcribe_each(map(playing, names), 16000), strict=True))
    assert (found["plain"].text, found["plain"].language, found["plain"].notices) == ("a b", "de", ())
    assert (found["loop"].text, notices(found["loop"])) == (
        "cab",
        [(0, 1.5, "failed", "the model repeats itself")],
    )
    assert set(found["loop when cold"].text) == {"a"} and not found["loop when cold"].notices
    assert found["doubt"].text and notices(found["doubt"]) == [
        (0, 1.5, "failed", "the model doubts its text")
    ]
    for name in ("silence", "doubt and silence"):
        assert (found[name].text, notices(found[name])) == (
            "",
            [(0, 1.5, "skipped", "the model hears no speech")],
        )
    assert "audio[5]: the model's output is not finite" in str(found["overflow"])


def test_a_loop_is_named_although_a_poor_hypothesis_ended_before_it():
    (found,) = scripted(beam=3, temperatures=[0]).transcribe([playing("loop")], 16000)
    assert (found.text, notices(found)[0][3]) == ("cab", "the model repeats itself")


def test_a_window_that_may_be_silent_does_not_decide_the_language():
    samples = np.concatenate([playing("doubt and silence", 2), playing("cut off", 0.5)])
    (found,) = scripted(sequential=True).transcribe([samples], 16000)
    assert (found.text, found.language) == ("a", "zh")


def test_a_sequential_window_resumes_at_its_last_closed_segment_with_its_text_as_the_prompt(monkeypatch):
    prompts, remember = [], Programs.remember
    monkeypatch.setattr(Programs, "remember", lambda *given: prompts.append(given[-1]) or remember(*given))
    (found,) = scripted(sequential=True, prompt="c").transcribe([playing("cut off", 3.7)], 16000)
    assert [(each.word, each.start, each.end) for each in found.segments] == [
        ("a", 0.1, 1.2),
        ("a", 1.3, 2.4),
        ("a", 2.5, 3.6),
    ]
    assert found.text == "a a a"
    assert prompts == [[CONTROLS.previous, C, *count * [TIME + 5, A, TIME + 60]] for count in range(3)]


def test_speech_is_packed_into_windows_and_words_return_to_where_it_was():
    starts, samples = [1.0, 9.0, 10.2, 25.0], np.zeros(16000 * 30, np.float32)
    word = digit()[:3000] * 0.1 / abs(digit()[:3000]).max()
    for start in starts:
        samples[int(16000 * start) :][: len(word)] = word
    (found,) = scripted(find_speech=True).transcribe([samples], 16000)
    assert found.text == "a b a b a b" and found.language == "zh"  # The first window is short.
    assert all(any(at - 0.3 <= each.start <= each.end <= at + 0.7 for at in starts) for each in found.words)
    assert found.words[2].end < 10 < found.words[3].start
    assert [(round(start), round(end), kind) for start, end, kind, _ in notices(found)] == [
        (2, 9, "skipped"),
        (11, 25, "skipped"),
        (26, 30, "skipped"),
    ]


@pytest.mark.slow
def test_rows_with_their_own_options_get_what_they_get_alone_and_share_a_few_programs(caplog):
    recognizer = Recognizer(random_bundle(), Precision())
    clips = [noise(0.5 + 0.2 * (seed // 2), seed // 2) for seed in range(6)]
    options = {
        "language": ["en", "Chinese", None, "de-AT", "en", "en"],
        "task": [None, None, None, "translate", None, None],
        "prompt": [None, None, "a", None, "the a the", None],
    }
    together = recognizer.transcribe(clips, 16000, **options)
    assert [each.language for each in together[:2]] == ["en", "zh"] and len(
        {each.text for each in together}
    ) == 6
    for row, expected in enumerate(together):
        (alone,) = recognizer.transcribe(
            [clips[row]], 16000, **{key: each[row] for key, each in options.items()}
        )
        assert (alone.text, alone.notices) == (expected.text, expected.notices)
    with jax.log_compiles():
        recognizer.transcribe(
            [noise(0.1), noise(7.3), noise(1.9)], 16000, prompt=["a a", "the the a b", None]
        )
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "Elvish"}, "none of Whisper's"),
        ({"language": "yue"}, "has no token for it"),
        ({"task": "summarise"}, "neither transcribe nor translate"),
        ({"prompt": "abc " * 20}, "take 79 tokens, but the model has room for 31"),
        ({"temperatures": []}, "temperatures"),
        ({"temperatures": [0, -1]}, "temperatures is -1"),
        ({"window_seconds": 3}, "hears at most 2"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, cause):
    with pytest.raises(InputError, match=cause):
        scripted(**options)


def test_a_list_of_options_must_match_the_inputs_and_other_families_take_none():
    for languages in ([], ["en", "de"]):
        with pytest.raises(InputError, match="exactly one value for each input"):
            scripted().transcribe([playing("plain")], 16000, language=languages)
    other = Bundle(FAMILIES["conformer"], FAMILIES["conformer"].examples[0], LETTERS, {})
    with pytest.raises(InputError, match="language is for Whisper, not for a conformer model"):
        Recognizer(other, Precision()).transcribe([noise(1)], 16000, language="en")
    with pytest.raises(InputError, match="sequential is for Whisper"):
        choose_search(other, windows=WindowOptions(sequential=True))


@pytest.mark.slow
def test_the_commands_take_whispers_options_and_report_what_was_skipped(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_bundle().save(tmp_path / "model")
    soundfile.write("word.wav", digit(), 16000)
    soundfile.write("quiet.wav", np.zeros(48000), 16000)
    flags = ["--model", "model", "--find-speech", "--temperatures", "0"]
    assert (
        main(["transcribe", "word.wav", "quiet.wav", "--language", "German", "--format", "jsonl", *flags])
        == 0
    )
    printed = capsys.readouterr()
    word, quiet = map(json.loads, printed.out.strip().split("\n"))
    assert word["language"] == "de" and quiet["text"] == "" and quiet["notices"][0]["kind"] == "skipped"
    assert "quiet.wav: 0.0 to 3.0 s skipped: no speech was found" in printed.err
    (tmp_path / "test.csv").write_text("audio,text,Language\nword.wav,Seven!,de\nword.wav,seven,Elvish\n")
    assert main(["evaluate", "test.csv", "--normalize", "english", *flags]) == 1
    printed = capsys.readouterr()
    assert (
        "test.csv:3" in printed.err and "Elvish" in printed.err and "Whisper's english rules" in printed.out
    )
    assert main(["audit", "quiet.wav", "--model", "model", "--precision", "f16"]) == 0
    assert "encoder.blocks" in capsys.readouterr().out
    assert jaxspeech.load("model", window_seconds=1).transcribe([noise(1.9)], 16000)[0].words[-1].end > 1
