"""`jaxspeech doctor`: it passes here, and each check fails when its fault is made."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import pytest

from jaxspeech import InputError, make_deterministic
from jaxspeech.doctor import numbers, steps
from jaxspeech.doctor.findings import Check, Finding, of_all_hosts
from jaxspeech.ops.attention import fused
from jaxspeech.ops.forms import is_plain
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.mesh import Placement
from tests.training.runs import TOY, Toy, finish, run, start_pair


@pytest.fixture
def training(tmp_path, monkeypatch):
    """Runs a check of training on a model that compiles in a moment."""
    monkeypatch.setattr(steps, "find_family", lambda _: replace(TOY, examples=(TOY.config(),)))
    return lambda name: next(check.run for check in steps.TrainingChecks(tmp_path) if check.name == name)


def result(check):
    return Check("", check).finding().result


@pytest.mark.parametrize(
    "name", ["fast forms against plain", "devices against one", "FSDP and accumulation", "resuming"]
)
def test_a_sound_machine_passes(training, name):
    assert "within" in (detail := training(name)()) or "bit for bit" in detail


@pytest.mark.parametrize(
    "name", ["devices against one", pytest.param("devices in half precision", marks=pytest.mark.long)]
)
def test_devices_that_get_the_wrong_rows_are_caught(training, name, monkeypatch):
    monkeypatch.setattr(
        Placement, "local_rows", lambda self, rows, _: [*range(rows // self.mesh.size)] * self.mesh.size
    )
    with pytest.raises(steps.Failed, match="differ by"):
        training(name)()


def test_a_wrong_fast_form_is_caught(training, monkeypatch):
    encode = Toy.encode
    monkeypatch.setattr(
        Toy, "encode", lambda self, audio, keys: encode(self, audio, keys if is_plain() else None)
    )
    with pytest.raises(steps.Failed, match="differ by"):
        training("fast forms against plain")()


def test_a_checkpoint_that_forgets_the_step_is_caught(training, monkeypatch):
    save = Checkpoints.start_saving

    def forgetful(self, step, arrays, position):
        return save(self, step, {"state": arrays["state"]._replace(step=0 * arrays["state"].step)}, position)

    monkeypatch.setattr(Checkpoints, "start_saving", forgetful)
    with pytest.raises(steps.Failed, match="unbroken run"):
        training("resuming")()


def test_a_wrong_kernel_is_caught(monkeypatch):
    assert [result(check.run) for check in numbers.kernel_checks()] == ["skipped"] * 2
    monkeypatch.setattr(numbers, "target", lambda: "tpu")
    monkeypatch.setattr(fused, "_seen", lambda tile: tile.mask >= 0)
    assert "differs from the unfused form" in next(numbers.kernel_checks()).finding().detail


def test_a_check_that_raises_is_a_row_and_the_others_still_run(monkeypatch):
    checks = [Check("first", lambda: 1 / 0), Check("second", lambda: "a | b")]
    monkeypatch.setattr(steps, "TrainingChecks", lambda folder: checks)
    done = run("doctor", "--families")
    assert done.status == 1 and done.err == "error: failed: first\n" and f"jax {jax.__version__}" in done.out
    assert (
        "| first | FAILED | ZeroDivisionError: division by zero |" in done.out
        and r"| ok | a \| b |" in done.out
    )
    assert [each["result"] for each in json.loads(run("doctor", "--json", "--families").out)["checks"]][
        2:
    ] == ["FAILED", "ok"]
    assert run("doctor", "--families", "wav2vec").err.count("\n") == 1


def test_an_error_among_collectives_ends_a_cluster_instead_of_leaving_it_waiting(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert Check("alone", lambda: 1 / 0).finding().result == "FAILED"
    with pytest.raises(ZeroDivisionError):
        Check("together", lambda: 1 / 0, has_collectives=True).finding()


def test_one_hosts_failure_is_the_clusters():
    good, bad = Finding("a", "ok", "", 1), Finding("a", "FAILED", "NaN", 1)
    assert of_all_hosts([good, good]) == good and of_all_hosts([good, bad]).detail == "process 1: NaN"


@pytest.mark.long
def test_two_hosts_pass_every_check(tmp_path):
    first, second = map(finish, start_pair(["doctor", "--scratch", tmp_path, "--families", "wav2vec2"]))
    assert (first.status, second.status) == (0, 0), first.out + first.err + second.err
    assert first.out.count("| ok |") == 7 and "|" not in second.out and not any(tmp_path.iterdir())


def test_the_determinism_switch_sets_flags_that_xla_takes_and_is_refused_too_late():
    program = "import jaxspeech, jax, os; jaxspeech.make_deterministic(); jax.numpy.ones(2) + 1"
    program += "; print(os.environ['XLA_FLAGS'])"
    environment = os.environ | {"XLA_FLAGS": "--xla_gpu_autotune_level=4"}
    flags = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()
    assert flags[1:] == ["--xla_gpu_deterministic_ops=true", "--xla_gpu_autotune_level=0"]
    jax.devices()
    with pytest.raises(InputError, match="already started"):
        make_deterministic()
