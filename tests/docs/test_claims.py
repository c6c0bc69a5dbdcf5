import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.io.config_file import flattened
from jaxspeech.io.settings import dump_settings
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.testing import ContractError
from jaxspeech.training.speech.config import Config

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("kind", [Config, *(family.config for family in FAMILIES.values())])
def test_every_config_key_is_documented(kind):
    documented = set(re.findall(r"`([\w.]+)`", (DOCS / "config.md").read_text()))
    assert flattened(dump_settings(kind())).keys() <= documented


def test_the_example_model_passes_the_contract_and_fails_it_without_its_masking():
    example = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)[-1]
    exec(example, {})
    with pytest.raises(ContractError, match=r"^padding"):
        exec(example.replace("audio.filled()", "audio.values"), {})


def test_the_pmap_and_shard_map_examples_give_the_loss_of_one_big_batch():
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "scaling.md").read_text(), re.DOTALL)
    exec(example, names := {})
    whole = jax.value_and_grad(
        lambda weight: names["loss"](weight, names["values"], names["lengths"]).mean()
    )(1.0)
    np.testing.assert_allclose(names["by_shard_map"], whole, rtol=1e-6)
    np.testing.assert_allclose(np.array(names["by_pmap"])[:, -1], whole, rtol=1e-6)


@pytest.mark.long
def test_the_lf_mmi_example_counts_the_paths_that_it_says():
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "lfmmi.md").read_text(), re.DOTALL)
    exec(example, names := {})
    np.testing.assert_allclose(names["paths"], [70 + 35], rtol=1e-5)
    assert names["gradient"].any()


def test_the_own_model_example_learns_and_the_callback_example_logs_it(tmp_path, monkeypatch):
    service = Mock()
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda project: service, Image=np.shape))
    monkeypatch.chdir(tmp_path)
    for page in ("own_models.md", "monitoring.md"):
        (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
        exec(example, names := {})
        if "model" in names:
            assert np.square(names["model"](names["points"]) - names["points"][:, 0]).mean() < 0.1
    callback = names["WeightsAndBiases"]()
    callback(3, {"loss": 0.5, "inputs": jaxspeech.Images(np.zeros((1, 4, 5, 3), np.uint8))})
    logged = [call.args[0] for call in service.log.call_args_list]
    assert logged == [{"step": 3, "loss": 0.5}, {"step": 3, "inputs": [(4, 5, 3)]}]
