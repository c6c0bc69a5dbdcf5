"""What earlier releases wrote. Each run has checkpoints of steps 4 and 8."""

import json
import re
import shutil
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import yaml

import jaxspeech
from jaxspeech.io.weights.tensors import read_metadata
from jaxspeech.models.zoo import FAMILIES, open_model, open_unmerged
from jaxspeech.text.tokenizer import Tokenizer
from tests.formats.own_model import EXAMPLES, Sums
from tests.formats.write_fixtures import HERE, logits
from tests.training.runs import column, run

# The files that hold each module's FORMAT_VERSION.
HOLDERS = {
    "training.folder": "*/*/run.json",
    "training.scores": "*/*/scores.json",
    "models.zoo": "models-*/*/config.json",
    "training.custom.store": "own-*/*/model/config.json",
    "text.vocabulary": "**/vocabulary.json",
    "text.stored_lm": "**/lm.json",
    "io.weights.adapter": "**/adapter.safetensors",
    "training.monitor.notes": "*/*/validation.json",
    "training.speech.inventory": "*/*/inventory.npz",
    "inference.labelling": "*/*/labelling.json",
}


def archives(*kinds):
    return [path.name for kind in kinds for path in sorted(HERE.glob(f"{kind}-version-*.tar.xz"))]


def unpack(archive, folder):
    with tarfile.open(HERE / archive) as files:
        files.extractall(folder, filter="data")


@pytest.fixture
def unpacked(archive, tmp_path, monkeypatch):
    """An adapter names its base from there."""
    unpack(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "archive",
    [
        pytest.param(name, marks=() if name in archives("run")[:1] else pytest.mark.slow)
        for name in archives("run", "adapter")
    ],
)
def test_an_old_run_opens_averages_and_resumes_as_it_went_on(unpacked):
    folder = unpacked / "run"
    losses, parameters = column(folder), open_model(str(folder)).parameters
    assert run("average", folder, "--steps", 8).status == 0
    averaged = open_model(str(folder / "average")).parameters
    assert all((averaged[name] == value).all() for name, value in parameters.items())
    shutil.rmtree(folder / "checkpoints/8")
    had_inventory = (folder / "inventory.npz").exists()
    log = run("train", folder / "config.yaml", f"output={folder}").err
    assert "resuming at step 4" in log and ("inventory.npz is missing" in log) != had_inventory
    np.testing.assert_allclose(column(folder), losses, rtol=1e-4)
    assert json.loads((folder / "run.json").read_text())["keeps_unfit_text"] != had_inventory
    assert (folder / "inventory.npz").exists()


@pytest.mark.parametrize("name", ["run", pytest.param("adapted", marks=pytest.mark.slow)])
@pytest.mark.parametrize("archive", archives("own"))
def test_an_old_run_of_an_own_model_is_restored_and_resumes_to_the_same_weights(unpacked, name, caplog):
    folder = unpacked / name
    losses, before = column(folder), jaxspeech.restore(Sums(), folder, merge=True)
    shutil.rmtree(folder / "checkpoints/8")
    with caplog.at_level("INFO", "jaxspeech"):
        jaxspeech.fit(Sums(), EXAMPLES, yaml.safe_load((folder / "config.yaml").read_text()), valid=EXAMPLES)
    assert "resuming at step 4" in caplog.text
    np.testing.assert_allclose(column(folder), losses, rtol=1e-4)
    after = jaxspeech.restore(Sums(), folder, merge=True)
    np.testing.assert_allclose(after.first.kernel[...], before.first.kernel[...], atol=1e-6)


@pytest.mark.parametrize("archive", archives("models", "transducers", "whisper", "wav2vec2"))
def test_an_old_model_of_each_family_opens_and_gives_the_logits_that_it_gave(unpacked):
    recorded = sorted(unpacked.glob("*.npy"))
    assert recorded
    for path in recorded:
        bundle, expected = open_unmerged(str(path.with_suffix(""))), np.load(path)
        assert len(bundle.tokenizer) == expected.shape[-1]
        np.testing.assert_allclose(logits(bundle), expected, atol=2e-3, err_msg=path.stem)
        if (spelt := path.with_suffix(".json")).exists():
            text, ids = json.loads(spelt.read_text()).values()
            assert bundle.tokenizer.encode(text) == ids


@pytest.mark.parametrize("archive", archives("labels"))
def test_an_old_labelling_job_resumes(unpacked):
    expected = (manifest := unpacked / "labels/manifest.jsonl").read_text()
    manifest.unlink()
    assert run("label", "clips", "--model", "tdnn_lstm0", "--output", "labels").status == 0
    assert manifest.read_text() == expected and len(list(manifest.parent.glob("part-*"))) == 1


def version_in(path):
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return arrays["format_version"].item()
    text = read_metadata(path)["jaxspeech_adapter"] if path.suffix == ".safetensors" else path.read_text()
    return json.loads(text)["format_version"]


def test_each_family_vocabulary_and_version_of_a_stored_format_has_a_fixture(tmp_path):
    package = Path(jaxspeech.__file__).parent
    versioned = {
        ".".join(path.relative_to(package).with_suffix("").parts)
        for path in package.rglob("*.py")
        if re.search("^FORMAT_VERSION = ", path.read_text(), re.MULTILINE)
    }
    # Exports are for other programs to read.
    assert {name for name in versioned if not name.startswith("export.")} == HOLDERS.keys()
    for archive in archives("*"):
        unpack(archive, tmp_path / archive)
    for module, pattern in HOLDERS.items():
        newest = import_module(f"jaxspeech.{module}").FORMAT_VERSION
        missing = {*range(1, newest + 1)} - set(map(version_in, tmp_path.glob(pattern)))
        assert not missing, f"{module} {missing} has no fixture; run python -m tests.formats.write_fixtures"

    def stored(pattern, key):
        return {json.loads(path.read_text()).get(key) for path in tmp_path.glob(pattern)}

    assert stored("*/*/config.json", "family") >= FAMILIES.keys()
    kinds = {kind.kind for kind in Tokenizer.__subclasses__() if kind.__module__.startswith("jaxspeech.")}
    assert stored("**/vocabulary.json", "kind") >= kinds
