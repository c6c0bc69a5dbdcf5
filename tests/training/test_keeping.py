"""Which checkpoints stay, when a run stops early, and averaging. Validation scores follow a script."""

import numpy as np
import pytest

from jaxspeech.inference.evaluation import Evaluation
from jaxspeech.models.zoo import open_model
from jaxspeech.training.scores import Scores, ValidationScore
from jaxspeech.training.speech import word_errors
from tests.training.runs import checkpoints, metrics, run, weights

CONSTANT = ["optimizer.schedule=constant", "optimizer.warmup_steps=0"]


@pytest.fixture
def script(monkeypatch):
    """Takes the number of wrong utterances, of seven, at each validation; None for no finite output."""

    def follow(*errors):
        remaining = iter(errors)

        def scripted(*arguments):
            if (wrong := next(remaining)) is None:
                return Evaluation([], [], ["not finite"] * 7)
            return Evaluation(["a"] * 7, ["b"] * wrong + ["a"] * (7 - wrong), [])

        monkeypatch.setattr(word_errors, "evaluate", scripted)

    return follow


def test_the_best_and_the_latest_stay_through_a_restart(toy, tmp_path, script):
    command = [*toy, "train.validate_every=2", "train.save_every=3", "train.keep_best=2"]
    script(5, 1, None, 3, 4, 6, 3, 7, 7, None)
    run(*command, "train.steps=12")
    assert checkpoints(tmp_path / "run") == [4, 8, 9, 12]
    run(*command, "train.steps=20")
    assert checkpoints(tmp_path / "run") == [4, 14, 18, 20]


def test_scoring_fewer_utterances_is_no_way_to_win():
    scores = Scores(
        "",
        {
            9900: ValidationScore(0, 30.0, 9.0),
            10000: ValidationScore(0, 30.0, 8.0),
            20: ValidationScore(5, 0.0, 0.0),
            30: None,
        },
    )
    assert scores.ranked([20, 30, 40, 9900, 10000]) == [10000, 9900, 20]


def test_intervals_may_be_epochs(toy, tmp_path):
    run(*toy, "train.steps=22", "train.validate_every=2epochs", "train.save_every=epoch", "train.keep_best=0")
    assert [line["step"] for line in metrics(tmp_path / "run", "valid_wer")] == [10, 20, 22]
    assert [line["step"] - 1 for line in metrics(tmp_path / "run") if line["save_seconds"]] == [5, 10, 15, 20]
    assert checkpoints(tmp_path / "run") == [20, 22]


@pytest.mark.long
def test_early_stopping_counts_across_a_restart_and_leaves_the_best_model(toy, tmp_path, script):
    command = [*toy, *CONSTANT, "train.validate_every=2", "train.patience=3"]
    script(5, 2, 3, 2, 4, 2, 2, 0)
    run(*command, "train.steps=6")
    for _ in range(2):
        stopped = run(*command, "train.steps=100")
        assert "after 3 validations with no improvement; the model is that of step 8" in stopped.err
        assert (stopped.status, len(metrics(tmp_path / "run"))) == (0, 10)
    run(*toy, *CONSTANT, "train.steps=8", f"output={tmp_path / 'eight'}")
    assert weights(tmp_path / "run") == weights(tmp_path / "eight")


@pytest.mark.slow
def test_another_validation_set_ranks_the_kept_checkpoints_again(toy, tmp_path, script):
    command = [*toy, *CONSTANT, "train.validate_every=1", "train.save_every=1", "train.keep_best=1"]
    script(0, 5, 5, 5, 1, 7, 6, 4, 4)
    run(*command, "train.steps=4")
    valid = tmp_path / "data/valid.jsonl"
    valid.write_text(valid.read_text().replace('"a"', '"b"'))
    assert "the validation set has changed" in run(*command, "train.steps=6").err
    grades = Scores.read(tmp_path / "run/scores.json").by_step
    assert {step: round(grade.wer * 0.07) for step, grade in grades.items()} == {1: 1, 3: 7, 4: 6, 5: 4, 6: 4}
    assert checkpoints(tmp_path / "run") == [1, 5, 6]
    run(*toy, *CONSTANT, "train.steps=6", "data.valid=", "data.valid_share=0", f"output={tmp_path / 'whole'}")
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_a_bad_validation_row_costs_no_checkpoint_its_rank(toy, tmp_path, script):
    command = [*toy, *CONSTANT, "train.validate_every=1", "data.max_bad_share=0.5"]
    script(5, 2)
    run(*command, "train.steps=1")
    with (tmp_path / "data/valid.jsonl").open("a") as file:
        file.write('{"audio": "gone.flac", "text": "a"}')
    run(*command, "train.steps=2")
    assert Scores.read(tmp_path / "run/scores.json").ranked([1, 2]) == [2, 1]


def test_average_is_the_mean_of_the_best_and_says_which(toy, tmp_path, script):
    command, folder, models = [*toy, *CONSTANT, "train.freeze=layer.kernel"], tmp_path / "run", {}
    script(1, 6, 2, 5)
    for steps in (2, 4, 6, 8):
        run(*command, f"train.steps={steps}")
        models[steps] = open_model(str(folder)).parameters
    result = run("average", folder)
    assert [line.split(":")[0] for line in result.out.splitlines()[:-1]] == ["step 2", "step 6", "step 8"]
    averaged = open_model(str(folder / "average")).parameters
    for name, value in averaged.items():
        expected = np.mean([models[step][name] for step in (2, 6, 8)], axis=0, dtype=np.float64)
        np.testing.assert_allclose(value, expected, atol=0 if name == "layer.kernel" else 1e-7, rtol=0)
    assert abs(averaged["head.kernel"] - models[8]["head.kernel"]).max() > 1e-3
    run("average", folder, "--best", 1, "--output", tmp_path / "best")
    assert (open_model(str(tmp_path / "best")).parameters["head.kernel"] == models[2]["head.kernel"]).all()

    (folder / "config.yaml").write_text(
        (folder / "config.yaml").read_text().replace("width: 64", "width: 32")
    )
    for arguments, message in [
        ([folder], "checkpoints/2: cannot be restored"),
        ([folder, "--best", 4], "only 3 checkpoint(s) have a validation score"),
        ([folder, "--steps", 2, 4], "no checkpoint of step 4, only of 2, 6, 8"),
        ([folder, "--output", tmp_path / "data"], "already exists"),
        ([folder / "model"], "is not a run folder"),
    ]:
        refused = run("average", *arguments)
        assert (refused.status, len(refused.err.splitlines())) == (1, 1) and message in refused.err
