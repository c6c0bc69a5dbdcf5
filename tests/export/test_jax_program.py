"""Exported `jax.export` programs, in a process that cannot import jaxspeech."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxspeech.data.formants import DIGITS
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from tests.export.sources import CLIP, SEARCHED, outputs, random_bundle
from tests.models.examples import EXAMPLES
from tests.training.runs import run

LETTERS = CharacterTokenizer.build([*DIGITS, "a b"], Normalizer())
READER = """
import sys
sys.modules["jaxspeech"] = sys.modules["flax"] = None
import json, pathlib, jax, numpy as np, safetensors.numpy
program = jax.export.deserialize(pathlib.Path("jax/model.jax").read_bytes())
assert {"cpu", "cuda", "tpu"} <= set(program.platforms)
clip = np.load("clip.npy")
audio = np.pad([clip, clip], ((0, 0), (0, 77)), constant_values=np.nan)
weights = safetensors.numpy.load_file("jax/model.safetensors")
scores, lengths = program.call(weights, audio, np.int32([len(clip), 5]))
np.save("scores.npy", scores[0, : lengths[0]])
about = json.loads(pathlib.Path("jax/export.json").read_text())
print(about["format_version"], about["tokens"][about["blank"]], lengths[1])
"""


def export(name, folder, *flags):
    bundle = random_bundle(*EXAMPLES[name], LETTERS)
    bundle.save(folder / "source")
    return bundle, run("export", folder / "source", "--format", "jax", *flags, "-o", folder / "jax")


@pytest.mark.parametrize(
    "name",
    [pytest.param("wav2vec20", marks=pytest.mark.slow), pytest.param("paraformer1", marks=pytest.mark.long)],
)
def test_it_runs_without_jaxspeech_at_another_length(name, tmp_path):
    bundle, result = export(name, tmp_path)
    assert result.status == 0, result.err
    np.save(tmp_path / "clip.npy", CLIP.astype(np.float32))
    read = subprocess.run([sys.executable, "-c", READER], cwd=tmp_path, capture_output=True, text=True)
    assert read.stdout == "1 <pad> 0\n", read.stderr
    expected = jax.nn.log_softmax(outputs(bundle)[0])
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_passes_its_own_check(name, tmp_path):
    result = export(name, tmp_path)[1]
    if name in SEARCHED:
        assert result.status == 1 and "depend on its search" in result.err
        return
    assert result.status == 0, result.err


def test_int8_is_refused(tmp_path):
    result = export("wav2vec20", tmp_path, "--int8")[1]
    assert result.status and "--int8 is for --format onnx" in result.err
