"""Whisper's training windows, and a run that uses them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech import Batch, Padded
from jaxspeech.data.audio import read_audio
from jaxspeech.data.examples import encode_examples
from jaxspeech.data.manifest import read_manifest
from jaxspeech.io.loading import Position
from jaxspeech.models.whisper.config import WindowsConfig
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.training.speech.windows import WindowFiller
from tests.models.whisper.small import END, FAMILY, TOKENIZER, random_bundle
from tests.training.runs import run

LETTERS = "bcdefghi"


@pytest.fixture
def manifest(tmp_path):
    """Each clip is a letter: 0.1 s of silence, and then a sound whose level tells which letter it is."""
    rows = []
    for number, letter in enumerate(LETTERS):
        sound = (number + 1) / 10 * np.resize([1.0, -1.0], 4800)
        soundfile.write(tmp_path / f"{letter}.wav", np.pad(sound, 1600), 16000)
        rows.append({"audio": f"{letter}.wav", "text": letter, "language": ["en", "German"][number % 2]})
    (path := tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def windows(manifest, numbers, epoch, **shares):
    model = Whisper(replace(FAMILY.examples[0], windows=WindowsConfig(**shares)), len(TOKENIZER), END)
    examples, _ = encode_examples(read_manifest(manifest).utterances, TOKENIZER, 2)
    audio = Padded.from_rows(
        [read_audio(examples[number].utterance.clip, 16000) for number in numbers], 32000
    )
    labels = Padded.from_rows([examples[number].labels for number in numbers], 32)
    batch = WindowFiller(model, examples, 0)(Batch(audio, labels, np.int32(numbers)), Position(epoch))
    assert model.usable(batch.audio.lengths, batch.labels).all()
    tokens = [
        row[:size].tolist() for row, size in zip(batch.labels.values, batch.labels.lengths, strict=True)
    ]
    return model.controls, batch.audio.values, tokens


def test_a_joined_window_has_the_text_and_times_of_its_audio_in_one_language(manifest):
    cut_off = 0
    for epoch in range(4):
        controls, audio, rows = windows(manifest, range(8), epoch, joined=1, timed=1, prompted=1, silent=0)
        for number, (samples, tokens) in enumerate(zip(audio, rows, strict=True)):
            start = tokens.index(controls.start)
            assert tokens[0] == controls.previous and start > 1 and tokens[-1] == END
            assert controls.language_of(tokens[start + 1]) == ["en", "de"][number % 2]
            edges = np.flatnonzero(np.diff(samples != 0, append=False)) + 1
            times = [320 * (token - controls.first_time) for token in tokens if token >= controls.first_time]
            np.testing.assert_allclose(times, edges[: len(times)], atol=700)
            assert len(times) >= len(edges) - 2
            levels = [round(10 * abs(samples[edge])) - 1 for edge in edges[: len(times) // 2 * 2 : 2]]
            text = TOKENIZER.decode(token for token in tokens[start:] if token < END)
            assert text.split() == [LETTERS[level] for level in levels] and levels[0] == number
            assert {level % 2 for level in levels} == {number % 2}
            cut_off += len(times) % 2
    assert cut_off


def test_a_window_does_not_depend_on_its_batch_and_some_hold_no_speech(manifest):
    controls, audio, rows = windows(manifest, range(8), 0, silent=0.5)
    _, alone, (tokens,) = windows(manifest, [5], 0, silent=0.5)
    assert tokens == rows[5] and (alone[0] == audio[5]).all()
    assert 0 < rows.count([controls.start, controls.no_speech, END]) < 8


@pytest.mark.long
def test_a_lora_run_names_the_rows_that_do_not_fit_and_learns_the_rest(manifest, tmp_path):
    random_bundle().save(tmp_path / "base")
    soundfile.write(tmp_path / "long.wav", np.zeros(40_000), 16000)
    bad = [{"audio": "long.wav"}, {"text": "x" * 27}, {"language": "Elvish"}]
    lines = (json.dumps({"audio": "b.wav", "text": "b"} | row) + "\n" for row in bad)
    (train := tmp_path / "all.jsonl").write_text(manifest.read_text() + "".join(lines))
    paths = {
        "init": tmp_path / "base",
        "output": tmp_path / "run",
        "data.train": train,
        "data.valid": manifest,
    }
    settings = [f"{key}={value}" for key, value in paths.items()]
    settings += [
        "data.max_bad_share=0.5",
        "data.batch_utterances=8",
        "train.steps=20",
        "optimizer.learning_rate=0.02",
    ]
    result = run("train", "whisper_lora", *settings, "model.language=zh")
    assert result.status == 0, result.err
    assert "all.jsonl:9: lasts 2.50 s, over the model's window of 2 s" in result.err
    assert "all.jsonl:10: its text needs 33 tokens, over the model's limit of 32" in result.err
    assert 'no token for "Elvish", so model.language is used' in result.err
    records = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    losses = [record["loss"] for record in records if "loss" in record]
    assert losses[-1] < losses[0]
    assert jaxspeech.load(tmp_path / "run").transcribe([tmp_path / "b.wav"])[0].language == "zh"
