"""Bad clips, a tiny validation set, a model that says nothing, and resuming, in whole runs."""

import json
import os
import re
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxspeech import CtcModel, Rows
from jaxspeech.core.trainable import Losses, Trainable
from jaxspeech.data import loader
from jaxspeech.io.loading import LoadedBatch, Position
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.nn.layers import Linear
from jaxspeech.training import feed
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.loss_meter import LossValidator
from jaxspeech.training.trainer import Trainer
from tests.training.runs import TOY, Toy, column, finish, metrics, run, start, toy_command
from tests.training.test_trainer import make_trainer


def mostly_blank(model, audio, keys=None):
    logits = CtcModel.__call__(model, audio, keys)
    return logits if keys is not None else logits.with_values(logits.values.at[..., model.blank].add(1000))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Eight steps on four devices. Two training clips and one of three validation clips are damaged."""
    folder, arrays = tmp_path_factory.mktemp("faults"), []
    command, data = [*toy_command(folder / "data"), "train.steps=8", "train.save_every=7"], folder / "data"
    command += ["data.max_bad_share=0.4", "optimizer.learning_rate=0.1", "optimizer.warmup_steps=0"]
    (data / "valid.jsonl").write_text("".join((data / "valid.jsonl").read_text().splitlines(True)[:3]))
    (data / "0.flac").write_bytes(b"")
    for name in ("1.flac", "20.flac"):
        (data / name).write_bytes((data / name).read_bytes()[:3000])
    step = Trainer.step

    def counting(*arguments):
        arrays.append(len(jax.live_arrays()))
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", TOY)
        with pytest.MonkeyPatch.context() as briefly:
            briefly.setattr(Trainer, "step", counting)
            briefly.setattr(feed, "_MOST_BATCHES", 1)  # so that every step starts with as many in hand
            briefly.setattr(Toy, "__call__", mostly_blank)
            result = run(*command, f"output={folder / 'run'}")
        assert result.status == 0, result.err
        yield SimpleNamespace(command=command, folder=folder / "run", result=result, arrays=arrays)


def test_an_empty_and_a_truncated_clip_are_named_and_cost_their_neighbours_nothing(trained):
    for name in ("0.flac", "1.flac"):
        assert len(re.findall(rf"train\.jsonl:\d: .*\b{name}.*left out", trained.result.err)) == 1
    assert "left out: 2 bad rows" in trained.result.err
    first_epoch = [line["audio_seconds"] for line in metrics(trained.folder) if line["epoch"] == 0]
    assert sum(first_epoch) == pytest.approx(sum(4000 + 100 * number for number in range(2, 20)) / 8000)


def test_fewer_validation_clips_than_devices_are_each_scored_once_beside_the_count_of_bad_ones(trained):
    assert re.search(r"on 2 utterances, 3 words; 1 bad rows? \w+ not scored", trained.result.out)
    assert "valid.jsonl:1: " in trained.result.err
    assert (column(trained.folder, "valid_utterances"), column(trained.folder, "valid_unscored")) == (
        [2],
        [1],
    )


def test_steps_leave_no_arrays_behind(trained):
    assert max(trained.arrays[2:7]) <= trained.arrays[1]


def test_a_resume_reads_no_skipped_audio_and_trusts_no_file_time(trained, tmp_path, monkeypatch):
    copy, read, original = shutil.copytree(trained.folder, tmp_path / "run"), [], loader.read_start
    os.utime(copy / "checkpoints/8", (0, 0))
    monkeypatch.setattr(loader, "read_start", lambda *given: read.append(given) or original(*given))
    assert "resuming at step 8" in run(*trained.command, f"output={copy}", "train.steps=9").err
    assert 0 < len(read) <= 4
    assert Checkpoints(copy / "checkpoints").steps() == [8, 9]


def test_a_resume_with_other_text_rules_or_another_vocabulary_names_the_setting(trained):
    for key, value in (("tokenizer.case", "upper"), ("tokenizer.kind", "sentencepiece")):
        result = run(*trained.command, f"output={trained.folder}", f"{key}={value}")
        assert result.status == 1 and f"{key} was auto and is now {value}" in result.err


def test_checkpoints_are_ordered_by_number_and_not_by_name(tmp_path):
    for name in ("10000", "9900", "10100.orbax-checkpoint-tmp"):
        (tmp_path / name).mkdir()
    assert Checkpoints(tmp_path).steps() == [9900, 10000]


def test_a_model_that_says_only_blanks_is_logged_and_warned_of(trained):
    assert column(trained.folder, "valid_empty_share") == [1.0]
    assert re.search("2 of 2 hypotheses are empty.*optimizer.learning_rate", trained.result.err)


class Mean(Trainable):
    def __init__(self):
        self.layer = Linear(1, 1)

    def loss(self, batch, keys=None):
        return Losses({"mean": batch.term(batch.values)})


def test_a_held_out_loss_comes_with_the_counts_of_what_was_and_was_not_scored():
    rows = Rows(np.float32([1, 2, 6, 99]), np.int32([0, 1, 3, -1]))
    loaded = LoadedBatch(rows, Position(), ["valid.jsonl:3: not found"])
    verdict = LossValidator(make_trainer(Mean()), lambda parts: [loaded], "", left_out=2).validate(
        lambda: False
    )
    assert verdict.summary == "loss 3 on 3 examples; 3 bad rows were not scored"
    assert verdict.record["valid_unscored"] == 3


@pytest.mark.long
def test_an_adapter_with_a_new_head_gives_the_same_words_in_a_new_process(trained, tmp_path):
    rows = [
        {"audio": str(trained.folder.parent / f"data/{number}.flac"), "text": "xy"} for number in range(2, 9)
    ]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = [f"init={trained.folder}", f"data.train={tmp_path / 'new.jsonl'}", "tokenizer.kind=characters"]
    assert run(*trained.command, *settings, "lora.rank=2", f"output={tmp_path / 'run'}").status == 0
    command = ["transcribe", rows[0]["audio"], "--model", tmp_path / "run", "--format", "jsonl"]
    here, there = (json.loads(result.out) for result in (run(*command), finish(start(*command))))
    assert here["text"] == there["text"] != "" and set(here["text"]) <= set("xy ")
    assert there["words"][0]["confidence"] == pytest.approx(here["words"][0]["confidence"], abs=1e-3)
