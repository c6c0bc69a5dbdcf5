"""`jaxspeech.fit` on models that are not of speech."""

import logging
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxspeech
from jaxspeech import InputError, Linear, Losses, Trainable, dropout
from tests.training.monitor.reading import events
from tests.training.runs import column, metrics, run


class Regression(Trainable):
    """`boost` leaves the forward pass alone, and multiplies the gradient below the head."""

    def __init__(self, boost=1.0, width=8):
        self.first, self.middle, self.head = Linear(12, width), Linear(width, width), Linear(width, 1)
        self.norm = nnx.LayerNorm(width, rngs=nnx.Rngs(0))
        self.boost = boost

    def __call__(self, images, keys=None):
        hidden = self.middle(self.norm(dropout(self.first(images.reshape(len(images), -1)), 0.1, keys)))
        plain = jax.lax.stop_gradient(hidden)
        return self.head(plain + self.boost * (hidden - plain))[:, 0]

    def loss(self, batch, keys=None):
        return Losses(
            {"squares": batch.term(jnp.square(self(batch.values["image"], keys) - batch.values["target"]))}
        )


def examples(count, sign=1, seed=0):
    return [
        {"image": image, "target": sign * image[0].sum()}
        for image in np.random.default_rng(seed).normal(size=(count, 2, 2, 3))
    ]


def fit(folder, data=None, model=None, **more):
    settings = {"output": folder, "train.steps": 12, "data.batch_rows": 7, "optimizer.learning_rate": 0.03}
    more = {key.replace("__", "."): value for key, value in more.items()}
    return jaxspeech.fit(
        model or Regression(), data or examples(19), settings | more, valid=examples(9, seed=1)
    )


def test_it_learns_whatever_the_split_and_resumes_exactly(tmp_path):
    model, valid = Regression(), examples(9, seed=1)
    fitted = fit(tmp_path / "run", model=model, train__save_every=4)
    losses, saved = column(tmp_path / "run"), (tmp_path / "run/model/model.safetensors").read_bytes()
    assert losses[-1] < losses[0] / 2
    images, targets = (np.float32([each[key] for each in valid]) for key in ("image", "target"))
    restored = jaxspeech.restore(model, tmp_path / "run")
    assert (restored(images) == fitted.model(images)).all()
    assert column(tmp_path / "run", "valid_loss") == pytest.approx(
        [np.square(restored(images) - targets).mean()], rel=1e-5
    )
    fit(tmp_path / "split", model=model, train__accumulate=3, train__sharding="fsdp")
    for key in ("loss", "valid_loss"):
        np.testing.assert_allclose(column(tmp_path / "split", key), column(tmp_path / "run", key), rtol=1e-4)
    shutil.rmtree(tmp_path / "run/checkpoints/12")
    fit(tmp_path / "run", model=model)
    assert (column(tmp_path / "run"), (tmp_path / "run/model/model.safetensors").read_bytes()) == (
        losses,
        saved,
    )
    assert events(tmp_path / "run").Tags()["images"] == ["inputs/image"]
    for arguments, message in [
        ({"data": examples(19, -1)}, "examples have changed"),
        ({"model": Regression(width=4)}, "shapes"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(tmp_path / "run", **arguments)
    assert "is a run of jaxspeech.fit" in run("landscape", tmp_path / "run").err
    assert "jaxspeech.restore" in run("merge", tmp_path / "run", "-o", tmp_path / "merged").err


def test_lora_adapts_it_and_the_adapter_restores_merged_or_not(tmp_path):
    base = fit(tmp_path / "base")
    tuned = fit(tmp_path / "lora", examples(19, -1), init=base.folder, lora={"rank": 2}, train__keep_every=4)
    images = np.float32([each["image"] for each in examples(5)])
    assert (tuned.model.first.kernel[...] == base.model.first.kernel[...]).all()
    assert abs(tuned.model(images) - base.model(images)).max() > 0.5
    for merge in (False, True):
        restored = jaxspeech.restore(Regression(), tuned.folder / "model/adapter.safetensors", merge=merge)
        np.testing.assert_allclose(
            jax.jit(Regression.__call__)(restored, images), tuned.model(images), atol=1e-5
        )
        assert (restored.first.lora is None) == merge
    assert (
        tuned.landscape(grid=2).stat().st_size
        and run("report", tuned.folder, "-o", tmp_path / "r.html").status == 0
    )
    assert "data:image/png" in (tmp_path / "r.html").read_text()


def test_an_overflow_names_the_step_the_scale_and_the_first_module_that_the_gradient_reaches(
    tmp_path, caplog
):
    caplog.set_level(logging.INFO, "jaxspeech")
    fit(tmp_path / "run", model=Regression(boost=1000.0), precision="f16", train__steps=16)
    skipped = metrics(tmp_path / "run", "overflow")
    assert [line["step"] for line in skipped] == [
        line["step"] for line in metrics(tmp_path / "run", "step") if line["skipped"]
    ]
    assert 4 < len(skipped) < 16 and skipped[4]["overflow"] == "middle"
    assert (
        "step 5 is skipped: at loss scale 2048, the gradient is first not finite at middle" in caplog.messages
    )


def with_layer(layer):
    model = Regression()
    model.extra = layer
    return model


def with_loss(loss):
    return type(
        "Changed",
        (Regression,),
        {"loss": lambda self, batch, keys: loss(super(type(self), self).loss(batch, keys), keys)},
    )()


def test_lists_are_arrays_and_a_diagnostic_is_no_part_of_the_validation_loss(tmp_path):
    model = with_loss(lambda losses, keys: Losses(losses.terms, {"loss_again": losses.terms["squares"]}))
    lists = [{"image": each["image"].tolist(), "target": float(each["target"])} for each in examples(19)]
    fit(tmp_path / "run", lists, model, train__steps=1)
    assert column(tmp_path / "run", "valid_loss") == column(tmp_path / "run", "valid_loss_again")
    fit(tmp_path / "run", examples(19), model, train__steps=1)  # resumes, so they are the same examples


def test_a_loss_that_needs_keys_fails_before_training_and_any_other_validation_after_a_save(tmp_path):
    with pytest.raises(AttributeError, match="keys=None, as validation calls it"):
        fit(tmp_path / "run", model=with_loss(lambda losses, keys: (losses, keys.rows)[0]))
    assert not (tmp_path / "run/metrics.jsonl").exists()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("jaxspeech.training.loss_meter.LossMeter.__call__", lambda *arguments: 1 / 0)
        fit(tmp_path / "run", train__steps=1)
    assert (tmp_path / "run/checkpoints/1").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"data": [*examples(3), {"image": np.zeros((2, 3)), "target": 0.0}]},
            r"data\[3\] is image float32\[2, 3\]",
        ),
        ({"data": [{"caption": "a cat"}]}, r"data\[0\] holds a str"),
        ({"data": {"image": np.zeros((4, 2))}}, "must be a list of examples"),
        (
            {"model": with_layer(nnx.Dropout(0.1, rngs=nnx.Rngs(0)))},
            "extra.rngs.* is not a float32 nnx.Param",
        ),
        ({"model": with_layer(nnx.BatchNorm(2, rngs=nnx.Rngs(0)))}, "extra.mean is not a float32 nnx.Param"),
        ({"model": with_loss(lambda losses, keys: losses.terms["squares"].mean())}, "must give terms"),
        (
            {"model": with_loss(lambda losses, keys: Losses({"scale": losses.terms["squares"]}))},
            "as 'loss_scale'",
        ),
        ({"lora__rnk": 2}, "did you mean 'lora.rank'"),
    ],
    ids=["shape", "text", "columns", "random state", "statistics", "a mean", "a taken name", "key"],
)
def test_bad_input_is_named(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "run", **arguments)
