"""Run folders that earlier releases wrote. Each has checkpoints of steps 4 and 8 on synthetic digits."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from jaxspeech.zoo import open_model
from tests.train.runs import column, run


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("run-*.tar.xz")), ids=lambda path: path.name
)
def test_an_old_run_opens_averages_and_resumes_as_it_went_on(archive, tmp_path):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    folder = tmp_path / "run"
    losses, parameters = column(folder), open_model(str(folder)).parameters
    assert run("average", folder, "--steps", 8).status == 0
    averaged = open_model(str(folder / "average")).parameters
    assert all((averaged[name] == value).all() for name, value in parameters.items())
    shutil.rmtree(folder / "checkpoints/8")
    assert "resuming at step 4" in run("train", folder / "config.yaml", f"output={folder}").err
    np.testing.assert_allclose(column(folder), losses, rtol=1e-4)
