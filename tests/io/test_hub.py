import io
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors

import jaxspeech
from jaxspeech.core.errors import InputError
from jaxspeech.io.download_progress import bar_options
from jaxspeech.io.hub import resolve_folder

SMALL = ["config.json", "sentencepiece.model"]
UNWANTED = ["tf_model.h5", "training_args.bin", "trainer_state.json", "language_model/attrs.json"]
SHARDS = ["pytorch_model.bin.index.json", "pytorch_model-00001-of-00001.bin"]
FUNASR = ["model.pt", "config.yaml", "tokens.json", "am.mvn", "seg_dict"]
SIZES = {"model-1-of-2.safetensors": 2_000_000_000, "model-2-of-2.safetensors": 508_000_000}
SNAPSHOT = Path("hub/models--owner--model/snapshots", "a" * 40)


@pytest.fixture
def client(tmp_path, monkeypatch):
    """The call that lists a model's files, which every fetch starts with."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXSPEECH_CACHE", str(tmp_path / "ours"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "model_info", Mock())
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=download))
    return huggingface_hub.model_info


def download(name, file, revision=None, dry_run=False):
    if dry_run:
        return Mock(file_size=SIZES.get(file, 1000), will_download=not (SNAPSHOT / file).exists())
    for folder in (SNAPSHOT, refs := SNAPSHOT.parents[1] / "refs"):
        folder.mkdir(parents=True, exist_ok=True)
    (refs / "main").write_text(SNAPSHOT.name)
    (SNAPSHOT / file).write_text('{"file_path_metas": {"init_param": "best.pb"}}')
    return str((SNAPSHOT / file).resolve())


def serve(client, files):
    client.return_value = Mock(siblings=[Mock(rfilename=file) for file in files])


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


def test_every_small_file_that_a_reader_of_models_names_is_fetched(client):
    readers = [
        "models/**/*.py",
        "text/*.py",
        "io/weights/tensors.py",
        "training/speech/teacher.py",
        "training/custom/*.py",
    ]
    source = "".join(
        path.read_text() for each in readers for path in Path(jaxspeech.__file__).parent.glob(each)
    )
    named = {"model.safetensors", *re.findall(r'"(\w[\w.]*\.(?:json|gz|model))"', source)}
    serve(client, named)
    assert len(named) > 10 and {path.name for path in resolve_folder("owner/model").iterdir()} == named


def test_files_that_a_funasr_index_names_are_fetched(client):
    serve(client, ["configuration.json", "best.pb", "other.pb"])
    assert {path.name for path in resolve_folder("owner/model").iterdir()} == {
        "configuration.json",
        "best.pb",
    }


def test_a_nemo_file_is_fetched_only_if_there_are_no_other_weights(client):
    serve(client, [*UNWANTED, "a.nemo", "b.nemo"])
    with pytest.raises(InputError, match=r"several models \(a.nemo, b.nemo\)"):
        resolve_folder("owner/model")
    serve(client, [*UNWANTED, "config.json", "a.nemo"])
    assert [path.name for path in resolve_folder("owner/model").iterdir()] == ["a.nemo"]
    serve(client, ["model.safetensors", "c.nemo"])
    assert not (resolve_folder("owner/other") / "c.nemo").exists()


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
@pytest.mark.parametrize("call", ["model_info", "hf_hub_download"])
def test_a_failure_is_one_line(client, call, error, message):
    serve(client, ["model.safetensors"])
    getattr(huggingface_hub, call).side_effect = error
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
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(side_effect=errors.OfflineModeIsEnabled()))
    assert resolve_folder("owner/model") == snapshot


def test_files_of_two_revisions_are_not_mixed(client):
    serve(client, ["config.json", "model.safetensors"])
    huggingface_hub.hf_hub_download.side_effect = lambda name, file, **options: f"commit-of-{file}/{file}"
    with pytest.raises(InputError, match="changed on the Hub"):
        resolve_folder("owner/model")


@pytest.mark.parametrize(
    ("name", "repository"),
    [("parakeet", "nvidia/parakeet-tdt-0.6b-v3"), ("parakeet-ctc", "nvidia/parakeet-ctc-0.6b")],
)
def test_a_short_name_stands_for_a_hub_id_unless_a_folder_has_that_name(client, name, repository):
    serve(client, ["model.safetensors"])
    resolve_folder(name)
    assert client.call_args.args == (repository,)
    Path(name).mkdir()
    assert resolve_folder(name) == Path(name)


def test_only_a_large_download_is_announced_and_in_one_line(client, caplog):
    large = ["model.safetensors.index.json", *SIZES]
    for name, files in (("a/small", ["model.safetensors"]), ("a/large", large), ("a/cached", large)):
        serve(client, files)
        resolve_folder(name)
    assert caplog.messages == ["downloading a/large (2.5 GB) from the Hugging Face Hub"]


def test_a_notebook_gets_progress_bars_though_it_is_no_terminal(monkeypatch):
    assert not bar_options()
    monkeypatch.setattr(import_module("huggingface_hub.utils.tqdm"), "HF_HUB_DISABLE_PROGRESS_BARS", False)
    monkeypatch.setattr(sys, "stderr", type("OutStream", (io.StringIO,), {"__module__": "ipykernel.io"})())
    with bar_options()["tqdm_class"](total=2, disable=None) as bar:
        bar.update(2)
    assert "100%" in sys.stderr.getvalue()


@pytest.fixture
def cached(client):
    """A model that has just been fetched."""
    serve(client, ["config.json", "model.safetensors"])
    assert resolve_folder("owner/model") == SNAPSHOT.resolve() and client.call_count == 1
    return SNAPSHOT.resolve()


def test_the_hub_is_not_asked_again_for_a_day(client, cached, monkeypatch):
    assert resolve_folder("owner/model") == cached
    assert client.call_count == 1
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert resolve_folder("owner/model") == cached and client.call_count == 2


def test_a_model_that_lost_a_file_is_asked_for_until_the_hub_has_answered(client, cached):
    (cached / "config.json").unlink()
    client.side_effect = ConnectionError
    for calls in (2, 3):
        assert resolve_folder("owner/model") == cached and client.call_count == calls
    client.side_effect = None
    assert (resolve_folder("owner/model") / "config.json").exists()
