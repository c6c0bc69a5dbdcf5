import time
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors
from huggingface_hub.utils import filter_repo_objects

from jaxspeech.core.errors import InputError
from jaxspeech.weights.hub import resolve_folder

SMALL = ["config.json", "sentencepiece.model"]
UNWANTED = ["tf_model.h5", "training_args.bin", "language_model/attrs.json"]
SHARDS = ["pytorch_model.bin.index.json", "pytorch_model-00001-of-00001.bin"]
FUNASR = ["model.pt", "config.yaml", "tokens.json", "am.mvn", "seg_dict"]


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock())
    return huggingface_hub.snapshot_download


def serve(client, files):
    def download(name, allow_patterns, ignore_patterns):
        Path("snapshot").mkdir(exist_ok=True)
        for file in filter_repo_objects(
            files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns
        ):
            Path("snapshot", file).touch()
        return "snapshot"

    client.side_effect = download


@pytest.mark.parametrize(
    ("offered", "fetched"),
    [
        (["model.safetensors", "pytorch_model.bin"], ["model.safetensors"]),
        (["pytorch_model.bin"], ["pytorch_model.bin"]),
        (SHARDS, SHARDS),
        (FUNASR, FUNASR),
    ],
)
def test_only_small_files_and_one_kind_of_weights_are_fetched(client, offered, fetched):
    serve(client, SMALL + UNWANTED + offered)
    assert {path.name for path in resolve_folder("owner/model").iterdir()} == {*SMALL, *fetched}


def test_files_that_a_funasr_index_names_are_fetched(client):
    Path("snapshot").mkdir()
    Path("snapshot/configuration.json").write_text('{"file_path_metas": {"init_param": "best.pb"}}')
    serve(client, ["best.pb", "other.pb"])
    assert {path.name for path in resolve_folder("owner/model").iterdir()} == {
        "configuration.json",
        "best.pb",
    }


def test_a_repository_without_weights_is_refused(client):
    serve(client, SMALL + UNWANTED)
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        resolve_folder("owner/model")


def test_an_existing_folder_is_used_as_it_is(client):
    Path("runs/model").mkdir(parents=True)
    assert resolve_folder("runs/model") == Path("runs/model")
    client.assert_not_called()


@pytest.mark.parametrize(
    "name", ["", "model", "./a", "../a", "/absent/a", "~absent/a", "a/b/c", "runs/a", "file"]
)
def test_a_missing_local_path_never_reaches_the_hub(client, name):
    Path("runs").mkdir()
    Path("file").touch()
    with pytest.raises(InputError):
        resolve_folder(name)
    client.assert_not_called()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.RepositoryNotFoundError("404\nmore", response=Mock(headers={})), "no such model"),
        (errors.GatedRepoError("403\nmore", response=Mock(headers={})), "gated"),
        (errors.LocalEntryNotFoundError("offline\nmore"), "not in the cache"),
        (RuntimeError("reset\nmore"), "reset"),
    ],
)
def test_a_failure_is_one_line(client, error, message):
    client.side_effect = error
    with pytest.raises(InputError, match=rf"^model 'owner/model' .*{message}.*$"):
        resolve_folder("owner/model")


def test_a_cached_pytorch_model_is_found_offline(tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--model"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "pytorch_model.bin").touch()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", Mock(side_effect=errors.OfflineModeIsEnabled()))
    assert resolve_folder("owner/model") == snapshot


@pytest.fixture
def cached(client, tmp_path, monkeypatch):
    """A model that has just been fetched."""
    repository = tmp_path / "hub/models--owner--model"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).touch()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setenv("JAXSPEECH_CACHE", str(tmp_path / "ours"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(return_value=Mock(sha=snapshot.name)))
    client.return_value = str(snapshot)
    assert resolve_folder("owner/model") == snapshot and client.call_count == 1
    return snapshot


def test_the_hub_is_not_asked_again_for_a_day(client, cached, monkeypatch):
    assert resolve_folder("owner/model") == cached
    assert client.call_count == huggingface_hub.model_info.call_count == 1
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert resolve_folder("owner/model") == cached and client.call_count == 2


def test_a_model_that_lost_a_file_is_asked_for_until_the_hub_has_answered(client, cached):
    (cached / "config.json").unlink()
    huggingface_hub.model_info.side_effect = ConnectionError
    for calls in (2, 3):
        assert resolve_folder("owner/model") == cached and client.call_count == calls
