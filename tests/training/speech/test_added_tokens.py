"""Fine-tuning a model that has a cased subword vocabulary."""

import json
import shutil

import numpy as np
import pytest

from jaxspeech.models.zoo import Bundle, open_model
from jaxspeech.text.parakeet_vocabulary import from_nemo
from jaxspeech.training.speech.config import read_config
from jaxspeech.training.speech.prepare import prepared
from tests.text.subword_models import nemo_model
from tests.training.runs import TOY, ToyConfig, run


@pytest.fixture
def tune(toy, tmp_path):
    """Gives every training row a text, and returns the command that fine-tunes `tmp_path / "base"`."""
    tokenizer = from_nemo(nemo_model())
    parameters = Bundle(TOY, ToyConfig(), tokenizer, {}).structure().initialize(0)
    parameters["head.bias"] = np.random.default_rng(0).normal(size=len(tokenizer)).astype(np.float32) - 20
    Bundle(TOY, ToyConfig(), tokenizer, parameters).save(tmp_path / "base")

    def command(text):
        path = tmp_path / "data/train.jsonl"
        rows = [json.loads(line) | {"text": text} for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return [*toy, f"init={tmp_path / 'base'}", "train.steps=4"]

    return command


def started(command):
    with prepared(read_config(str(command[1]), command[2:]).config()) as ready:
        parameters = ready.trainer.frozen | ready.trainer.state.trained
        return ready.bundle.tokenizer, {name: np.asarray(value) for name, value in parameters.items()}


def test_old_tokens_keep_their_logits_and_no_added_token_is_the_likeliest(tune, tmp_path):
    new, after = started([*tune("мир Q zuku"), "tokenizer.add_tokens=20"])
    old = open_model(str(tmp_path / "base"))
    assert {"▁мир", "Q", "▁zuku"} <= {*new.tokens} - {*old.tokenizer.tokens}
    frames = np.random.default_rng(0).normal(size=(2000, 64))
    before, now = (frames @ each["head.kernel"] + each["head.bias"] for each in (old.parameters, after))
    kept = [new.tokens.index(token) for token in old.tokenizer.tokens]
    np.testing.assert_allclose(now[:, kept], before)
    assert (np.delete(now, kept, axis=1).max(1) < before.max(1) - 3.9).all()
    spelt = before[:, old.tokenizer.encode("zuku")].mean(1)
    np.testing.assert_allclose(now[:, new.tokens.index("▁zuku")], spelt - 4, atol=1e-4)


@pytest.mark.parametrize(("rank", "file"), [(0, "model"), (2, "adapter")])
def test_added_tokens_are_trained_saved_and_resumed_exactly(tune, tmp_path, rank, file):
    command = [*tune("мир"), "tokenizer.add_tokens=3", f"lora.rank={rank}", "train.keep_every=2"]
    assert run(*command).status == 0
    whole = (saved := tmp_path / f"run/model/{file}.safetensors").read_bytes()
    model = open_model(str(tmp_path / "run"))
    (token,) = model.tokenizer.encode("мир")
    assert (
        model.parameters["head.bias"][token]
        > started([*command, f"output={tmp_path / 'new'}"])[1]["head.bias"][token]
    )
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    assert "resuming at step 2" in run(*command).err
    assert saved.read_bytes() == whole


def test_tokens_cannot_be_added_to_a_new_vocabulary(tune):
    assert (
        "builds a new one" in run(*tune("a cab"), "tokenizer.add_tokens=1", "tokenizer.kind=characters").err
    )


@pytest.mark.parametrize(
    ("text", "settings", "case"),
    [("A TAB", [], "lower"), ("A TAB", ["tokenizer.case=keep"], "keep"), ("A tab.", [], "keep")],
)
def test_text_in_capitals_is_lowered_unless_it_is_to_be_kept(tune, caplog, text, settings, case):
    tokenizer, _ = started([*tune(text), *settings])
    assert tokenizer.normalizer.case == case
    assert caplog.text.count("tokenizer.case=lower") == (case == "lower")
