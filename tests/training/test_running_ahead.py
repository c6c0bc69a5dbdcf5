"""The host dispatches steps in bursts: when it waits for the devices, and that no result depends on it."""

import itertools
import threading
from collections import Counter
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import pytest

from jaxspeech import InputError, Linear, Losses, Trainable
from jaxspeech.core.parameters import Stackable
from jaxspeech.nn.stack import scan_layers, stacked
from jaxspeech.training import burst, hosts
from jaxspeech.training.custom.run import CustomRun
from jaxspeech.training.mesh import Placement
from jaxspeech.training.trainer import Trainer
from tests.training.custom.test_fit import Regression, fit
from tests.training.monitor.reading import events
from tests.training.runs import checkpoints, column, metrics, run, weights

QUICK = {"summaries__preset": "none", "train__peak_tflops": 1}
MEASURED = ("_seconds", "_gb", "_utilization")


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    """Keeps the length of a burst from depending on the speed of the machine."""
    monkeypatch.setattr(burst, "_LONGEST_SECONDS", 1e6)


@dataclass
class Traffic:
    """Counts the main thread's calls by the number of steps that had been dispatched before them."""

    step: int = 0
    reads: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)
    exchanges: Counter = field(default_factory=Counter)
    uploads: Counter = field(default_factory=Counter)
    live_arrays: dict = field(default_factory=dict)

    def counting(self, counter, function):
        def counted(*arguments):
            if self.step and threading.current_thread() is threading.main_thread():
                counter[self.step] += 1
            return function(*arguments)

        return counted


@pytest.fixture
def traffic(monkeypatch):
    """JAX's transfer guard ignores CPUs, so this watches the property behind each read of a sharded array."""
    seen, step, array = Traffic(), Trainer.step, type(jnp.zeros(()))

    def stepping(*arguments):
        result = step(*arguments)
        seen.step += 1
        seen.live_arrays[seen.step] = len(jax.live_arrays())
        return result

    monkeypatch.setattr(Trainer, "step", stepping)
    monkeypatch.setattr(array, "_value", property(seen.counting(seen.reads, array._value.fget)))
    for owner, name, counter in [
        (array, "block_until_ready", seen.waits),
        (jax, "block_until_ready", seen.waits),
        (hosts, "exchange", seen.exchanges),
        (Placement, "put_batch", seen.uploads),
    ]:
        monkeypatch.setattr(owner, name, seen.counting(counter, getattr(owner, name)))
    return seen


def test_between_two_log_lines_the_host_neither_reads_nor_waits_nor_exchanges(toy, tmp_path, traffic):
    clip = tmp_path / "data/1.flac"
    clip.write_bytes(clip.read_bytes()[:3000])
    command = [*toy, "data.valid=", "data.valid_share=0", "data.max_bad_share=0.1", "train.peak_tflops=1"]
    summaries = [f"summaries.{kind}=3" for kind in ("scalars", "gradient_norms", "inputs")]
    result = run(*command, "train.steps=60", "train.log_every=10", *summaries)
    assert result.status == 0 and "failed" not in result.err
    assert (
        list(traffic.reads) == list(traffic.waits) == list(traffic.exchanges) == [1, 10, 20, 30, 40, 50, 60]
    )
    assert traffic.reads[20] == 10 * traffic.reads[1] and traffic.exchanges[20] == 3
    assert column(tmp_path / "run", "step") == list(range(1, 61))
    assert sum(column(tmp_path / "run", "unreadable")) == 12 and result.err.count("1.flac") == 1
    # Each burst's batches reach the devices during an earlier one, and it leaves no arrays behind.
    assert traffic.uploads == {1: 25, 10: 9, 20: 10, 30: 10, 40: 5}
    assert traffic.live_arrays[25] == traffic.live_arrays[35]


@pytest.mark.parametrize(
    ("seconds", "settings", "pauses"),
    [
        (1e6, {}, [1, 26, 30]),
        (0, {}, range(1, 31)),
        # A batch takes 448 bytes, and 2% of four devices' memory is 4,000.
        (1e6, {"train__memory_gb": 5e-5}, [1, 10, 19, 28, 30]),
    ],
    ids=["steps", "time", "memory"],
)
def test_the_host_runs_only_so_far_ahead(tmp_path, monkeypatch, traffic, seconds, settings, pauses):
    monkeypatch.setattr(burst, "_LONGEST_SECONDS", seconds)
    fit(tmp_path, train__steps=30, **QUICK, **settings)
    assert list(traffic.reads) == list(pauses)


def test_bursts_give_the_lines_summaries_and_checkpoints_of_single_steps(tmp_path):
    settings = {"precision": "f16", "train__steps": 16, "train__keep_every": 13, "train__validate_every": 7}
    summaries = {"summaries__gradients": 11, "summaries__gradient_norms": 4}

    def results(folder, **more):
        fit(folder, model=Regression(boost=1000.0), **QUICK, **settings, **summaries, **more)
        lines = [{key: key.endswith(MEASURED) or line[key] for key in line} for line in metrics(folder)]
        board = events(folder)
        norms = [(each.step, each.value) for each in board.Scalars("gradient_norms/head")]
        histograms = [(each.step, each.histogram_value) for each in board.Histograms("gradients/head.bias")]
        return lines, repr((norms, histograms)), checkpoints(folder), weights(folder)

    assert results(tmp_path / "bursts") == results(tmp_path / "single", train__log_every=1)
    assert 4 < len(column(tmp_path / "bursts", "overflow")) < 16


def test_a_batch_that_fails_to_load_early_stops_the_run_only_at_its_own_step(tmp_path, monkeypatch):
    batches = CustomRun.batches

    def failing(*arguments):
        yield from itertools.islice(batches(*arguments), 7)
        raise InputError("the eighth batch is out of reach")

    monkeypatch.setattr(CustomRun, "batches", failing)
    with pytest.raises(InputError, match="the eighth batch"):
        fit(tmp_path, train__steps=30, train__save_every=5, **QUICK)
    assert (column(tmp_path, "step"), checkpoints(tmp_path)) == (list(range(1, 8)), [5])


class Block(Stackable):
    def __init__(self):
        self.layer = Linear(12, 12)


class Exploding(Trainable):
    """The gradient is huge from the output of the second of three layers down."""

    def __init__(self):
        self.blocks = stacked(Block(), 3)

    def loss(self, batch, keys=None):
        def layer(block, values, keys, boost):
            plain = jax.lax.stop_gradient(hidden := block.layer(values))
            return plain + boost * (hidden - plain), None

        images = batch.values["image"].reshape(-1, 12)
        outputs, _ = scan_layers(self.blocks, layer, images, None, jnp.float32([1, 1e30, 1]))
        return Losses({"sum": batch.term(outputs.sum(axis=1))})


def test_an_overflow_that_is_noticed_late_names_its_layer_and_stops_at_max_skipped(tmp_path):
    with pytest.raises(InputError, match="step 6: 6 steps in a row were skipped"):
        fit(tmp_path, model=Exploding(), train__max_skipped=6, train__sharding="fsdp", **QUICK)
    assert column(tmp_path, "overflow") == ["blocks.layer (layer 1)"] * 6
