"""MMS's adapter and vocabulary for each language."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.io.weights.tensors import read_tensors, write_tensors
from jaxspeech.models.zoo import open_model, open_unmerged
from jaxspeech.training.speech.config import Config, read_config
from jaxspeech.training.speech.start import find_start
from tests.io.test_hub_models import commits, hub, skip_a_day  # noqa: F401
from tests.models.wav2vec2.folders import LANGUAGES, ours, save, save_mms, theirs, torch, transformers
from tests.training.runs import column, run, toy_command

peft = pytest.importorskip("peft")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return save_mms(tmp_path_factory.mktemp("mms"))


@pytest.fixture
def mms(released, tmp_path):
    return shutil.copytree(released, tmp_path / "mms")


@pytest.fixture
def served(hub, released):  # noqa: F811
    shutil.rmtree(hub.main)
    shutil.copytree(released, hub.main)
    return hub


def in_transformers(folder, language):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(folder)
    model.load_adapter(language)
    return model


@pytest.mark.parametrize("language", [pytest.param("fra", marks=pytest.mark.long), "cmn-script_simplified"])
def test_a_language_gives_transformers_logits_and_its_own_vocabulary(mms, language, caplog):
    bundle = open_model(str(mms), language=language)
    assert (bundle.language, [*bundle.tokenizer.tokens], bundle.tokenizer.blank) == (
        language,
        LANGUAGES[language],
        0,
    )
    assert not caplog.text
    np.testing.assert_allclose(ours(bundle), theirs(in_transformers(mms, language)), atol=1e-4)


def test_without_a_language_the_models_own_is_taken_and_named(mms, caplog):
    own = open_unmerged(str(mms))
    assert own.language is None and 'takes "eng" of its 3' in caplog.text
    (mms / "adapter.eng.safetensors").unlink()
    np.testing.assert_equal(open_unmerged(str(mms), language="eng").parameters, own.parameters)


def test_each_language_finds_its_own_blank_and_ignores_the_ids_added_to_another(tmp_path):
    save_mms(tmp_path, {"tur": ["|", "a", "ch", "<pad>"], "swe": ["|", "<pad>"]}, pad_token_id=3)
    tokenizer = open_unmerged(str(tmp_path), language="swe").tokenizer
    assert (tokenizer.tokens, tokenizer.blank) == (("|", "<pad>"), 1)


@pytest.mark.parametrize(
    ("language", "nearest"),
    [("fr", "fra"), ("French", "fra"), ("FRA", "fra"), ("cmn", "cmn-script_simplified"), ("../fra", "fra")],
)
def test_an_unknown_language_is_refused_with_the_nearest(mms, language, nearest):
    vocabulary = json.loads((mms / "vocab.json").read_text())
    (mms / "vocab.json").write_text(json.dumps(vocabulary | {f"x{at}": {"a": 0} for at in range(9)}))
    with pytest.raises(
        InputError, match=f'has no language "{language}"; the nearest are "{nearest}".* all 12'
    ):
        open_unmerged(str(mms), language=language)


def test_an_adapter_that_is_missing_or_not_whole_is_refused(mms):
    tensors = read_tensors(path := mms / "adapter.fra.safetensors")
    name = "wav2vec2.encoder.layers.1.adapter_layer.norm.bias"
    for message, changed in {
        r"lacks encoder\.layers\.1": {key: value for key, value in tensors.items() if key != name},
        "holds extra": tensors | {"extra": tensors[name]},
        "do not fit": tensors | {name: tensors[name][1:]},
        "beyond the 7 outputs": tensors | {"lm_head.bias": tensors["lm_head.bias"][:7]},
    }.items():
        write_tensors(path, changed)
        with pytest.raises(InputError, match=message):
            open_unmerged(str(mms), language="fra")
    path.unlink()
    with pytest.raises(InputError, match=r"no adapter\.fra\.safetensors or adapter\.fra\.bin"):
        open_unmerged(str(mms), language="fra")


def test_a_model_with_one_language_or_none_refuses_another(mms, tmp_path):
    open_unmerged(str(mms), language="fra").save(saved := tmp_path / "saved")
    assert open_unmerged(str(saved)).language == open_unmerged(str(saved), language="fra").language == "fra"
    with pytest.raises(InputError, match='holds only the adapter for "fra"'):
        open_unmerged(str(saved), language="eng")
    save(tmp_path / "plain", "xls-r")
    with pytest.raises(InputError, match="takes no language"):
        open_unmerged(str(tmp_path / "plain"), language="fra")


def test_only_the_chosen_adapter_is_fetched_and_only_once(served):
    with pytest.raises(InputError, match=r'^owner/mms: has no language "xx"'):
        open_unmerged("owner/mms", language="xx")
    assert "model.safetensors" not in served.fetched
    for language in ("fra", "cmn-script_simplified"):
        assert open_unmerged("owner/mms", language=language).language == language
    large = [file for file in served.fetched if not file.endswith(".json")]
    assert large == ["adapter.fra.safetensors", "model.safetensors", "adapter.cmn-script_simplified.bin"]
    served.asked.reset_mock()
    assert open_unmerged("owner/mms", language="fra") and not served.asked.called


def test_offline_a_cached_language_opens_and_another_is_refused(served, monkeypatch):
    open_unmerged("owner/mms", language="fra")
    (snapshot,) = served.main.parents[1].glob("hub/*/snapshots/*")
    skip_a_day(monkeypatch)
    served.asked.side_effect = ConnectionError
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *arguments, **options: snapshot)
    assert open_unmerged("owner/mms", language="fra").language == "fra"
    with pytest.raises(
        InputError, match=r"^adapter\.eng\.safetensors of model 'owner/mms' is not in the cache"
    ):
        open_unmerged("owner/mms", language="eng")


def test_a_new_language_starts_from_the_one_that_it_names(mms):
    with pytest.raises(InputError, match=r"set model\.base_language"):
        find_start(Config(init=str(mms), model={"language": "bre"}))
    start = find_start(Config(init=str(mms), model={"language": "bre", "base_language": "fra"}))
    assert start.model_config.language == "bre" and [*start.pretrained.tokenizer.tokens] == LANGUAGES["fra"]


def test_the_packaged_config_trains_only_the_adapters_and_the_head(mms):
    trained = open_unmerged(str(mms)).structure().trainable(read_config("mms_finetune").config().train.freeze)
    assert {name.removeprefix("blocks.").split(".")[0] for name in trained} == {"adapter", "head"}


def train(tmp_path, config, *settings):
    command = [*toy_command(tmp_path / "data")[2:], "data.buckets=1", "data.batch_utterances=4"]
    steps = ["train.steps=4", "train.save_every=2", f"output={tmp_path / 'run'}"]
    result = run("train", config, *command, *steps, f"init={tmp_path / 'mms'}", *settings)
    assert result.status == 0, result.err
    return tmp_path / "run"


def assert_resumes(folder):
    losses = column(folder)
    shutil.rmtree(folder / "checkpoints/4")
    assert "resuming at step 2" in run("train", folder / "config.yaml", f"output={folder}").err
    np.testing.assert_array_equal(column(folder), losses)


@pytest.mark.long
def test_a_new_languages_adapter_is_trained_resumed_and_goes_into_transformers_own_model(mms, tmp_path):
    new = ["model.language=bre", "model.base_language=fra", "tokenizer.kind=characters"]
    assert_resumes(folder := train(tmp_path, "mms_finetune", *new))
    before, after = open_unmerged(str(mms), language="fra"), open_model(str(folder), language="bre")
    for name, value in after.parameters.items():
        assert np.array_equal(value, before.parameters[name]) != name.startswith(("blocks.adapter", "head"))
    with pytest.raises(InputError, match='holds only the adapter for "bre"'):
        open_unmerged(str(folder), language="fra")
    out = tmp_path / "out"
    assert run("export", folder, "--format", "transformers", "-o", out).status == 0
    shutil.copy(out / "adapter.bre.safetensors", mms)
    np.testing.assert_allclose(theirs(in_transformers(mms, "bre")), ours(after), atol=1e-4)
    assert transformers.AutoTokenizer.from_pretrained(out, target_lang="bre").decode([2, 1, 3]) == "a b"
    np.testing.assert_equal(
        open_unmerged(str(out), language="bre").parameters, open_unmerged(str(folder)).parameters
    )


@pytest.mark.long
def test_a_lora_run_and_its_peft_export_reopen_with_their_language(mms, tmp_path):
    assert_resumes(folder := train(tmp_path, "wav2vec2_lora", "model.language=fra"))
    bundle = open_model(str(folder))
    assert bundle.language == "fra"
    out = tmp_path / "peft"
    assert run("export", folder, "--format", "peft", "-o", out).status == 0
    again = open_model(str(out))
    assert again.language == "fra"
    np.testing.assert_allclose(ours(again), expected := ours(bundle), atol=1e-5)
    model = peft.PeftModel.from_pretrained(in_transformers(mms, "fra"), out)
    with torch.inference_mode():
        np.testing.assert_allclose(theirs(model), expected, atol=1e-4)
    changed = run("train", folder / "config.yaml", f"output={folder}", "model.language=eng")
    assert changed.status == 1 and "model.language was fra" in changed.err
    with pytest.raises(InputError, match=r"keep model\.language"):
        find_start(read_config("wav2vec2_lora", [f"init={folder}", "model.language=null"]).config())
