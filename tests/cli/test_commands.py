"""The commands as a user runs them, on one short training run over real digits."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import soundfile

from jaxspeech import Word
from jaxspeech.inference.subtitles import subtitles
from jaxspeech.models.zoo import FAMILIES, Bundle, open_model
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from jaxspeech.training.monitor.progress import Progress
from tests.training.runs import metrics, run

SMALL = (
    "model.width=32 model.layers=1 model.hidden=32 model.subsampling_channels=4 model.fbank.bins=20 "
    "model.fbank.sample_rate=8000 model.spec_augment.frequency_width=2 tokenizer.kind=characters "
    "data.batch_seconds=10 data.speeds=[0.9,1.0] optimizer.learning_rate=0.01 "
    "train.steps=150 train.save_every=100 train.validate_every=100"
)


def write_manifest(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def digits(speech, split):
    rows = map(json.loads, (speech / f"fsdd/{split}.jsonl").read_text().splitlines())
    chosen = [row for row in rows if row["text"] in ("one", "six", "zero") and row["speaker"] == "jackson"]
    return [row | {"audio": str(speech / "fsdd" / row["audio"])} for row in chosen]


@pytest.fixture(scope="module")
def untrained(speech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run")
    rows = digits(speech, "train")
    soundfile.write(folder / "whole.flac", np.random.default_rng(0).uniform(-0.1, 0.1, 4000), 8000)
    (folder / "cut.flac").write_bytes((folder / "whole.flac").read_bytes()[:3000])
    bad = [
        rows[0] | {"id": "rushed", "text": "one six zero " * 2},
        {"audio": "cut.flac", "text": "one"},
        "{oops",
    ]
    train, test = (
        write_manifest(folder / "train.jsonl", bad + rows),
        write_manifest(folder / "test.jsonl", digits(speech, "test")),
    )
    command = [
        "train",
        "demo",
        *SMALL.split(),
        f"data.train={train}",
        f"data.valid={test}",
        "data.max_bad_share=0.02",
    ]
    return SimpleNamespace(folder=folder / "run", command=command, test=test, rows=rows)


@pytest.fixture(scope="module")
def trained(untrained):
    compiled = []

    def listen(event, seconds, fun_name="", **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    result = run(*untrained.command, f"output={untrained.folder}")
    jax.monitoring.unregister_event_duration_listener(listen)
    result.compiled = compiled
    assert result.status == 0, result.err
    return SimpleNamespace(**vars(untrained), result=result)


def test_training_learns_real_digits_and_the_saved_model_scores_the_same(trained):
    scored = json.loads(run("evaluate", trained.test, "--model", trained.folder, "--json").out)
    assert (scored["utterances"], scored["words"], scored["problems"]) == (15, 15, [])
    assert scored["wer"] == metrics(trained.folder, "valid_wer")[-1]["valid_wer"] <= 20
    assert "Held-out speech: WER" in trained.result.out
    assert "step 150/150" in trained.result.err


def test_a_model_knows_the_longest_clip_that_it_learnt_from(trained):
    longest = max(row["duration"] for row in trained.rows)
    assert open_model(str(trained.folder)).longest_seconds == pytest.approx(longest, abs=0.01)


def test_every_step_is_recorded_and_each_bucket_compiles_once(trained):
    lines = metrics(trained.folder)
    assert [line["step"] for line in lines] == list(range(1, 151))
    assert {
        "grad_norm",
        "learning_rate",
        "loss_scale",
        "skipped",
        "frames_kept",
        "data_wait_seconds",
    } <= lines[0].keys()
    assert lines[-1]["compilations"] == trained.result.compiled.count("jit(train_step)") == 2
    assert trained.result.compiled.count("jit(decode)") == 1


def test_bad_and_short_rows_are_named_once_and_counted_while_the_rest_trains(trained):
    for message in (
        'train.jsonl:1: utterance "rushed"',
        "train.jsonl:2: audio",
        "train.jsonl:3: not valid JSON",
    ):
        assert trained.result.err.count(message) == 1
    assert "left out: 2 bad rows" in trained.result.err
    short = [line for line in metrics(trained.folder) if line["too_short"]]
    assert short
    assert all(0 < line["frames_kept"] < 1 and not line["skipped"] for line in short)


@pytest.mark.long
def test_the_same_command_resumes_to_identical_weights(trained, tmp_path):
    copy = shutil.copytree(trained.folder, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/150")
    shutil.rmtree(copy / "model")
    assert "resuming at step 100" in run(*trained.command, f"output={copy}").err
    assert (copy / "model/model.safetensors").read_bytes() == (
        trained.folder / "model/model.safetensors"
    ).read_bytes()
    assert [line["loss"] for line in metrics(copy)] == [line["loss"] for line in metrics(trained.folder)]


def test_a_finished_run_says_so_and_its_resolved_config_is_a_config(trained):
    again = run("train", trained.folder / "config.yaml")
    assert (again.status, again.out) == (0, trained.result.out)
    assert "already finished at step 150" in again.err


def test_a_changed_setting_or_manifest_is_named_and_not_resumed(trained, tmp_path):
    changed = run(*trained.command, f"output={trained.folder}", "model.dropout=0.3")
    assert changed.status == 1
    assert "model.dropout was 0.1 and is now 0.3" in changed.err
    other = write_manifest(tmp_path / "other.jsonl", trained.rows[1:])
    assert (
        "other.jsonl have changed"
        in run(*trained.command, f"output={trained.folder}", f"data.train={other}").err
    )


def test_finished_work_is_neither_overwritten_nor_cut_short(trained, tmp_path):
    copy = shutil.copytree(trained.folder, tmp_path / "run")
    assert "past the 9 steps" in run(*trained.command, f"output={copy}", "train.steps=9").err
    shutil.rmtree(copy / "checkpoints")
    assert "no checkpoint to resume from" in run(*trained.command, f"output={copy}").err


@pytest.mark.slow
def test_wav2vec2_fine_tunes_on_synthetic_digits_and_resumes_without_its_init(tmp_path):
    family = FAMILIES["wav2vec2"]
    empty = Bundle(family, family.examples[0], CharacterTokenizer.build(["ONE"], Normalizer()), {})
    before = empty.structure().initialize(0)
    replace(empty, parameters=before).save(tmp_path / "init")
    command = ["train", "wav2vec2_finetune", f"init={tmp_path / 'init'}", f"output={tmp_path / 'run'}"]
    command += ["data.train=synthetic-digits", "tokenizer.kind=characters", "data.buckets=1", "train.steps=3"]
    first = run(*command)
    assert "5 tokens keep their output rows" in first.err
    shutil.rmtree(tmp_path / "init")
    shutil.rmtree(tmp_path / "run/model")
    assert "Held-out synthetic speech" in run(*command).out
    after = open_model(str(tmp_path / "run")).parameters
    changed = {name.split(".")[0] for name in before if not np.array_equal(before[name], after[name])}
    assert "blocks" in changed
    assert "feature_encoder" not in changed


@pytest.mark.parametrize(
    "precision", [pytest.param("bf16", marks=pytest.mark.long), pytest.param("f16", marks=pytest.mark.slow)]
)
def test_half_precision_learns_like_float32(untrained, tmp_path, precision):
    result = run(*untrained.command, f"precision={precision}", "data.buckets=1", f"output={tmp_path / 'run'}")
    assert result.status == 0, result.err
    assert metrics(tmp_path / "run")[-1]["valid_wer"] <= 20


def test_a_run_that_only_skips_stops_and_says_why(trained, tmp_path):
    silent = write_manifest(tmp_path / "silent.jsonl", [row | {"text": ""} for row in trained.rows[:4]])
    settings = [
        f"init={trained.folder}",
        f"data.train={silent}",
        "data.buckets=1",
        "train.max_skipped=3",
        "train.freeze=[blocks,subsampling]",
    ]
    (tmp_path / "tune.yaml").write_text("seed: 0")
    result = run("train", tmp_path / "tune.yaml", *settings, f"output={tmp_path / 'run'}")
    assert result.status == 1
    assert "step 3: 3 steps in a row were skipped, as the batches hold no labels" in result.err


@pytest.mark.parametrize(
    ("rows", "setting", "message"),
    [
        ([{"audio": "gone.wav", "text": "one"}], "seed=0", 'bad.jsonl:1: audio "gone.wav" not found'),
        ([{"audio": "bad.jsonl", "text": "one"}], "seed=0", 'bad.jsonl:1: audio "bad.jsonl" cannot be read'),
        ([{"audio": "x.wav"}], "seed=0", 'bad.jsonl:1: "text" is missing'),
        ([], "data.train=nowhere.jsonl", "nowhere.jsonl: cannot be read"),
        ([], "data.train=null", "add data.train="),
        ([], "train.step=1", "unknown key 'train.step'; did you mean 'train.steps'"),
        ([], "model.widht=1", "did you mean 'model.width'"),
        ([], "train.save_every=0epochs", "is not a number of steps, or of epochs"),
        ([], "train.accumulate=all", "'all' is not a number from 1 up, or auto"),
        ([], "precision=f8", "unknown precision 'f8'"),
        ([], "init=./nowhere", "'./nowhere' not found"),
        ([], "output=.", "is not a run folder"),
    ],
)
def test_bad_training_input_gets_one_line(trained, tmp_path, monkeypatch, rows, setting, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").touch()
    write_manifest(tmp_path / "bad.jsonl", rows + trained.rows[:9])
    result = run("train", "conformer_ctc", "data.train=bad.jsonl", setting)
    assert (result.status, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert message in result.err


def test_text_outside_the_vocabulary_stops_training_and_is_reported_in_scoring(trained, tmp_path):
    foreign = write_manifest(
        tmp_path / "foreign.jsonl", [trained.rows[0], trained.rows[1] | {"text": "ZÉRO"}]
    )
    settings = [
        "tokenizer.kind=auto",
        f"init={trained.folder}",
        f"data.train={foreign}",
        f"data.valid={foreign}",
    ]
    (tmp_path / "tune.yaml").write_text("seed: 0")
    training = run("train", tmp_path / "tune.yaml", *settings, f"output={tmp_path / 'run'}")
    scoring = run("evaluate", foreign, "--model", trained.folder)
    assert (training.status, scoring.status) == (1, 0)
    for result in (training, scoring):
        (line,) = result.err.splitlines()
        assert "foreign.jsonl:2: text outside the vocabulary" in line
        assert '"é" (1)' in line


def test_one_bad_file_is_named_and_the_others_are_transcribed(trained):
    clip = trained.rows[0]["audio"]
    result = run("transcribe", "gone.wav", clip, "--model", trained.folder / "model", "--format", "jsonl")
    assert (result.status, result.err) == (1, 'error: audio "gone.wav" not found\n')
    transcript = json.loads(result.out)
    assert (transcript["audio"], transcript["text"]) == (clip, trained.rows[0]["text"])
    assert transcript["words"][0].keys() == {"word", "start", "end", "confidence"}


def test_inspect_and_evaluate_show_every_bad_row(trained, tmp_path):
    shutil.copy(trained.folder.parent / "cut.flac", tmp_path)
    manifest = write_manifest(
        tmp_path / "m.jsonl", [*trained.rows[:2], "[1]", {"audio": "cut.flac", "text": "a b"}]
    )
    for command in (["inspect"], ["evaluate", "--model", trained.folder]):
        result = run(*command, manifest, "--json")
        report = json.loads(result.out)
        assert (result.status, report["utterances"], report["words"]) == (1, 2, 2)
        assert [problem.split(":")[1] for problem in report["problems"]] == ["3", "4"]


def test_inspect_gives_an4s_published_size(speech):
    report = json.loads(run("inspect", speech / "an4/test.jsonl", "--json").out)
    assert (report["utterances"], report["words"], report["problems"]) == (130, 773, [])


def test_models_lists_families_and_configs():
    assert {"conformer", "wav2vec2", "wav2vec2-base-960h", "demo", "conformer_ctc"} <= set(
        run("models").out.split()
    )


def test_models_describes_the_pretrained_ones_within_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    out = run("models").out
    assert max(map(len, out.splitlines())) <= 80
    parakeet = out[out.index("parakeet ") : out.index("parakeet-ctc")]
    assert all(
        fact in parakeet for fact in ("25 European", "627M", "2.5 GB", "CC-BY-4.0", "6.34% on the Open")
    )


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    words = [Word("<b>", 0.5, 1.0, 1), Word("&", 1.0, 1.25, 1), Word("late", 3661.0, 3661.5, 1)]
    assert subtitles(words, "vtt").startswith(
        "WEBVTT\n\n1\n00:00:00.500 --> 00:00:01.250\n&lt;b&gt; &amp;\n\n2\n"
    )
    assert subtitles(words, "srt").endswith("\n\n2\n01:01:01,000 --> 01:01:01,500\nlate\n\n")


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    with Progress(0, 61, 10) as progress:
        progress.update({"step": 1, "loss": 2.0, "skipped": False, "step_seconds": 2.0})
    assert "loss 2.000, 0:02:00 left" in capsys.readouterr().err
