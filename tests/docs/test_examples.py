"""Each page's commands and Python, in order, in a folder of stand-ins."""

import io
import re
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import soundfile

from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.training.speech.config import read_config
from tests.docs.pages import PAGES, ROOT, SHELLS, blocks, commands, name, page_commands
from tests.docs.stand_ins import TINY, write_stand_ins
from tests.training.runs import run

NOT_RUN = {
    "python3 -m venv *": "installs; .ci/run and tests/test_installed.py do that",
    "source .venv/bin/activate": "belongs to installing",
    "pip install *": "installs",
    "pytest *": "would run these tests again",
    "ruff *": ".ci/run runs it",
    "lint-imports": ".ci/run runs it",
    "mypy *": ".ci/run runs it",
    "tensorboard *": "serves until it is stopped",
    "jupyter lab *": "serves until it is stopped",
    "python -m tests.fuzz *": "needs atheris, and minutes",
    "jaxspeech serve *": "serves until it is stopped; tests/server starts it",
    "python -m examples.diffusion*": "takes minutes, or needs a model; tests/examples runs each command",
    "jaxspeech * --distributed*": "needs a cluster and a bucket",
    "jaxspeech doctor": "takes minutes; tests/cli/test_doctor.py runs its checks",
    "python -m benchmarks.h100 *": "needs JAX's CUDA plug-in, and minutes",
    "jaxspeech train * --coordinator *": "waits for a second host; tests/training/test_hosts.py starts two",
    "jaxspeech average * --steps 8000 9000": "needs a run of 9,000 steps",
    "jaxspeech * models/mine.nemo*": "needs PyTorch to make the file; tests/models/transducer does that",
}
# By a piece of their text.
PYTHON_RUN_ELSEWHERE = {
    "check_model(Frames())": "tests/docs/test_claims.py",
    "openai.OpenAI(": "tests/server/test_api.py",
    "by_shard_map": "tests/docs/test_claims.py",
    "# 70 + 35": "tests/docs/test_claims.py",
    "class Regression": "tests/docs/test_claims.py",
    "class WeightsAndBiases": "tests/docs/test_claims.py",
}
# The others need further models, and so more compiling than CI has time for.
IN_CI = ["README.md", "precision", "preparing", "python", "scoring", "transcribing"]
# What a page takes for granted, where that is not the run of the packaged config of that name.
RUNS = {"runs/other": "demo"}


def reason_not_to_run(command):
    return next((why for pattern, why in NOT_RUN.items() if fnmatchcase(str(command), pattern)), None)


def examples(page):
    """Commands, and the text of Python blocks."""
    for language, block in blocks(page):
        if language in SHELLS:
            yield from (command for command in commands(block) if not reason_not_to_run(command))
        elif language == "python" and not any(piece in block for piece in PYTHON_RUN_ELSEWHERE):
            yield block


class Reader:
    """Follows a page in the working folder. A run that another page has trained is copied."""

    def __init__(self, kept):
        self._kept, self._trained = kept, {}

    def type(self, command):
        self.provide(str(command))
        arguments = [path for word in command.words[1:] for path in self._expanded(word)]
        with pytest.MonkeyPatch.context() as patch:
            for variable in command.variables:
                patch.setenv(*variable.split("=", 1))
            if command.reads:
                patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(command.reads).read_bytes())))
            if arguments[0] == "train":
                self._train(arguments[1:])
                return
            before, printed = set(Path().rglob("*")), self._succeed(*arguments)
        assert printed or set(Path().rglob("*")) - before, f"{command}: printed and wrote nothing"
        if command.writes:
            Path(command.writes).write_text(printed)

    def provide(self, text):
        for folder in re.findall(r'(?<!output=)(?<!output=")(?<!"output": ")\bruns/\w+\b(?!\*)', text):
            if not Path(folder).exists():
                config = RUNS.get(folder, Path(folder).name)
                self._train([config] if config == "demo" else [config, "data.train=train.jsonl"], folder)
        if "path/to/folder" in text and not Path("path/to/folder").exists():
            self.provide("runs/paraformer")
            self._succeed("export", "runs/paraformer", "--format", "funasr", "--output", "path/to/folder")

    def _train(self, arguments, folder=None):
        config, key = read_config(arguments[0], arguments[1:]).config(), tuple(arguments)
        folder = folder or config.output
        shutil.rmtree(folder, ignore_errors=True)  # two examples may share a name
        if key in self._trained:
            shutil.copytree(self._trained[key], folder)
            return
        from_a_shrunk_run = (config.init or "").startswith("runs/") and "encoder" in config.model
        sizes = {} if config.init and not from_a_shrunk_run else TINY[config.model["family"]]
        if sizes and config.model.get("encoder", {}).get("kind") == "sanm":
            sizes = sizes | {"encoder.layers": 2}  # its least
        small = ["train.steps=2", "train.accumulate=1", "data.buckets=1", "data.batch_utterances=4"]
        tiny = [f"model.{size}={value}" for size, value in sizes.items()]
        self._succeed("train", *arguments, *small, *tiny, f"output={folder}")
        assert any(Path(folder, "model").glob("*.safetensors"))
        self._trained[key] = shutil.copytree(folder, self._kept / str(len(self._trained)))

    @staticmethod
    def _expanded(word):
        return sorted(map(str, Path().glob(word))) if word.startswith("runs/") and "*" in word else [word]

    @staticmethod
    def _succeed(*arguments):
        done = run(*arguments)
        assert done.status == 0, f"jaxspeech {' '.join(arguments)}\n{done.err}"
        return done.out


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(folder := tmp_path_factory.mktemp("stand-ins"))
    return folder


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("runs"))


def marked(page):
    in_ci = name(page) in IN_CI or page.stem in IN_CI
    return pytest.param(page, marks=pytest.mark.slow if in_ci else pytest.mark.long, id=name(page))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if any(examples(page))])
def test_a_pages_examples_run(page, reader, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    samples, _ = soundfile.read("a.wav", dtype="float32")
    halves = [samples[:8000], samples[8000:]]
    names = {"samples": samples, "first": halves[0], "second": halves[1], "microphone": halves}
    for example in examples(page):
        if not isinstance(example, str):
            reader.type(example)
            continue
        reader.provide(example)
        if f'from_pretrained("{DEFAULT_MODEL}")' in example:
            reader.type(*commands(f"jaxspeech export {DEFAULT_MODEL} --format transformers --output theirs"))
            shutil.rmtree(DEFAULT_MODEL)
            Path("theirs").rename(DEFAULT_MODEL)
        exec(compile(example, name(page), "exec"), names)


def test_every_command_is_run_or_has_a_reason_not_to_be():
    every = [command for page in PAGES for command in page_commands(page)]
    assert [str(each) for each in every if each.words[0] != "jaxspeech" and not reason_not_to_run(each)] == []
    assert [
        pattern for pattern in NOT_RUN if not any(fnmatchcase(str(each), pattern) for each in every)
    ] == []


def test_every_module_and_test_that_a_page_says_to_run_exists():
    text = "\n".join(page.read_text() for page in PAGES)
    modules = re.findall(r"python -m ((?:benchmarks|examples|tests)[\w.]*)", text)
    paths = [
        *(module.replace(".", "/") for module in modules),
        *re.findall(r"\btests/[\w/]+(?:\.\w+)?", text),
    ]
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / f"{path}.py").exists()] == []
