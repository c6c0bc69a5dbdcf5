import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech import Keys, Padded
from jaxspeech.ops.masking import SpecAugment, random_spans

KEYS = Keys.derive(0, 0, jnp.arange(300))
LENGTHS = jnp.tile(jnp.array([200, 50, 3]), 100)


def test_spec_augment_masks_reach_but_never_pass_their_limits():
    augment = SpecAugment(frequency_masks=1, frequency_width=6, time_masks=1, time_width=12, time_share=0.1)
    features = Padded(jnp.ones((300, 200, 20)), LENGTHS)
    hidden = np.asarray(jax.jit(augment)(features, KEYS).values == 0)
    frames, bins = hidden.all(axis=2), hidden.all(axis=1)
    assert frames.sum(axis=1).reshape(100, 3).max(axis=0).tolist() == [12, 5, 0]
    assert not (frames & ~np.asarray(features.mask)).any()
    assert set(bins.sum(axis=1)) == set(range(7))
    assert bins.any(axis=0).all()
    assert augment(features, None) is features


def test_spans_are_whole_inside_the_row_and_cover_about_their_share():
    hidden = np.asarray(random_spans(KEYS, 0.2, 10, LENGTHS, 200))
    assert not (hidden & (np.arange(200) >= np.asarray(LENGTHS)[:, None])).any()
    edges = np.flatnonzero(np.diff(np.pad(hidden, ((0, 0), (1, 1))).ravel()))
    assert (edges[1::2] - edges[::2]).min() == 10
    assert 0.15 < hidden[::3].mean() < 0.2
