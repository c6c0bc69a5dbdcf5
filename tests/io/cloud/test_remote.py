import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorstore

from jaxspeech.core.errors import InputError, Unavailable
from jaxspeech.io.hub import resolve_model
from jaxspeech.io.remote import Denied, fetched, is_remote, remote_errors, remote_path
from tests.io.cloud.stand_in import HANG_UP, TOKEN


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def write_with_tensorstore(path):
    retries = {"gcs_request_retries": {"max_retries": 2, "initial_delay": "1ms", "max_delay": "1ms"}}
    store = tensorstore.KvStore.open(str(path), context=tensorstore.Context(retries)).result()
    store.write("", b"content").result()


OPERATIONS = {
    "read": lambda path: path.read_bytes(),
    "write": lambda path: path.write_bytes(b"content"),
    "list": lambda path: list(path.iterdir()),
    "tensorstore": write_with_tensorstore,
}


def failure_of(operation, path):
    with pytest.raises(InputError) as caught, remote_errors(path):
        OPERATIONS[operation](path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 300
    return caught.value


def test_the_guard_refuses_other_hosts_here_and_in_child_processes(monkeypatch, tmp_path):
    """Only the event is raised: there is no socket."""
    monkeypatch.setenv("REFUSALS_FILE", str(tmp_path / "refusals"))
    with pytest.raises(RuntimeError, match="may reach only"):
        sys.audit("socket.connect", None, ("elsewhere", 80))
    assert python("import sys; sys.audit('socket.getaddrinfo', 'elsewhere')").returncode == 1
    assert (tmp_path / "refusals").read_text() == "socket.connect elsewhere\nsocket.getaddrinfo elsewhere\n"


def test_local_paths_import_no_storage_library_and_keep_their_errors():
    result = python(
        "import contextlib, pathlib, sys; from jaxspeech.io.remote import remote_errors\n"
        "with contextlib.suppress(TimeoutError), remote_errors(pathlib.Path('a')): raise TimeoutError\n"
        "print({'etils', 'fsspec', 'gcsfs', 'tensorstore'} & sys.modules.keys())"
    )
    assert result.stdout == "set()\n", result.stderr


def test_the_clients_are_those_that_users_get(bucket):
    import fsspec
    from orbax.checkpoint._src.path import gcs_utils

    assert type(fsspec.filesystem("gcs")).__name__ == "ExtendedGcsFileSystem"
    assert gcs_utils.get_kvstore_for_gcs(f"{bucket.url}/run")["driver"] == "gcs"
    assert not [name for name in os.environ if name.startswith(("GCSFS_", "TENSORSTORE_GCS_BACKEND"))]


@pytest.mark.slow
def test_files_are_read_with_the_application_default_credentials(bucket, monkeypatch, tmp_path):
    """The key names the stand-in as its token server. Orbax and tensorstore would not heed that."""
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    secret = rsa.generate_private_key(65537, 2048)
    key = {
        "type": "service_account",
        "project_id": "project",
        "client_email": "reader@project.invalid",
        "private_key": secret.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        "token_uri": f"{bucket.address}/token",
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("HOME", str(tmp_path))  # gcsfs keeps tokens of its own there
    monkeypatch.delenv("FSSPEC_GCS_TOKEN")
    bucket["a"] = b"content"
    bucket.fault = lambda request: None if request.headers["Authorization"] == f"Bearer {TOKEN}" else 401
    result = python(
        f"import os; os.environ['GOOGLE_APPLICATION_CREDENTIALS'] = {str(tmp_path / 'key.json')!r}\n"
        "from jaxspeech.io.remote import remote_path\n"
        f"print(remote_path('{bucket.url}/a').read_text())"
    )
    assert (result.stdout, result.stderr) == ("content\n", "")


def test_a_path_stays_remote_as_it_is_joined():
    path = remote_path("gs://speech/runs/").parent / "a b" / "c.wav"
    assert is_remote(path) and str(path) == "gs://speech/a b/c.wav"
    assert not is_remote(Path("/gs/speech")) and not is_remote(Path("gs:/speech"))


@pytest.mark.parametrize("text", ["gs://", "gs:///run", "gs://My Bucket/run", "gs://../run"])
def test_a_path_needs_a_bucket(text):
    with pytest.raises(InputError, match="names no valid bucket"):
        remote_path(text)


def test_what_others_write_is_seen_at_once(bucket):
    folder = remote_path(f"{bucket.url}/run")
    bucket["run/a"] = b"old"
    assert [path.name for path in folder.iterdir()] == ["a"]
    assert (folder / "a").read_bytes() == b"old" and not (folder / "deep").exists()
    bucket["run/a"], bucket["run/deep/b"] = b"new and longer", b""
    assert [path.name for path in folder.iterdir()] == ["a", "deep"]
    assert (folder / "a").read_bytes() == b"new and longer" and (folder / "deep").is_dir()
    del bucket.objects["run/a"]
    assert not (folder / "a").exists()


@pytest.mark.parametrize("size", [0, 10, 6 << 20])
def test_a_file_of_any_name_and_size_is_written_and_read(bucket, size):
    path, content = remote_path(f"{bucket.url}/a b/ü [1]#?+%20.wav"), os.urandom(size)
    path.write_bytes(content)
    assert bucket["a b/ü [1]#?+%20.wav"] == path.read_bytes() == content


def test_orbax_saves_and_restores_a_checkpoint_and_epath_removes_it(bucket):
    import orbax.checkpoint as ocp

    folder, arrays = remote_path(f"{bucket.url}/checkpoints/1"), {"weights": np.arange(6.0)}
    with ocp.AsyncCheckpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(folder, arrays)
        checkpointer.wait_until_finished()
        np.testing.assert_array_equal(checkpointer.restore(folder, arrays)["weights"], arrays["weights"])
    (folder / "commit_success.txt").unlink()
    folder.rmtree()
    assert bucket.names() == []


@pytest.mark.parametrize("upload", ["media", "resumable"], ids=["tensorstore", "gcsfs"])
def test_a_save_that_is_denied_logs_no_traceback(bucket, caplog, upload):
    import orbax.checkpoint as ocp

    from jaxspeech.cli.orbax_noise import mute_orbax

    mute_orbax()
    bucket.fault = lambda request: 403 if request.query.get("uploadType") == upload else None
    folder, checkpointer = (
        remote_path(f"{bucket.url}/1"),
        ocp.AsyncCheckpointer(ocp.StandardCheckpointHandler()),
    )
    with pytest.raises(InputError, match=r"access denied \(Forbidden\)"), remote_errors(folder):
        checkpointer.save(folder, {"weights": np.arange(6.0)})
        checkpointer.wait_until_finished()
    assert "Traceback" not in caplog.text


def test_a_missing_object_is_a_missing_file(bucket):
    path = remote_path(f"{bucket.url}/a.wav")
    with pytest.raises(FileNotFoundError) as caught, remote_errors(path):
        path.read_bytes()
    assert (caught.value.filename, caught.value.strerror) == (str(path), os.strerror(errno.ENOENT))


def test_a_missing_object_is_a_missing_file_where_the_bucket_may_not_be_listed(bucket):
    bucket.fault = lambda request: None if request.name or "prefix" in request.query else 403
    path = remote_path(f"{bucket.url}/a.wav")
    with pytest.raises(FileNotFoundError), remote_errors(path):
        path.read_bytes()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_bucket_is_named(operation):
    error = failure_of(operation, remote_path("gs://absent/a"))
    assert type(error) is InputError and "no bucket named absent" in str(error)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (400, InputError, "refused the request"),
        (401, Denied, "credentials"),
        (403, Denied, "access denied (Forbidden)"),
        (429, Unavailable, "try again"),
        (502, Unavailable, "try again"),
        (503, Unavailable, "try again"),
        (HANG_UP, Unavailable, "try again"),
    ],
)
def test_a_failure_is_one_line_that_says_whether_to_try_again(
    bucket, quick_retries, operation, fault, kind, words
):
    bucket.fault = lambda request: fault
    error = failure_of(operation, remote_path(f"{bucket.url}/a"))
    assert type(error) is kind and words in str(error)


def test_a_brief_outage_is_ridden_out(bucket, quick_retries):
    bucket["a"], faults = b"content", iter([503, HANG_UP, 429])
    bucket.fault = lambda request: next(faults, None)
    assert remote_path(f"{bucket.url}/a").read_bytes() == b"content"


@pytest.mark.parametrize(
    "error",
    [ValueError("a bug"), OSError(errno.ENOSPC, "full"), FileNotFoundError(errno.ENOENT, "gone", "local")],
)
def test_errors_that_are_not_the_buckets_pass(bucket, error):
    with pytest.raises(type(error)) as caught, remote_errors(remote_path(bucket.url)):
        raise error
    assert caught.value is error


@pytest.mark.parametrize("name", ["run", "run/model"])
def test_a_model_is_fetched_from_its_folder_or_its_run(bucket, name):
    files = {f"part[{number}]": bytes(number) for number in range(25)}
    for file, content in (files | {"": b"", "deeper/file": b"no"}).items():
        bucket[f"run/model/{file}"] = content
    bucket["run/run.json"] = b"{}"
    copy = fetched(remote_path(f"{bucket.url}/{name}"))
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == files


@pytest.mark.parametrize(
    ("name", "words"), [("run", "saved no model yet"), ("ru", "no files"), ("run/run.json", "not a model")]
)
def test_a_folder_without_a_model_is_refused(bucket, name, words):
    bucket["run/run.json"] = b"{}"
    with pytest.raises(InputError, match=words):
        fetched(remote_path(f"{bucket.url}/{name}"))


def test_a_nemo_file_is_fetched_without_its_neighbours(bucket):
    bucket["models/a.nemo"], bucket["models/b.nemo"] = b"first", b"second"
    copy = resolve_model(f"{bucket.url}/models/a.nemo")
    assert copy.read_bytes() == b"first" and list(copy.parent.iterdir()) == [copy]
    with pytest.raises((InputError, FileNotFoundError), match=r"c\.nemo"):
        resolve_model(f"{bucket.url}/models/c.nemo")


def test_a_process_leaves_no_copy_and_its_libraries_print_nothing(bucket):
    bucket["model/config.json"] = bucket["secret"] = b"{}"
    bucket.fault = lambda request: 401 if request.name == "secret" and "alt" in request.query else None
    result = python(
        "import logging; logging.basicConfig()\n"
        "from jaxspeech.io.remote import *\n"
        f"print(fetched(remote_path('{bucket.url}/model')))\n"
        f"path = remote_path('{bucket.url}/secret')\n"
        "try:\n"
        "    with remote_errors(path): path.read_bytes()\n"
        "except InputError as error: print(error)"
    )
    assert result.stderr == ""
    copy, message = result.stdout.splitlines()
    assert not Path(copy).exists() and "credentials" in message
