"""The commands with everything in a bucket, against the same commands on a local folder."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from jaxspeech.data.formants import SAMPLE_RATE, Voice, speak
from jaxspeech.io.files import as_path, folder_names, read_bytes
from jaxspeech.models.zoo import FAMILIES
from tests.training.monitor.reading import events
from tests.training.runs import TOY, run

TINY = (
    "tokenizer.kind=characters data.buckets=1 data.batch_seconds=4 data.valid_share=0 train.save_every=2 "
    "optimizer.schedule=constant optimizer.warmup_steps=0"
)


@pytest.fixture(scope="module", autouse=True)
def toy_config(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", TOY)
        patch.chdir(folder := tmp_path_factory.mktemp("config"))
        (folder / "toy.yaml").write_text("model: {family: toy}")
        yield


def corpus(root):
    """Files by name. Every other row gives its audio's whole path."""
    files, rows, random = {}, [], np.random.default_rng(0)
    for number, word in enumerate(["one", "six", "zero", "two"] * 3):
        name, clip = f"audio/clip {number}.flac", io.BytesIO()
        soundfile.write(clip, speak([word], Voice(120, 1, 1), random), SAMPLE_RATE, format="flac")
        files[name] = clip.getvalue()
        rows.append(json.dumps({"audio": f"{root}/{name}" if number % 2 else name, "text": word}))
    return files | {"rows.jsonl": "\n".join(rows).encode()}


def train(root, steps):
    paths = f"data.train={root}/rows.jsonl", f"output={root}/run"
    return run("train", "toy.yaml", *TINY.split(), *paths, f"train.steps={steps}")


def average(root):
    return run("average", f"{root}/run", "--steps", 4, 6)


@pytest.fixture(scope="module")
def remote(server):
    bucket = server.new_bucket()
    for name, content in corpus(bucket.url).items():
        bucket[name] = content
    results = [train(bucket.url, 2), train(bucket.url, 6), average(bucket.url)]
    assert not any(result.status for result in results), results
    return SimpleNamespace(bucket=bucket, resumed=results[1])


@pytest.fixture
def copy(remote, bucket):
    """Of the finished run, for a test to spoil."""
    bucket.objects.update(remote.bucket.objects)
    return bucket


def test_a_run_resumed_in_a_bucket_ends_as_an_unbroken_local_one(remote, tmp_path):
    (tmp_path / "audio").mkdir()
    for name, content in corpus(tmp_path).items():
        (tmp_path / name).write_bytes(content)
    assert train(tmp_path, 6).status == average(tmp_path).status == 0
    for name in ("run/model/model.safetensors", "run/average/model.safetensors"):
        assert remote.bucket[name] == (tmp_path / name).read_bytes()


def test_a_model_in_a_bucket_is_scored_on_data_in_a_bucket(remote):
    root = remote.bucket.url
    result = run("evaluate", f"{root}/rows.jsonl", "--model", f"{root}/run", "--json")
    assert result.status == 0 and json.loads(result.out)["utterances"] == 12, result.err


def test_a_resumed_run_extends_the_log_and_leaves_no_lock_or_old_checkpoint(remote):
    bucket = remote.bucket
    assert "resuming at step 2" in remote.resumed.err
    assert [json.loads(line)["step"] for line in bucket["run/metrics.jsonl"].splitlines()] == [*range(1, 7)]
    assert {name.split("/")[2] for name in bucket.names("run/checkpoints/")} == {"4", "6"}
    assert not bucket.names("run/.")


def test_a_folder_in_use_is_refused_untouched_with_the_status_for_trying_again(copy):
    def renew(request):
        copy["run/.lock"] = b'{"host": "far", "pid": 7}'

    copy.fault = renew
    result = train(copy.url, 8)
    assert result.status == 75 and "in use by process 7 on far" in result.err.splitlines()[-1]
    assert {request.method for request in copy.requests} == {"GET"}


def test_each_start_leaves_its_events_in_the_bucket_and_the_report_reads_it(remote, tmp_path):
    folder = as_path(f"{remote.bucket.url}/run")
    (tmp_path / "tensorboard").mkdir()
    for name in folder_names(folder / "tensorboard"):
        (tmp_path / "tensorboard" / name).write_bytes(read_bytes(folder / "tensorboard" / name))
    assert [each.step for each in events(tmp_path).Scalars("train/loss")] == [1, 2, 6]
    assert run("report", folder, "--output", tmp_path / "report.html").status == 0
    assert "0, 2" in (tmp_path / "report.html").read_text()
