"""The family of docs/architecture.md."""

import re
from pathlib import Path

import numpy as np
import pytest

from jaxspeech.models.zoo import FAMILIES, open_unmerged
from jaxspeech.testing import check_model
from tests.training.runs import column, run

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()


@pytest.fixture(scope="module")
def family():
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, names := {"__name__": __name__})
    return names["FAMILY"]


@pytest.mark.long
def test_the_example_family_passes_the_contract(family):
    check_model(family.model(family.examples[0], 7, 2))


@pytest.mark.long
def test_the_example_family_trains_as_the_page_says(family, tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, family.name, family)
    monkeypatch.chdir(tmp_path)
    ((command, config),) = re.findall(r"`jaxspeech (train .*?)`, where that file holds `(.*?)`", PAGE)
    Path(command.split()[1]).write_text(config)
    assert run(*command.split()).status == 0
    losses = column(Path("runs/digits"))
    assert losses[-1] < losses[0]
    assert np.ptp(open_unmerged("runs/digits").parameters["frontend.deviation"]) > 0  # it was measured
