"""One batch, unequal micro-batches and several devices, with all of a model's randomness on."""

from dataclasses import replace

import numpy as np
import pytest

from tests.models.examples import EXAMPLES, with_variants
from tests.training.test_trainer import flat, make_batch, make_trainer


def with_layer_drop(config):
    if hasattr(config, "encoder"):
        return replace(config, encoder=with_layer_drop(config.encoder))
    return replace(config, layers=8, layer_drop=0.5) if hasattr(config, "layer_drop") else config


def with_extras(batch, needs):
    generator, batch = np.random.default_rng(0), needs.zeros_in(batch)
    if needs.other_labels:
        batch = replace(batch, other_labels=generator.integers(1, 5, batch.other_labels.shape, np.int32))
    return (
        replace(batch, teacher=generator.standard_normal(batch.teacher.shape, np.float32))
        if needs.teacher
        else batch
    )


@pytest.mark.parametrize(
    "name",
    [
        "conformer0",
        pytest.param("wav2vec20", marks=pytest.mark.slow),
        *(pytest.param(name, marks=pytest.mark.long) for name in ("paraformer0", "tdnn_lstm0")),
    ],
)
def test_micro_batches_on_several_devices_change_neither_loss_nor_update(name):
    assert_as_one_batch(EXAMPLES[name], [(2, 2)])


@pytest.mark.long
@pytest.mark.parametrize("example", with_variants(slow=[], long=[]))
def test_nor_do_micro_batches_alone_or_devices_alone(example):
    assert_as_one_batch(example, [(1, 4), (4, 1)])


def assert_as_one_batch(example, splits):
    family, config = example
    model = family.model(with_layer_drop(config), 5, 0)
    batch, results = with_extras(make_batch(model.sample_rate), model.needs), []
    for devices, accumulate in ((1, 1), *splits):
        trainer = make_trainer(model, devices, accumulate=accumulate)
        start = flat(trainer.parameters)
        loss = float(trainer.step(batch)["loss"])
        results.append((loss, flat(trainer.parameters) - start))
    moments = trainer.state.optimizer[1][0].nu
    idle = [
        not layer.any()
        for name in moments
        if name.endswith("blocks.attention.query.kernel") and "decoder" not in name
        for layer in moments[name]
    ]
    assert with_layer_drop(config) == config or (any(idle) and not all(idle))
    expected_loss, expected_update = results[0]
    assert abs(expected_update).max() > 1e-2
    for loss, update in results[1:]:
        np.testing.assert_allclose(loss, expected_loss, rtol=0, atol=1e-5)
        np.testing.assert_allclose(update, expected_update, rtol=0, atol=1e-5)
