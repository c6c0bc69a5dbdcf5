"""Exported wav2vec2 folders, in transformers itself."""

from dataclasses import replace

import numpy as np
import pytest

from jaxspeech.models import conformer, wav2vec2
from jaxspeech.models.criterion import Criterion
from jaxspeech.models.wav2vec2 import transformers_settings
from jaxspeech.models.zoo import open_model
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer
from tests.export.sources import CLIP, outputs, random_bundle
from tests.training.runs import run, toy_command

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LETTERS = CharacterTokenizer.build(["ab c'é."], Normalizer())
BASE, LARGE = wav2vec2.FAMILY.examples[:2]


def export(source, folder):
    return run("export", source, "--format", "transformers", "--output", folder)


def assert_same_in_transformers(source, folder):
    assert (result := export(source, folder)).status == 0, result.err
    logits, text = outputs(open_model(str(source)))
    model, loading = transformers.AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        CLIP, sampling_rate=16000, return_tensors="pt"
    )
    np.testing.assert_allclose(model(**inputs).logits[0].detach(), logits, atol=1e-4)
    heard = transformers.pipeline("automatic-speech-recognition", str(folder))(CLIP)["text"]
    assert text and heard.split() == text.split()


@pytest.mark.parametrize(
    "config",
    [
        BASE,
        pytest.param(
            replace(LARGE, normalize_audio=False, time_mask_share=0.0, channel_mask_share=0.0),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["base", "large"],
)
def test_a_model_with_its_own_vocabulary_gives_our_logits_and_text(config, tmp_path):
    random_bundle(wav2vec2.FAMILY, config, LETTERS).save(tmp_path / "model")
    assert_same_in_transformers(tmp_path / "model", tmp_path / "export")


@pytest.mark.long
def test_a_run_with_an_adapter_is_merged(tmp_path):
    letters = CharacterTokenizer.build(["a bc"], Normalizer())
    random_bundle(wav2vec2.FAMILY, BASE, letters).save(tmp_path / "base")
    settings = [f"init={tmp_path / 'base'}", "model.family=wav2vec2", "lora.rank=2", "train.steps=2"]
    assert run(*toy_command(tmp_path / "data"), *settings, f"output={tmp_path / 'run'}").status == 0
    assert_same_in_transformers(tmp_path / "run", tmp_path / "export")


@pytest.mark.parametrize(
    ("family", "changes", "tokenizer", "message"),
    [
        (conformer.FAMILY, {}, LETTERS, "is a conformer model"),
        (wav2vec2.FAMILY, {"criterion": Criterion("mmi")}, LETTERS, "decodes with its bigram"),
        (wav2vec2.FAMILY, {}, SentencePieceTokenizer.build(["ab c"], Normalizer(), 8), "not sentencepiece"),
    ],
)
def test_what_transformers_cannot_hold_is_refused(family, changes, tokenizer, message, tmp_path):
    random_bundle(family, replace(family.examples[0], **changes), tokenizer).save(tmp_path / "model")
    result = export(tmp_path / "model", tmp_path / "export")
    assert result.status == 1 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.slow
def test_an_export_that_would_give_other_logits_leaves_no_folder(tmp_path, monkeypatch):
    random_bundle(wav2vec2.FAMILY, replace(BASE, norm_first=True), LETTERS).save(tmp_path / "model")
    monkeypatch.delitem(transformers_settings._SETTINGS, "norm_first")
    result = export(tmp_path / "model", tmp_path / "export")
    assert result.status == 1 and "would give other scores" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
