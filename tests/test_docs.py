import re
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxspeech.core.settings import dump_settings
from jaxspeech.recipe.config import Config
from jaxspeech.testing import ContractError
from jaxspeech.train.config_file import flattened
from jaxspeech.zoo import FAMILIES

DOCS = Path(__file__).parents[1] / "docs"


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


def test_the_lf_mmi_example_counts_the_paths_that_it_says():
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "lfmmi.md").read_text(), re.DOTALL)
    exec(example, names := {})
    np.testing.assert_allclose(names["paths"], [70 + 35], rtol=1e-5)
    assert names["gradient"].any()
