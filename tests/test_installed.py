"""The last commit, installed as a user would: outside the checkout, and with nothing but what it asks for."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

CHECKOUT = Path(__file__).parents[1]


def call(*command, folder):
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "XLA_FLAGS")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def built_wheel(folder):
    call("git", "clone", CHECKOUT, "clone", folder=folder)
    call("uv", "build", "clone", "--out-dir", "dist", folder=folder)  # the wheel is made from the sdist
    shutil.rmtree(folder / "clone")
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize(
    ("python", "source", "whole"),
    [
        ("3.13", built_wheel, True),
        ("3.12", git_url, False),
        ("3.11", git_url, True),
        ("3.11", built_wheel, False),
    ],
)
def test_an_installed_copy_trains_the_demo_and_transcribes_without_pytorch(python, source, whole, tmp_path):
    if (
        not shutil.which("uv")
        or subprocess.run(["uv", "python", "find", "-q", python], cwd=tmp_path).returncode
    ):
        pytest.skip(f"needs uv, and Python {python} where uv finds it")
    call("uv", "venv", "--python", python, "venv", folder=tmp_path)
    call("uv", "pip", "install", "--python", "venv", source(tmp_path), folder=tmp_path)
    listed = call("uv", "pip", "list", "--python", "venv", "--format", "json", folder=tmp_path).stdout
    versions = {package["name"]: package["version"] for package in json.loads(listed)}
    assert not versions.keys() & {"torch", "transformers", "funasr"}

    jaxspeech = tmp_path / "venv/bin/jaxspeech"
    trained = call(jaxspeech, "train", "demo", *([] if whole else ["train.steps=4"]), folder=tmp_path)
    assert "Warning" not in trained.stderr
    manifest = next((tmp_path / "runs/demo").rglob("valid.jsonl"))
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    clips = [manifest.parent / row["audio"] for row in rows]
    heard = call(
        jaxspeech, "transcribe", *clips, "--model", "runs/demo", "--format", "jsonl", folder=tmp_path
    )
    texts = [json.loads(line)["text"] for line in heard.stdout.splitlines()]
    right = sum(text == row["text"] for text, row in zip(texts, rows, strict=True))
    print(f"Python {python}, jax {versions['jax']}: {right} of {len(rows)} held-out clips are right")
    assert right >= 0.9 * len(rows) or not whole
