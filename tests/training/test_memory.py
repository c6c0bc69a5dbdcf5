"""Fitting a step into memory: by splitting the batch, by sharding, and by recomputing."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech.core.parameters import Structure
from jaxspeech.data.plan import Bucket
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.config import LoopConfig
from jaxspeech.training.memory import step_bytes
from jaxspeech.training.speech.batching import empty_row
from jaxspeech.training.speech.config import Config
from jaxspeech.training.trainer import Trainer
from tests.training.runs import column, run

# Twenty rows on four devices, with activations that outweigh the parameters.
WHOLE_EPOCH = ["data.batch_utterances=20", "train.steps=3", "model.width=512"]


def test_auto_splits_just_enough_to_fit_and_changes_no_loss(toy, tmp_path):
    def fitted(name, *more):
        result = run(*toy, *WHOLE_EPOCH, "train.accumulate=auto", f"output={tmp_path / name}", *more)
        parts, needed = re.search(r"(\d+) micro-batch\(es\), (\S+) of", result.err).groups()
        return int(parts), float(needed)

    parts, whole = fitted("roomy")
    split, needed = fitted("tight", f"train.memory_gb={0.95 * whole}")
    assert parts == 1 < split and needed < 0.95 * whole
    np.testing.assert_allclose(column(tmp_path / "tight"), column(tmp_path / "roomy"), rtol=1e-5)
    assert len(set(column(tmp_path / "tight", "compilations"))) == 1


@pytest.mark.long
def test_a_batch_that_cannot_fit_names_the_setting_before_the_first_step(toy, tmp_path):
    for accumulate, advice in (("1", "lower data.batch_utterances"), ("auto", "lower data.max_seconds")):
        result = run(*toy, *WHOLE_EPOCH, f"train.accumulate={accumulate}", "train.memory_gb=0.0001")
        assert result.status == 1 and advice in result.err.splitlines()[-1]
    assert not (tmp_path / "run/metrics.jsonl").exists()


def compiled(rematerialize=False, **loop):
    family = FAMILIES["conformer"]
    model = family.model(replace(family.examples[0], width=128, hidden=512, layers=12), 5, 0)
    structure = Structure(model, rematerialize=rematerialize)
    trainer = Trainer(
        structure, structure.initialize(0), Config(train=LoopConfig(**loop)), 1, jax.devices()[:4]
    )
    return trainer.compiled(empty_row(Bucket(16, 4 * model.sample_rate, 4), model.needs), 16, 1)


@pytest.mark.long
def test_fsdp_splits_the_state_and_not_the_work_and_rematerialising_shrinks_the_workspace():
    plain, sharded, lean = compiled(), compiled(sharding="fsdp"), compiled(rematerialize=True)
    assert (
        sharded.memory_analysis().argument_size_in_bytes
        < 0.3 * plain.memory_analysis().argument_size_in_bytes
    )
    assert step_bytes(sharded) < 0.7 * step_bytes(plain)
    assert sharded.cost_analysis()["flops"] < 1.05 * plain.cost_analysis()["flops"]
    assert "all-to-all" not in sharded.as_text()
    assert lean.memory_analysis().temp_size_in_bytes < 0.8 * plain.memory_analysis().temp_size_in_bytes
