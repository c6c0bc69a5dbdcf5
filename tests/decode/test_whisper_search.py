"""Whisper's search and its rules, against plain forms that keep no cache."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from jaxspeech import Padded
from jaxspeech.decode.whisper.controls import Controls, permitted
from jaxspeech.decode.whisper.search import Request, searched, started
from jaxspeech.ops.warping import first_frames
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from tests.models.whisper.small import noise, random_bundle


def test_the_rules_for_times_allow_what_transformers_allows():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    controls, generator = Controls(6, 5, 2, True, frames=80, positions=20), np.random.default_rng(0)
    ids = {"no_timestamps_token_id": controls.no_times, "eos_token_id": 5, "max_initial_timestamp_index": 50}
    theirs = transformers.WhisperTimeStampLogitsProcessor(SimpleNamespace(**ids), begin_index=3)
    ours = jax.jit(partial(permitted, controls))
    tokens = np.pad(np.tile(controls.prefix(7, timed=True), (30, 1)), ((0, 0), (0, 17)))
    for at in range(3, 20):
        logits = generator.standard_normal((30, controls.size), np.float32)
        logits[:, :6] += 3
        logits[:, 6 : controls.no_times] = -np.inf
        logits[:, controls.first_time :] -= np.linspace(0, 20, 81, dtype=np.float32) * (at < 12)
        found = np.array(ours(logits, tokens, 3, at, True))
        np.testing.assert_array_equal(found, theirs(torch.tensor(tokens[:, :at]), torch.tensor(logits)))
        found[:, 5] = -1e9
        tokens[:, at] = (found + generator.gumbel(size=found.shape)).argmax(axis=1)
    assert 0.2 < (tokens[:, 3:] >= controls.first_time).mean() < 0.8


def plain_beam(next_logits, prefix, controls, beam):
    def mean(hypothesis):
        return hypothesis[0] / (len(hypothesis[1]) - len(prefix))

    live, ended = [(0.0, prefix)], []
    while len(ended) < beam or mean(live[0]) > max(map(mean, ended)):
        options = [
            (total + score, [*tokens, token])
            for total, tokens in live
            for token, score in enumerate(log_softmax(next_logits(tokens)[: controls.start]))
        ]
        live = []
        for total, tokens in sorted(options, reverse=True):
            if len(live) < beam:
                (ended if tokens[-1] == controls.end else live).append((total, tokens))
        if len(live[0][1]) == controls.positions:
            ended.append(live[0])
            break
    best = max(ended, key=mean)
    return [token for token in best[1][len(prefix) :] if token != controls.end], mean(best)


@pytest.mark.parametrize("beam", [pytest.param(1, marks=pytest.mark.long), 3])
def test_slots_at_unlike_positions_each_find_what_a_plain_beam_finds(beam):
    bundle = random_bundle(tokenizer=CharacterTokenizer.build(["abcde"], Normalizer()))
    bundle = replace(bundle, parameters=jax.device_put(bundle.parameters))
    structure = bundle.structure()
    controls, model = structure.model.controls, partial(structure.bind, bundle.parameters)
    prompts = [[], [controls.previous, 2, 3, 4], [controls.previous, 5], [], [controls.previous, 2]]
    prefixes = [[*prompt, *controls.prefix(controls.start + 1 + at % 3)] for at, prompt in enumerate(prompts)]
    padded, zeros = Padded.from_rows(list(map(np.int32, prefixes)), controls.positions), np.zeros(5, np.int32)
    requests = Request(padded.values, padded.lengths, padded.lengths - 4, zeros > 0, np.float32(zeros), zeros)

    @jax.jit
    def search(audio):
        stepper = model().stepper()
        memory, _ = model().listen(stepper, audio)
        searches = started(requests, memory, stepper.remembered(padded.values[:, :4], memory), beam)
        best = searched(searches, stepper, controls, stops_loops=False, until_all=True).slots.best
        return model().encoder_states(audio).final.values, best

    @jax.jit
    def uncached(frames, row, tokens):
        return model().decoder(tokens[None], frames[row, None], None)[0]

    def next_logits(row, tokens):
        return np.asarray(uncached(frames, row, np.resize(tokens, controls.positions)))[len(tokens) - 1]

    frames, best = search(Padded.from_rows([noise(1.5, seed) for seed in range(5)]))
    for row, prefix in enumerate(prefixes):
        tokens, mean = plain_beam(partial(next_logits, row), prefix, controls, beam)
        assert best.tokens[row, len(prefix) : best.stop[row]].tolist() == tokens
        assert best.mean[row] == pytest.approx(mean, abs=1e-4)
    assert len(set((best.stop - padded.lengths).tolist())) > 1


def paths(row, frame, rows, frames):
    if (row, frame) == (rows - 1, frames - 1):
        yield [(row, frame)]
    elif row < rows and frame < frames:
        for down, right in ((1, 1), (1, 0), (0, 1)):
            yield from ([(row, frame), *rest] for rest in paths(row + down, frame + right, rows, frames))


@pytest.mark.parametrize(("rows", "frames"), [(1, 1), (1, 5), (4, 1), (4, 2), (3, 6), (5, 7)])
def test_warping_finds_the_cheapest_of_all_paths(rows, frames):
    for costs in np.random.default_rng(0).standard_normal((5, 5, 7), np.float32):
        best = min(paths(0, 0, rows, frames), key=lambda path: sum(costs[cell] for cell in path))
        expected = [min((frame for own, frame in best if own == row), default=frames) for row in range(5)]
        assert jax.jit(first_frames)(costs, rows, frames).tolist() == expected
