"""Transcribing on several devices."""

import itertools
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech import InputError, Recognizer
from jaxspeech.core.policy import Precision
from jaxspeech.inference import in_turn as dealing
from jaxspeech.inference.in_turn import in_turn
from jaxspeech.inference.replicas import Replicas, choose_devices
from jaxspeech.models.whisper.config import SearchConfig
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.ops.own_rows import has_known_rows
from tests.inference.tones import TOKENIZER
from tests.models.whisper.small import FAMILY, noise, random_bundle


def wav2vec2():
    family = FAMILIES["wav2vec2"]
    bundle = Bundle(family, family.examples[0], TOKENIZER, {})
    return replace(bundle, parameters=bundle.structure().initialize(0))


def whisper():
    return random_bundle(replace(FAMILY.examples[0], search=SearchConfig(False, (0,))))


@pytest.mark.parametrize("make", [wav2vec2, pytest.param(whisper, marks=pytest.mark.slow)])
def test_two_devices_give_one_devices_transcripts_and_errors_in_order(make):
    bundle, inputs = make(), [noise(0.9, 0), noise(0.5, 1), "missing.wav", noise(0.7, 2), noise(0.6, 3)]
    one, two = (
        [
            str(result)
            if isinstance(result, InputError)
            else [(word.word, word.start) for word in result.words]
            for result in Recognizer(bundle, Precision(), devices=count).transcribe_each(inputs, 16000)
        ]
        for count in (1, 2)
    )
    assert two == one and "missing.wav" in one[2] and len(set(map(str, one))) > 3


def test_each_device_has_its_own_copy_on_which_kernels_may_run():
    def work(parameters, inputs, is_over):
        for number in inputs:
            result = jax.jit(lambda weight, value: weight * value * has_known_rows(value[None]))(
                parameters["weight"], number
            )
            yield int(result), result.devices()

    spread, devices = Replicas(jax.devices()[1:]), jax.devices()[1:]
    for weight in (2, 3):
        found = list(spread.map(work, {"weight": np.int32(weight)}, range(4)))
        assert found == [(weight * number, {devices[number % 3]}) for number in range(4)]


def same(own, is_over):
    return own


def test_the_workers_run_at_the_same_time_and_the_inputs_are_read_by_the_caller():
    meeting, inputs = threading.Barrier(3, timeout=60), (threading.current_thread() for _ in range(6))
    found = in_turn([lambda own, _: (each for each in own if meeting.wait() < 3)] * 3, inputs)
    assert list(found) == [threading.current_thread()] * 6


def test_an_error_in_a_worker_or_in_the_inputs_is_raised():
    def inputs():
        yield from range(5)
        raise InputError("no more")

    with pytest.raises(InputError, match="no more"):
        list(in_turn([same] * 3, inputs()))
    with pytest.raises(ZeroDivisionError):
        list(in_turn([lambda own, _: (1 / (each - 4) for each in own)] * 3, itertools.count()))


def test_endless_inputs_are_read_only_as_far_as_is_needed_and_the_threads_end(monkeypatch):
    def in_tens(own, is_over):
        while group := list(itertools.islice(own, 10)):
            yield from group

    monkeypatch.setattr(dealing, "_MOST_AHEAD", 2)
    inputs = itertools.count()
    results = in_turn([same, in_tens], inputs)
    assert list(itertools.islice(results, 30)) == [*range(30)]
    results.close()
    assert next(inputs) <= 30 + 2 * 20
    assert not any(thread.name == "jaxspeech-lane" for thread in threading.enumerate())


def test_python_ends_with_results_left_unread():
    program = "import itertools; from jaxspeech.inference.in_turn import in_turn"
    program += "; results = in_turn([lambda own, _: own] * 2, itertools.count()); print(next(results))"
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120) == b"0\n"


def test_a_cpu_uses_one_device_unless_asked_and_no_more_than_there_are():
    assert choose_devices(None) == jax.devices()[:1] and choose_devices(3) == jax.devices()[:3]
    with pytest.raises(InputError, match="this host has 4"):
        choose_devices(5)
