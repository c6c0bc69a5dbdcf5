import json
import os
import re
import sysconfig

import pytest

import jaxspeech
import jaxspeech.testing
from jaxspeech.io.names import DEFAULT_MODEL
from tests.docs.stand_ins import write_digits_and_encoder, write_stand_ins, write_whisper

nbformat = pytest.importorskip("nbformat")
pytest.importorskip("nbclient")
pytest.importorskip("ipykernel")

from tests.notebooks.renew import FOLDER, NAMES, execute, read  # noqa: E402

_FEW = "train.steps=2 data.buckets=1 data.batch_seconds=8 summaries.preset=none train.peak_tflops=1"
_DEMO = f"demo {_FEW} model.width=16 model.hidden=16 model.layers=1 model.convolution_taps=3"


def _as_settings(overrides):
    return dict(each.split("=") for each in overrides.split() if "=" in each)


SMALL = {
    "model_zoo": {"DEMO": _DEMO, "FROM_SCRATCH": {}, "PRETRAINED": []},
    "fine_tuning": {"DEMO": _as_settings(_DEMO), "SETTINGS": _as_settings(_FEW)},
    "classifier": {"SETTINGS": {"train.steps": 2, "summaries.preset": "none", "train.peak_tflops": 1}},
    "whisper": {"KEYS": f"{_FEW} train.log_every=1"},
    "precision": {"DEMO": _DEMO},
    "mean_of_means": {},
    "lf_mmi": {"KEYS": f"{_FEW} model.width=16 model.layers=1 data.speeds=1"},
    "own_model": {"DEMO": _DEMO, "STEPS": 30},
}
# What each notebook's text claims, in terms of its variables.
CLAIMS = {
    "model_zoo": "assert list(transcripts) == names",
    "fine_tuning": "assert len(scores) == 3 and (runs['lora'].folder / 'model/adapter.safetensors').exists()",
    "classifier": "assert confusions.sum() == len(test) == len(valid) == len(train) == 4",
    "whisper": "assert len(scores) == 2 and Path('runs/whisper_export/model.safetensors').exists()",
    "precision": """
assert np.isnan(plain[-1]) and 65_504 < wide[-1] < np.inf and np.isfinite(selected).all()
assert set(products(jax.make_jaxpr(cured)(ones, ones).jaxpr)) == {"float16 x float16"}
assert "float32" in str(list(products(jax.make_jaxpr(jax.grad(cast_both))(ones, ones).jaxpr)))
assert (gradient(1) == 0).mean() > 0.4 and (gradient(2**15) == 0).mean() < 0.01""",
    "mean_of_means": """
np.testing.assert_allclose(paths["pmap, global count"], paths["sharded jit"], rtol=1e-5)
best = np.concatenate(rows).mean()
assert abs(paths["sharded jit"][-1] - best) < 0.05 and abs(paths["pmap, mean of means"][-1] - best) > 1""",
    "lf_mmi": """
first, second, third = pictures.values()
np.testing.assert_allclose(first - second, third, atol=1e-5)
assert abs(gradient).max() <= 1 + 1e-5""",
    "own_model": "assert lines[-1]['loss'] < lines[0]['loss'] / 2",
}
# One kernel for all, with the commands inside it, saves importing JAX some twenty times.
_IN_PROCESS = """
import contextlib, shlex
from jaxspeech.cli import main

def system(line, shell=get_ipython(), main=main, split=shlex.split, contextlib=contextlib):
    command, _, file = shell.var_expand(line, depth=1).partition(" > ")
    program, *arguments = split(command)
    with contextlib.ExitStack() as stack:
        if file:
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(file, "w"))))
        assert program == "jaxspeech" and main(arguments) == 0, command

get_ipython().system = system
"""


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def pictures(cells):
    return sum("image/png" in output.get("data", {}) for output in outputs(cells))


def with_values(name, values):
    """A notebook's cells, with other values after its parameters, and its claims at the end."""
    cells = read(name).cells
    (place,) = [index for index, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", [])]
    assert all(re.search(rf"^{key} = ", cells[place].source, re.MULTILINE) for key in values)
    settings = nbformat.v4.new_code_cell("\n".join(f"{key} = {value!r}" for key, value in values.items()))
    return [*cells[: place + 1], settings, *cells[place + 1 :], nbformat.v4.new_code_cell(CLAIMS[name])]


def run_cells(cells, folder):
    write_whisper(folder)
    write_digits_and_encoder(folder)
    for number, cell in enumerate(cells):
        cell.id = str(number)
    return execute(nbformat.v4.new_notebook(cells=cells), folder).cells


def run_together(values, folder):
    cells = [nbformat.v4.new_code_cell(_IN_PROCESS)]
    for name in values:
        cells += [nbformat.v4.new_code_cell("%reset -f"), *with_values(name, values[name])]
    assert pictures(run_cells(cells, folder)) == sum(pictures(read(name).cells) for name in values)


@pytest.fixture
def kernel_environment(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)


def test_every_notebook_is_run():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_notebook_has_pictures_and_no_error_or_local_path(name):
    cells = read(name).cells
    assert pictures(cells)
    said = json.dumps([output.get("text", output.get("traceback")) for output in outputs(cells)])
    assert not re.search(r"Traceback|error: |(?<![\w.])/(home|root|tmp|Users|work)/", said)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_uses_only_the_public_api(name):
    code = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "code")
    imported = ", ".join(re.findall(r"from jaxspeech(?:\.testing)? import (.*)", code)).split(", ")
    used = {*re.findall(r"\bjaxspeech\.(\w+)", code), *imported} - {""}
    assert used <= {"testing", *jaxspeech.__all__, *jaxspeech.testing.__all__}


def test_the_classifier_is_short_and_the_fine_tuning_needs_no_shell():
    def lines(name):
        code = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "code")
        return [line.strip() for line in code.splitlines() if line.strip()]

    assert len(lines("classifier")) < 40
    assert not [line for line in lines("fine_tuning") if line.startswith(("!", "%"))]


# The other notebooks mostly run commands that have tests of their own, so they are left to the long tests.
@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [["classifier", "fine_tuning"], ["mean_of_means"]],
    ids=["one device", "four"],
)
def test_the_notebooks_run_at_a_small_size(names, tmp_path, kernel_environment):
    run_together({name: SMALL[name] for name in names}, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_alone_with_a_real_shell(name, tmp_path, kernel_environment):
    values = SMALL[name] | ({"FROM_SCRATCH": {"paraformer": _FEW}} if name == "model_zoo" else {})
    assert pictures(run_cells(with_values(name, values), tmp_path)) == pictures(read(name).cells)


@pytest.mark.long
def test_the_notebooks_take_a_users_own_files(tmp_path, kernel_environment):
    write_stand_ins(tmp_path)
    own = {
        "fine_tuning": {"TRAIN": "data/train", "TEST": "test.jsonl"},
        "whisper": {"DATA": "data/train"},
        "precision": {"MODEL": DEFAULT_MODEL, "AUDIO": "call.wav"},
        "lf_mmi": {"DATA": "data.train=train.jsonl data.lexicon=lexicon.txt"},
        "own_model": {"MANIFEST": "train.jsonl"},
    }
    run_together({name: SMALL[name] | values for name, values in own.items()}, tmp_path)
    assert not list(tmp_path.rglob("synthetic-digits"))
