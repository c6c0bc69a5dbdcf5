"""`jaxspeech.fit` on examples of different lengths, and with the user's optimiser."""

import shutil

import numpy as np
import optax
import pytest

import jaxspeech
from jaxspeech import InputError, Linear, Losses, Trainable
from tests.training.runs import column


class Frames(Trainable):
    def __init__(self):
        self.layer = Linear(3, 1)

    def loss(self, batch, keys=None):
        frames = batch.values["frames"]
        errors = frames.with_values(self.layer(frames.values)[..., 0] - batch.values["target"][:, None])
        return Losses({"squares": batch.term((errors.filled() ** 2).sum(axis=1), frames.lengths)})


def examples(lengths):
    random = np.random.default_rng(0)
    return [{"frames": random.normal(size=(length, 3)), "target": random.normal()} for length in lengths]


def fit(folder, data, valid=None, **settings):
    common = {"output": folder, "train.steps": 6, "train.save_every": 3, "data.batch_rows": 5}
    common |= {"summaries.preset": "none", "train.peak_tflops": 1, "optimizer.clip_norm": None}
    settings = common | {key.replace("__", "."): value for key, value in settings.items()}
    return jaxspeech.fit(Frames(), data, settings, valid=valid, optimizer=optax.sgd(0.1))


def test_a_step_is_plain_gradient_descent_on_the_real_frames(tmp_path):
    data = examples([0, 4, 9, 1, 6])
    first, second = (fit(tmp_path / str(steps), data, train__steps=steps).model.layer for steps in (1, 2))
    inputs = np.concatenate([each["frames"] for each in data])
    targets = np.concatenate([np.full(len(each["frames"]), each["target"]) for each in data])
    errors = inputs @ first.kernel[...] + first.bias[...] - targets[:, None]
    np.testing.assert_allclose(
        second.kernel[...], first.kernel[...] - 0.2 * inputs.T @ errors / 20, rtol=1e-4
    )


def test_buckets_pad_little_see_every_example_and_resume_exactly(tmp_path):
    data, valid = examples([*range(1, 40, 3)]), examples([7, 7])
    fit(tmp_path / "run", data, valid)
    losses = column(tmp_path / "run")
    assert column(tmp_path / "run", "epoch") == [0, 0, 0, 1, 1, 1]
    assert column(tmp_path / "run", "compilations")[-1] == 3
    shutil.rmtree(tmp_path / "run/checkpoints/6")
    fit(tmp_path / "run", data, valid)
    assert column(tmp_path / "run") == losses
    fit(tmp_path / "split", data, valid, train__accumulate=2)
    for key in ("loss", "valid_loss"):
        np.testing.assert_allclose(column(tmp_path / "split", key), column(tmp_path / "run", key), rtol=1e-5)


def test_arrays_of_one_length_are_padded_on_request_and_only_the_first_axis_may_vary(tmp_path):
    fit(tmp_path / "run", examples([4, 4]), data__padded=["frames"], train__steps=1)
    with pytest.raises(InputError, match=r"data\.padded names 'target', .* are frames"):
        fit(tmp_path / "a", examples([4, 4]), data__padded=["target"])
    with pytest.raises(InputError, match=r"data\[2\] is frames float32\[any, 2\]"):
        fit(tmp_path / "b", [*examples([4, 5]), {"frames": np.ones((4, 2)), "target": 0.0}])
