"""A model that cannot fit is refused before any of it is allocated."""

import re
from dataclasses import replace
from unittest.mock import Mock

import jax
import pytest

import jaxspeech
from jaxspeech import InputError
from jaxspeech.core.parameters import Structure
from jaxspeech.io import memory
from jaxspeech.io.config_file import flattened, nested
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.model_size import state_bytes
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.start import find_start
from jaxspeech.training.trainer import Trainer
from tests.training.custom.test_fit import Regression, fit
from tests.training.runs import run

SIZES = ("width", "layers", "hidden", "channels", "taps", "bins")


@pytest.fixture(autouse=True)
def control_group(tmp_path, monkeypatch):
    """Gives this process's parent cgroup a limit of 4 GB. Returns the file that holds it."""
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (limit := tmp_path / "job/memory.max").write_text("4000000000\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    return limit


def start(**settings):
    return find_start(parse_settings(Config, nested(settings)))


@pytest.mark.parametrize("setting", ["model.width=2000000", "model.layers=1000000"])
def test_train_says_in_one_line_which_key_is_too_large(toy, setting):
    result = run(*toy, "model.family=conformer", setting)
    expected = rf"too large, mostly because of {setting}: training it needs at least [\d,]+ GB, .* has 1 GB"
    assert result.status == 1 and re.search(expected, result.err.splitlines()[-1]), result.err


@pytest.mark.parametrize("family", FAMILIES)
def test_every_size_of_every_family_is_blamed_when_it_is_huge(family):
    usual = flattened({"model": dump_settings(FAMILIES[family].config())})
    others = r"augment|pretraining|teacher|seaco|predictor\.(layers|taps)"  # unused by default, or bounded
    keys = [key for key in usual if key.endswith(SIZES) and not re.search(others, key)]
    assert len(keys) >= 3
    needed = {"model.adapter_width": {"model.norm_first": True}}
    for key in keys:
        huge = 48 * 10**9 + 1 if "taps" in key else 48 * 10**9
        value = [huge] * len(usual[key]) if isinstance(usual[key], list) else huge
        with pytest.raises(InputError, match=f"too large, mostly because of {key}="):
            start(**{"model.family": family, key: value, **needed.get(key, {})})


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("conformer", "model.width", 10**400),
        ("conformer", "model.spec_augment.time_width", 2**31),
        ("wav2vec2", "model.time_mask_span", 10**9),
        ("hybrid", "model.search.beam", 10**9),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_size_past_its_limit_is_refused_whatever_the_memory(family, key, value):
    with pytest.raises(InputError, match=f"{key} is {value}, outside the limits"):
        start(**{"model.family": family, "train.memory_gb": 100, key: value})


def test_a_large_setting_that_adds_no_weights_is_not_blamed():
    settings = {"model.family": "conformer", "model.spec_augment.time_width": 10**9}
    with pytest.raises(InputError, match=r"because of model\.layers=900:"):
        start(**settings | {"model.layers": 900})


def test_what_the_message_advises_makes_the_model_fit():
    large = {"model.family": "wav2vec2"}  # 94 million weights, which take 1.5 GB to train
    with pytest.raises(InputError, match=r"at least 1\.51 GB, and a device has 1 GB; .*train.sharding=fsdp"):
        start(**large)
    for remedy in ({"train.sharding": "fsdp"}, {"train.freeze": "blocks"}, {"train.memory_gb": 2}):
        start(**large | remedy)


def test_the_vocabulary_counts_once_it_is_known(toy, control_group):
    # The toy has 161 weights a unit of width, and one more for each token: 2 at first, and then at least 5.
    control_group.write_text(str(jax.device_count() * 16 * 1000 * 164))
    assert start(**{"model.family": "toy", "model.width": 1000})
    result = run(*toy, "model.width=1000")
    assert result.status == 1 and "the model is too large" in result.err


def test_fit_and_restore_refuse_a_huge_model_or_rank(tmp_path):
    with pytest.raises(InputError, match="too large: training it needs at least 160 GB"):
        fit(tmp_path / "run", model=Regression(width=100_000))
    with pytest.raises(InputError, match=r"loading it needs at least 40 GB, and this machine has 4 GB"):
        jaxspeech.restore(Regression(width=100_000), tmp_path / "absent")
    with pytest.raises(InputError, match=r"because of lora\.rank=1000000000"):
        fit(tmp_path / "run", init="absent", lora__rank=10**9, lora__targets="middle")


@pytest.mark.parametrize("sharding", ["data", "fsdp"])
def test_the_estimate_is_what_a_trainer_holds_on_a_device_with_the_gradient(sharding):
    config, structure = Config(), Structure(Regression(width=64))
    config = replace(config, train=replace(config.train, sharding=sharding, freeze=("first",)))
    trainer = Trainer(structure, structure.initialize(0), config, 1)
    arrays = jax.tree.leaves((trainer.state, trainer.state.trained, trainer.frozen))
    held = sum(array.addressable_data(0).nbytes for array in arrays if array.ndim)
    assert state_bytes(structure, config, trainer.placement) == held


def test_memory_that_others_hold_gives_one_line_too(monkeypatch):
    monkeypatch.setattr(jax, "device_put", Mock(side_effect=jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")))
    structure = Structure(Regression())
    with pytest.raises(InputError, match="do not fit in the memory that is free"):
        Trainer(structure, structure.initialize(0), Config(), 1)
