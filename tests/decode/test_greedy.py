import itertools

import jax
import numpy as np

from jaxspeech import Padded
from jaxspeech.decode.greedy import greedy_ctc


def test_runs_collapse_before_blanks_go_and_keep_their_frames():
    generator = np.random.default_rng(0)
    rows = [generator.standard_normal((size, 3), np.float32) for size in generator.integers(0, 12, 30)]
    found = jax.device_get(jax.jit(greedy_ctc, static_argnums=1)(Padded.from_rows(rows), 1))
    for index, row in enumerate(rows):
        sure = (np.exp(row) / np.exp(row).sum(axis=1, keepdims=True)).max(axis=1)
        runs = [
            (token, [frame for frame, _ in run])
            for token, run in itertools.groupby(enumerate(row.argmax(axis=1)), lambda pair: pair[1])
        ]
        expected = [
            (token, frames[0], frames[-1] + 1, sure[frames].max()) for token, frames in runs if token != 1
        ]
        columns = np.stack([found.tokens.values, found.starts, found.ends, found.confidences], axis=-1)
        np.testing.assert_allclose(
            columns[index, : found.tokens.lengths[index]], np.reshape(expected, (-1, 4)), rtol=1e-5
        )
