"""`jaxspeech.train`, and what is done with the run that it returns."""

import logging
import os
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import soundfile

import jaxspeech
from jaxspeech import InputError
from tests.training.runs import column, run, weights

QUICK = {"train.steps": 8, "train.save_every": 4, "summaries.preset": "none", "train.peak_tflops": 1}
AS_TYPED = [f"{key}={value}" for key, value in QUICK.items()]


@pytest.fixture
def train(toy, rows, tmp_path):
    def train(name="python", settings=None, **parts):
        return jaxspeech.train(
            toy[1], output=tmp_path / name, settings=QUICK | (settings or {}), **rows | parts
        )

    return train


def quieter(samples, sample_rate, random):
    return samples[: len(samples) - random.integers(200)] * random.uniform(0.2, 1)


def confidence(model, batch, keys):
    logits = model(batch.audio, keys)
    return logits.with_values(jax.nn.softmax(logits.values).max(-1)).filled().sum(1), logits.lengths


def test_arrays_give_the_commands_losses_and_hold_out_the_same_rows(toy, train, rows, tmp_path):
    more = {"data.speeds": [0.9, 1.1], "data.valid_share": 0.2, "augment.gain_db": (-6, 6)}
    typed = ["data.valid=null", "data.speeds=[0.9,1.1]", "data.valid_share=0.2", "augment.gain_db=[-6,6]"]
    assert run(*toy, *AS_TYPED, *typed).status == 0
    trained = train(settings=more, valid=None)
    assert trained.losses == column(tmp_path / "run") and len(trained.losses) == trained.step == 8
    assert weights(trained.folder) == weights(tmp_path / "run")
    assert trained.metrics[-1]["valid_utterances"] == 4

    score = jaxspeech.evaluate(trained.recognizer, rows["valid"])
    printed = run("evaluate", tmp_path / "data/valid.jsonl", "--model", tmp_path / "run").out
    assert (
        f"{score}\n" == printed
        and score.wer == jaxspeech.evaluate(trained, tmp_path / "data/valid.jsonl").wer
    )
    errors = sum(row["substitutions"] + row["deletions"] + row["insertions"] for row in score.rows)
    assert 100 * errors / sum(row["words"] for row in score.rows) == score.wer > 0
    assert [row["where"] for row in score.rows] == [f"data[{index}]" for index in range(7)]

    page = jaxspeech.write_report([trained, tmp_path / "run"], tmp_path / "page.html").read_text()
    assert "The audio was in memory" in page and "<audio" in page
    assert "Training loss" in trained._repr_html_() and "finished at step 8" in repr(trained)
    assert (jaxspeech.export_model(trained, "jax", tmp_path / "exported") / "export.json").exists()
    assert "given to jaxspeech.train in Python" in run("landscape", trained.folder).err


def test_an_interrupt_saves_and_returns_and_own_parts_resume_bit_for_bit(train, tmp_path):
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/a.wav", np.random.default_rng(1).uniform(-1, 1, 30_000), 16000)
    settings = {"augment.noise": tmp_path / "noise", "augment.telephone_share": 0.5, "train.steps": 40}
    parts = {"optimizer": optax.lion, "extra_losses": {"confidence": confidence}}
    whole, seen = train("whole", settings, augment=quieter, **parts), []

    def interrupting(samples, sample_rate, random):
        seen.append(1)
        if len(seen) == 100:
            os.kill(os.getpid(), signal.SIGINT)
        return quieter(samples, sample_rate, random)

    stopped = train("cut", settings, augment=interrupting, **parts)
    assert stopped.interrupted and 0 < stopped.step < 40 and stopped.recognizer.sample_rate == 8000
    for missing, cause in (("augment", {**parts}), ("optimizer", {"augment": quieter})):
        with pytest.raises(InputError, match=f"`{missing}` was given to it in Python, and is now missing"):
            train("cut", settings, **cause)
    with pytest.raises(InputError, match=r"`optimizer` .* is now another"):
        train("cut", settings, augment=quieter, **parts | {"optimizer": optax.adam})
    resumed = train("cut", settings | {"data.workers": 1}, augment=quieter, **parts)
    assert not resumed.interrupted and resumed.losses == whole.losses
    assert weights(resumed.folder) == weights(whole.folder)
    soundfile.write(tmp_path / "noise/b.wav", np.ones(800), 8000)
    with pytest.raises(InputError, match=r"the files of augment\.noise"):
        train("cut", settings, augment=quieter, **parts)


def test_an_extra_loss_is_a_mean_over_the_whole_batch_however_that_is_split(train):
    extra = {
        "extra_losses": {"seconds": lambda _, batch, keys: batch.audio.lengths / 8000, "sure": confidence}
    }
    one, split = train("one", **extra), train("split", {"train.accumulate": 3}, **extra)
    np.testing.assert_allclose(split.losses, one.losses, rtol=1e-4)
    for line in split.metrics:
        assert line["loss_seconds"] == pytest.approx(line["audio_seconds"] / 4)
        assert line["loss"] == pytest.approx(line["loss_ctc"] + line["loss_seconds"] + line["loss_sure"])
    assert column(one.folder, "loss_ctc")[1:] != column(train("plain").folder, "loss_ctc")[1:]


def test_a_schedule_is_followed_and_callbacks_hear_of_it(train):
    heard = {}
    settings = {"summaries.scalars": 1, "data.batch_utterances": 20, "optimizer.clip_norm": None}
    schedule = optax.piecewise_constant_schedule(0.1, {3: 0.0})
    trained = train(
        settings=settings,
        optimizer=optax.sgd,
        schedule=schedule,
        callbacks=[lambda step, values: heard.setdefault(step, {}).update(values)],
    )
    assert [heard[step]["train/learning_rate"] for step in range(1, 9)] == pytest.approx([0.1] * 3 + [0] * 5)
    shutil.rmtree(trained.folder / "checkpoints/8")
    frozen = weights(trained.folder)
    train(settings=settings | {"train.steps": 4}, optimizer=optax.sgd, schedule=schedule)
    assert weights(trained.folder) == frozen


OPTIMIZERS = {
    "halves": lambda: optax.adam(1e-2, mu_dtype=jnp.bfloat16),
    "keys": lambda: optax.noisy_sgd(1e-2, key=0),
    "no state": lambda: optax.sgd(1e-2),
    "factored": lambda: optax.adafactor(1e-2, min_dim_size_to_factor=2),
    "flags": lambda: optax.apply_if_finite(optax.adam(1e-2), 3),
    "by name": lambda: optax.partition(
        {True: optax.sgd(1e-2), False: optax.adam(1e-2)}, lambda own: {name: "bias" in name for name in own}
    ),
    "the loss": lambda: optax.chain(optax.adam(1e-2), optax.contrib.reduce_on_plateau(patience=1)),
    "injected": lambda: optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(1e-2, 0, 8)),
    "muon": lambda: optax.contrib.muon(1e-2),
    "copies": lambda: optax.contrib.schedule_free_adamw(1e-2, warmup_steps=2),
    "wrapped": lambda: optax.MultiSteps(optax.adam(1e-2), 2),
}


@pytest.mark.parametrize(
    "name", [name if name == "keys" else pytest.param(name, marks=pytest.mark.long) for name in OPTIMIZERS]
)
def test_an_optimizer_with_any_kind_of_state_resumes_exactly(train, name):
    settings = {"train.sharding": "fsdp"}
    whole = train(settings=settings, optimizer=OPTIMIZERS[name]())
    losses, saved = whole.losses, weights(whole.folder)
    shutil.rmtree(whole.folder / "checkpoints/8")
    again = train(settings=settings, optimizer=OPTIMIZERS[name]())
    assert (again.losses, weights(again.folder)) == (losses, saved)
    assert "learning_rate" not in again.metrics[0]


def test_changed_samples_refuse_to_resume_and_several_sets_mix(train, rows, tmp_path, capsys):
    sets, settings = [rows["train"], tmp_path / "data/valid.jsonl"], {"data.weights": [1, 1]}
    train(train=sets, settings=settings)
    assert "50.0% from <train[0]> (20 utterances)" in capsys.readouterr().err
    assert not logging.getLogger("jaxspeech").handlers
    rows["train"][3]["audio"] //= 2
    with pytest.raises(InputError, match=r"train\[0\]\[3\]: audio .* is new"):
        train(train=sets, settings=settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"train.step": 3}}, "settings: unknown key 'train.step'"),
        ({"settings": {"data.train": "a.jsonl"}}, "data.train is given both"),
        ({"train": []}, "train is empty"),
        ({"train": {"audio": "a.wav", "text": "a"}}, "train is a single row"),
        ({"train": [{"audio": np.ones(900), "text": "a"}]}, r"train\[0\]: .* add sample_rate"),
        ({"optimizer": "adam"}, "optimizer must be optax's"),
        ({"optimizer": optax.sgd(1), "schedule": abs}, "already has its learning rate"),
        ({"augment": lambda samples, *_: np.tile(samples, 2)}, r"train\[\d+\]: .* not empty or longer"),
        ({"augment": lambda *_: None}, "augment returned NoneType"),
        ({"extra_losses": {"size": lambda *_: jnp.float32(1)}}, "one number for each row"),
        ({"extra_losses": {"ctc": confidence}}, "loss_ctc is already a metric"),
    ],
)
def test_a_mistake_is_named(train, arguments, message):
    with pytest.raises(InputError, match=message):
        train(**arguments)
