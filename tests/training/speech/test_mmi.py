"""LF-MMI, lexicons and n-grams in whole runs, on a model that compiles in a moment."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from jaxspeech import Batch, Padded, load
from jaxspeech.core.spellings import slot_labels
from jaxspeech.models.criterion import Criterion
from jaxspeech.models.zoo import FAMILIES, open_model
from jaxspeech.training.optimizer import make_optimizer
from tests.training.runs import TOY, Toy, ToyConfig, column, run, weights
from tests.training.test_trainer import OPTIMIZER, flat, make_batch, make_trainer

TONES = {"lo": 500, "mid": 1500, "hi": 3000}
LEXICON = "up lo hi\nup mid hi\ndown hi lo\nflat mid\nflatte mid\n"


def speak(path, phones):
    """A tone for each phone. Every frame starts at the same phase, so a linear model can tell them apart."""
    tones = [
        np.r_[0.3 * np.sin(2 * np.pi * TONES[each] * np.arange(480) / 8000), np.zeros(160)] for each in phones
    ]
    soundfile.write(path, np.concatenate(tones), 8000)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The command, its folder, and what it said."""
    folder, generator, rows = tmp_path_factory.mktemp("mmi"), np.random.default_rng(0), []
    entries = [line.split() for line in LEXICON.splitlines()[:4]]
    for number in range(24):
        said = [entries[index] for index in generator.integers(4, size=3)]
        speak(folder / f"{number}.wav", [phone for _, *phones in said for phone in phones])
        text = " ".join(word.upper() for word, *_ in said) + " UM" * (number == 5)
        rows.append(json.dumps({"audio": f"{number}.wav", "text": text}) + "\n")
    (folder / "train.jsonl").write_text("".join(rows))
    (folder / "lexicon").write_text(LEXICON)
    (folder / "toy.yaml").write_text(
        "model: {family: toy, criterion: {kind: mmi}}\nlm: {order: 2}\ntokenizer: {unknown_words: skip}\n"
        "data: {buckets: 1, batch_utterances: 8, valid_share: 0.2}\n"
        "optimizer: {learning_rate: 0.02, schedule: constant, warmup_steps: 0}\ntrain: {steps: 60}"
    )
    command = [
        "train",
        folder / "toy.yaml",
        f"data.train={folder / 'train.jsonl'}",
        f"data.lexicon={folder / 'lexicon'}",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", TOY)
        result = run(*command, f"output={folder / 'run'}")
        assert result.status == 0, result.err
        yield command, folder, result


def test_a_run_learns_words_with_two_pronunciations_and_reports_those_it_lacks(trained):
    _, folder, result = trained
    assert "WER 0.00%" in result.out
    assert "train.jsonl:6: the lexicon lacks 1 different words" in result.err
    assert '"UM" (1); they are skipped' in result.err
    assert (
        min(column(folder / "run", "loss_mmi")) >= 0
        and max(column(folder / "run", "forward_backward_gap")) < 1e-3
    )


def test_the_model_folder_decodes_words_with_times_n_best_and_hotwords(trained, tmp_path):
    model, clip = trained[1] / "run", speak(tmp_path / "a.wav", ["mid", "hi", "hi", "lo", "mid"])
    found = json.loads(run("transcribe", clip, "--model", model, "--n-best", 3, "--format", "jsonl").out)
    assert [each["text"] for each in found["alternatives"]][:2] == ["UP DOWN FLAT", "UP DOWN FLATTE"]
    np.testing.assert_allclose([word["start"] for word in found["words"]], [0, 0.16, 0.32], atol=0.07)
    assert load(model, hotwords=["down flatte"]).transcribe([clip])[0].text == "UP DOWN FLATTE"
    assert load(model, search="greedy").transcribe([clip])[0].text.endswith("hi hi lo mid")
    assert load(model).transcribe([np.zeros(50, np.float32)], 8000)[0].text == ""
    assert run("average", model, "-o", tmp_path / "mean").status == 0
    assert open_model(str(tmp_path / "mean")).lm.arpa == open_model(str(model)).lm.arpa


def test_a_users_own_n_gram_and_lexicon_replace_the_models(trained, tmp_path):
    (tmp_path / "text").write_text("Rise, Fall!\n\nrise fall rise\n")
    (tmp_path / "words").write_text("rise lo hi\nfall hi lo\nfell hi lo\nodd xx\n")
    made = run("lm", tmp_path / "text", "--case=lower", "--punctuation=remove", "-o", tmp_path / "lm.arpa.gz")
    assert made.out.endswith("5 1-grams, 5 2-grams, 4 3-grams\n")
    options = ["--model", trained[1] / "run", "--lm", tmp_path / "lm.arpa.gz"]
    clip = speak(tmp_path / "a.wav", ["lo", "hi", "hi", "lo"])
    result = run("transcribe", clip, *options, "--lexicon", tmp_path / "words")
    assert result.out == "RISE FALL\n" and 'words:4: "odd" has "xx", which is no token' in result.err
    for more, message in (
        ([], "share no word"),
        (["--search=greedy"], "lm is for the open or lexicon search"),
        (["--lm-weight=nan"], "lm_weight nan is not a finite number"),
        (["--n-best=2"], "needs --format jsonl"),
    ):
        result = run("transcribe", clip, *options, *more)
        assert result.status == 1 and message in result.err.splitlines()[-1]


def test_a_run_resumes_exactly_with_a_moved_lexicon_but_not_with_a_changed_one(trained, tmp_path):
    command = [*trained[0], f"output={tmp_path / 'run'}"]
    assert run(*command, "train.steps=7").status == 0
    (tmp_path / "lexicon").write_text(LEXICON + "flat lo\n")
    assert "lexicon have changed" in run(*command, f"data.lexicon={tmp_path / 'lexicon'}").err
    assert "and is now None" in run(*command, "data.lexicon=null").err
    (tmp_path / "lexicon").write_text(LEXICON)
    assert run(*command, f"data.lexicon={tmp_path / 'lexicon'}").status == 0
    assert weights(tmp_path / "run") == weights(trained[1] / "run")


@pytest.mark.parametrize(
    "setting",
    [
        "kind=ctc",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("bigram=trained", "dense_units=1")),
    ],
)
def test_the_criterion_can_change_under_trained_weights(trained, tmp_path, setting):
    command, folder, _ = trained
    settings = [
        f"init={folder / 'run'}",
        f"output={tmp_path / 'run'}",
        "train.steps=3",
        "optimizer.learning_rate=1e-3",
    ]
    result = run(*command, *settings, f"model.criterion.{setting}")
    assert "WER 0.00%" in result.out, result.err
    before, after = (
        open_model(str(path / "run")).parameters.get("bigram.logits") for path in (folder, tmp_path)
    )
    assert (after is None) == (setting == "kind=ctc")
    if setting == "bigram=trained":
        assert 0 < abs(after - before).max() < 0.01


@pytest.mark.long
def test_exploded_outputs_warn_of_the_gap_by_name_and_the_run_goes_on(trained, tmp_path):
    settings = [
        "optimizer.learning_rate=3e3",
        "optimizer.weight_decay=0",
        "optimizer.clip_norm=null",
        "train.steps=6",
    ]
    result = run(*trained[0], *settings, f"output={tmp_path / 'run'}")
    assert result.status == 0 and not any(column(tmp_path / "run", "skipped"))
    assert max(column(tmp_path / "run")) > 658_000 and all(
        map(math.isfinite, column(tmp_path / "run", "grad_norm"))
    )
    warnings = [
        line for line in result.err.splitlines() if "forward and backward totals of utterance" in line
    ]
    assert len(warnings) == sum(gap > 1 for gap in column(tmp_path / "run", "forward_backward_gap")) > 0
    assert "train.jsonl:" in warnings[0]


@pytest.mark.slow
def test_rows_with_no_path_leave_total_and_count_however_the_batch_is_split():
    model = Toy(ToyConfig(criterion=Criterion("mmi", "trained")), 5, 0)
    model.choices, results = 3, []
    word = slot_labels([[1, 2, 2], [3, 4]], 5) + slot_labels([[4]], 5, optional=True)
    rows = [np.array(word * count, np.int32) for count in (3, 1, 1, 0, 2, 3, 0, 0)]
    batch = Batch(make_batch(8000).audio, Padded.from_rows(rows), np.arange(8, dtype=np.int32))
    assert model.counts(batch) == {"mmi": 3 * 7}  # the sixth row has five frames for three words
    for devices, accumulate in ((1, 1), (2, 4)):
        trainer = make_trainer(model, devices, accumulate=accumulate)
        metrics = trainer.step(batch)
        assert metrics["frames_kept"] == pytest.approx(150 / 155) and metrics["gaps"].shape == (8,)
        results.append(np.append(flat(trainer.parameters), metrics["loss"]))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(
    ("norm", "value", "expected"),
    [(None, None, [30, 4]), (None, 3, [3, 3]), (5, None, [4.956, 0.661]), (1, 3, [0.707, 0.707])],
)
def test_clipping_is_by_norm_by_value_by_both_or_off(norm, value, expected):
    optimizer = make_optimizer(
        replace(OPTIMIZER, clip_norm=norm, clip_value=value, epsilon=1e6), lambda _: 1e6
    )
    gradients = {"bias": np.array([30.0, 4.0], np.float32)}
    updates, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    np.testing.assert_allclose(-updates["bias"], expected, atol=2e-3)
