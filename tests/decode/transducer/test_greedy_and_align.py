"""Label looping against a plain loop over frames, and alignment against every path of a lattice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxspeech import Padded
from jaxspeech.decode.transducer.align import aligned_on_lattice
from jaxspeech.decode.transducer.greedy import greedy_search
from jaxspeech.decode.transducer.networks import Prediction
from jaxspeech.ops.transducer.exact import rnnt_lattice, tdt_lattice

TOKENS, BLANK = 5, 3
HEADS = pytest.mark.parametrize("durations", [(), (0, 1, 3)], ids=["rnnt", "tdt"])


class Additive:
    """A transducer whose logits are a frame plus a decaying sum of the labels' vectors."""

    blank, vocabulary_size, labels_per_frame = BLANK, TOKENS, 3

    def __init__(self, durations):
        self.durations, self.width = durations, TOKENS + len(durations)
        self.vectors = np.random.default_rng(0).standard_normal((TOKENS, self.width), np.float32)

    def first_prediction(self, rows):
        return Prediction(jnp.zeros((rows, self.width)), ())

    def next_prediction(self, before, labels):
        return Prediction(before.output / 2 + jnp.asarray(self.vectors)[labels], ())

    def joint_logits(self, frames, outputs):
        return frames + outputs


def frame_by_frame(networks, frames):
    time, on_frame, output, written = 0, 0, np.zeros(networks.width, np.float32), []
    while time < len(frames):
        logits = frames[time] + output
        token = logits[:TOKENS].argmax()
        jump = networks.durations[logits[TOKENS:].argmax()] if networks.durations else 0
        if token != BLANK:
            written.append((token, time, time + max(jump, 1), softmax(logits[:TOKENS])[token]))
            output, on_frame = output / 2 + networks.vectors[token], on_frame + 1
        if jump or token == BLANK or on_frame == networks.labels_per_frame:
            time, on_frame = time + max(jump, 1), 0
    return np.reshape(written, (-1, 4))


def rows_of(emissions):
    fields = [emissions.tokens.values, emissions.starts, emissions.ends, emissions.confidences]
    return [row[:count] for row, count in zip(np.stack(fields, -1), emissions.tokens.lengths, strict=True)]


@HEADS
def test_label_looping_writes_what_a_loop_over_frames_does(durations):
    networks, generator = Additive(durations), np.random.default_rng(1)
    search = jax.jit(lambda frames: greedy_search(networks, frames.with_values(frames.filled(np.nan)))[1])
    for blank_bias in (-5.0, 0.0, 2.0, 5.0):  # from labels that never end to long runs of blanks
        rows = [
            generator.standard_normal((size, networks.width), np.float32) for size in (40, 0, 1, 8, 9, 23)
        ]
        rows = [row + np.float32(blank_bias) * (np.arange(networks.width) == BLANK) for row in rows]
        found = search(Padded.from_rows(rows))
        assert found.finite.all()
        for ours, row in zip(rows_of(found), rows, strict=True):
            np.testing.assert_allclose(ours, frame_by_frame(networks, row), rtol=1e-5)
    rows[0][39, 0] = np.nan
    assert search(Padded.from_rows(rows)).finite.tolist() == [False, *[True] * 5]


def paths(logits, labels, durations, time=0, position=0):
    """Yields each path's probability, and its labels' starts, ends and probabilities."""
    if time >= len(logits):
        return
    tokens = softmax(logits[time, position, :TOKENS])
    by_duration = softmax(logits[time, position, TOKENS:]) if durations else [1, 1]
    for jump, share in zip(durations or (0, 1), by_duration, strict=True):
        if jump and (time + jump, position) == (len(logits), len(labels)):
            yield share * tokens[BLANK], []
        for rest, later in paths(logits, labels, durations, time + jump, position) if jump else ():
            yield share * tokens[BLANK] * rest, later
        if position < len(labels) and (durations or not jump):
            own = tokens[labels[position]]
            for rest, later in paths(logits, labels, durations, time + jump, position + 1):
                yield share * own * rest, [(time, time + max(jump, 1), own), *later]


@HEADS
def test_alignment_gives_median_times_and_mean_probabilities_over_all_paths(durations):
    generator, width = np.random.default_rng(2), TOKENS + len(durations)
    frames = [2 * generator.standard_normal((size, width), np.float32) for size in (7, 4, 1)]
    labels = [np.array(row, np.int32) for row in ([0, 4, 4], [1], [2, 1])]
    states = generator.standard_normal((3, 4, width), np.float32)

    @jax.jit
    def align(frames, tokens):
        inputs = frames, states, tokens, BLANK

        def in_two(frames, states):
            return jnp.split(frames + states, [TOKENS], axis=-1)

        return aligned_on_lattice(
            tdt_lattice(in_two, *inputs, durations, 0) if durations else rnnt_lattice(jnp.add, *inputs),
            tokens,
        )

    for row, found in enumerate(rows_of(align(Padded.from_rows(frames), Padded.from_rows(labels)))):
        weights, facts = zip(*paths(frames[row][:, None] + states[row], labels[row], durations), strict=True)
        facts = np.array(facts)
        medians = np.quantile(facts[..., :2], 0.5, axis=0, weights=np.array(weights), method="inverted_cdf")
        np.testing.assert_array_equal(found[:, 1:3], medians)
        np.testing.assert_allclose(found[:, 3], np.average(facts[..., 2], 0, weights), rtol=1e-4)
