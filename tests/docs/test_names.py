"""Every command, flag and key that the manual names is one that the program knows, run or not."""

import contextlib
import io
import re
from functools import cache
from importlib import import_module

import pytest

from jaxspeech.cli import main
from jaxspeech.io.config_file import flattened
from jaxspeech.io.settings import dump_settings
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.training.speech.config import Config, read_config
from tests.docs.pages import PAGES, name, page_commands, prose

_SPEECH_KEYS = flattened(dump_settings(Config())).keys() | {"model.family"}
_MODEL_KEYS = {key for each in FAMILIES.values() for key in flattened(dump_settings(each.config()), "model.")}
KEYS = _SPEECH_KEYS | _MODEL_KEYS | {"data.batch_rows", "data.padded"}  # those are of jaxspeech.fit
FILE = re.compile(r".*\.(json|jsonl|gz|pt|pt\.\w+|onnx|py|safetensors|txt|yaml|bin|jax)$")


def is_key(word):
    return any(key == word or key.startswith(f"{word}.") for key in KEYS)


def spans(page):
    return re.findall(r"`([^`\n]+)`", prose(page.read_text()))


@cache
def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    return set(re.findall(r"--[\w-]+", printed.getvalue()))


@pytest.mark.parametrize(
    "command",
    [each for page in PAGES for each in page_commands(page) if each.words[0] == "jaxspeech"],
    ids=str,
)
def test_a_command_parses_and_its_keys_are_valid(command, tmp_path, monkeypatch):
    parsed = []
    module = import_module(f"jaxspeech.cli.{command.words[1]}")
    monkeypatch.setattr(module, "run", lambda options: parsed.append(options) or 0)
    main(command.words[1:])
    (options,) = parsed
    if options.command == "train":
        monkeypatch.chdir(tmp_path)
        (tmp_path / "my.yaml").write_text("seed: 0")
        config = read_config(options.config, options.overrides).config()
        assert flattened(config.model, "model.").keys() <= KEYS


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_flags_and_keys_in_the_prose_exist(page):
    for span in spans(page):
        if command := re.match(r"jaxspeech ([a-z]+)", span):
            assert set(re.findall(r"--[\w-]+", span)) <= flags(command[1]), span
        for word in re.findall(
            r"(?:^| )((?:data|augment|tokenizer|optimizer|lm|train|model|lora|summaries)\.[\w.]+)", span
        ):
            assert is_key(word) or FILE.match(word), span
