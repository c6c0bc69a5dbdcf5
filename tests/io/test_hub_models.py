"""Whole models from a mock of the Hub: what is refused before their weights are fetched, and revisions."""

import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import yaml
from huggingface_hub import errors

import jaxspeech
from jaxspeech import InputError
from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Structure
from jaxspeech.io.names import DEFAULT_MODEL, lasting_name
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.models.peft import export_adapter
from jaxspeech.models.wav2vec2.weights import export_transformers
from jaxspeech.models.zoo import FAMILIES, Bundle, open_unmerged
from jaxspeech.nn.lora import adapted
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.start import find_start
from jaxspeech.training.speech.teacher import Teacher
from tests.models.funasr.folders import PARAFORMER, TOKENS, changed
from tests.training.custom.test_fit import Regression, fit

OLD, NEW = "0" * 40, "1" * 40
COMMITS = {"main": NEW, "v1": OLD, "refs/pr/3": OLD, OLD: OLD, NEW: NEW}


@pytest.fixture(scope="module")
def commits(tmp_path_factory):
    """A tiny transformers model at two commits. Its head's bias is the commit's digit."""
    root, family = tmp_path_factory.mktemp("commits"), FAMILIES["wav2vec2"]
    tokenizer, config = CharacterTokenizer.build(["a b"], Normalizer()), family.examples[0]
    parameters = Bundle(family, config, tokenizer, {}).structure().initialize(0)
    for commit in (OLD, NEW):
        (root / commit).mkdir()
        parameters["head.bias"] = np.full(len(tokenizer), int(commit[0]), np.float32)
        export_transformers(root / commit, config, tokenizer, parameters)
    return root


@pytest.fixture
def hub(commits, tmp_path, monkeypatch):
    """Serves those commits under any name. `main` is the newer one's folder, and `fetched` the files sent."""
    served, fetched = shutil.copytree(commits, tmp_path / "served"), []

    def model_info(repository, timeout, revision="main"):
        if revision not in COMMITS:
            raise errors.RevisionNotFoundError("404", response=Mock(headers={}))
        return Mock(siblings=[Mock(rfilename=path.name) for path in (served / COMMITS[revision]).iterdir()])

    def download(repository, file, revision="main", dry_run=False):
        if dry_run:
            return Mock(file_size=1000)
        cache, commit = tmp_path / "hub" / f"models--{repository.replace('/', '--')}", COMMITS[revision]
        (folder := cache / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        if revision != commit:
            (cache / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
            (cache / "refs" / revision).write_text(commit)
        fetched.append(file)
        return str(shutil.copy(served / commit / file, folder))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXSPEECH_CACHE", str(tmp_path / "ours"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(side_effect=model_info))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return SimpleNamespace(main=served / NEW, fetched=fetched, asked=huggingface_hub.model_info)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def commit_of(name):
    return str(int(open_unmerged(name).parameters["head.bias"][0])) * 40


def skip_a_day(monkeypatch):
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)


@pytest.mark.parametrize(
    ("changes", "removed", "message"),
    [
        ({"model_type": "sew"}, None, "owner/model: holds a 'sew' model"),
        ({"add_adapter": True}, None, r"owner/model/config\.json: add_adapter = True is not supported"),
        ({"hidden_size": 960_000}, None, r"owner/model: the model is too large.*width=960000"),
        ({}, "vocab.json", r"owner/model: has a CTC head but no vocab\.json"),
        ({"architectures": ["Wav2Vec2Model"]}, "vocab.json", "owner/model: has no CTC head"),
    ],
)
def test_a_model_that_cannot_load_is_refused_before_its_weights_are_fetched(hub, changes, removed, message):
    edit(hub.main / "config.json", **changes)
    if removed:
        (hub.main / removed).unlink()
    for _ in ("at first", "with its small files in the cache"):
        with pytest.raises(InputError, match=f"^{message}"):
            open_unmerged("owner/model")
    assert "config.json" in hub.fetched and "model.safetensors" not in hub.fetched


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model": "SenseVoiceSmall"}, "'SenseVoiceSmall' class"), ({"model_conf": {"eos": 99}}, "sos and eos")],
)
def test_an_unsupported_funasr_model_is_refused_before_its_weights_are_fetched(hub, changes, message):
    shutil.rmtree(hub.main)
    hub.main.mkdir()
    (hub.main / "config.yaml").write_text(yaml.safe_dump(changed(PARAFORMER, **changes)))
    (hub.main / "tokens.json").write_text(json.dumps(TOKENS))
    (hub.main / "model.pt.avg10").touch()
    with pytest.raises(InputError, match=message):
        open_unmerged("owner/model")
    assert hub.fetched == ["config.yaml", "tokens.json"]


def test_a_contradicted_init_and_a_teacher_that_is_no_bert_are_refused_before_their_weights_are_fetched(hub):
    with pytest.raises(InputError, match="whose weights need it; it cannot be 9"):
        find_start(Config(init="owner/model", model={"layers": 9}))
    with pytest.raises(InputError, match="a teacher must be a 'bert' model"):
        Teacher("owner/model", 16)
    assert "model.safetensors" not in hub.fetched


def test_fit_and_restore_say_what_a_healthy_hub_model_is(hub, tmp_path):
    message = "^owner/model: holds a 'wav2vec2' model in transformers' format, but fit and restore read only"
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "run", init="owner/model")
    with pytest.raises(InputError, match=message):
        jaxspeech.restore(Regression(), "owner/model")
    assert "model.safetensors" not in hub.fetched


def test_a_model_is_judged_by_its_weights_if_its_config_names_another_class(hub, monkeypatch):
    edit(hub.main / "config.json", architectures=["Wav2Vec2Model"])
    assert commit_of("owner/model") == NEW
    skip_a_day(monkeypatch)
    assert commit_of("owner/model") == NEW and hub.asked.call_count == 2


@pytest.mark.parametrize("revision", ["v1", "refs/pr/3", OLD])
def test_a_revision_gives_its_own_weights_online_and_offline(hub, monkeypatch, revision):
    for _ in ("fetched", "cached"):
        assert [commit_of(f"owner/model@{revision}"), commit_of("owner/model")] == [OLD, NEW]
    assert hub.asked.call_count == 2
    skip_a_day(monkeypatch)
    hub.asked.side_effect = ConnectionError
    assert commit_of(f"owner/model@{revision}") == OLD
    assert hub.asked.call_count == (2 if revision == OLD else 3)  # A commit cannot have moved.


def test_an_unknown_revision_is_named_and_not_replaced_by_a_cached_one(hub):
    commit_of("owner/model")
    with pytest.raises(InputError, match=r"'owner/model@v2' not found: .* no branch, tag or commit"):
        commit_of("owner/model@v2")
    for name in ("owner/model@", "owner/model@../main", "owner/model@v1@v1"):
        with pytest.raises(InputError, match="not a Hub id like"):
            commit_of(name)
    assert hub.asked.call_count == 2


def test_a_short_name_takes_a_revision_and_a_folder_may_have_an_at_sign(hub):
    assert lasting_name("wav2vec2-base-960h@v1") == f"{DEFAULT_MODEL}@v1"
    assert commit_of("wav2vec2-base-960h@v1") == OLD
    shutil.copytree(hub.main, "local/model@v1")
    assert commit_of("local/model@v1") == NEW and hub.asked.call_count == 1


def test_a_peft_adapter_keeps_its_bases_revision(hub):
    base = open_unmerged("owner/model@v1")
    added = Structure(adapted(base.structure().model, Lora(2))).initialize(0)
    held = frozenset(added.keys() - base.parameters.keys())
    adapter = Adapter(Lora(2), "owner/model@v1", "", held)
    Path("peft").mkdir()
    export_adapter(Path("peft"), base.family, adapter, added | base.parameters, base.tokenizer, base.config)
    settings = json.loads(Path("peft/adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], settings["revision"]) == ("owner/model", "v1")
    assert commit_of("peft") == OLD
