"""Forced alignment for transducers: times and confidences for tokens that are already known."""

import jax.numpy as jnp
from jaxtyping import Array, Float32, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.ops.transducer.exact import Lattice


def aligned_on_lattice(lattice: Lattice, tokens: Padded) -> Emissions:
    """Gives each token its median start and end, and its mean probability, over all paths of its lattice."""
    writing = [index for index, move in enumerate(lattice.moves) if move.labels]
    posteriors, arcs = lattice.posteriors()[:, :, :-1, writing], lattice.arcs[:, :, :-1, writing]
    at_frame = posteriors.sum(axis=-1)
    lasting = [max(lattice.moves[index].frames, 1) for index in writing]
    ending = [
        jnp.pad(posteriors[..., move], ((0, 0), (frames, max(lasting) - frames), (0, 0)))
        for move, frames in enumerate(lasting)
    ]
    return Emissions(
        tokens=tokens,
        starts=_median(at_frame),
        ends=_median(jnp.stack(ending).sum(axis=0)),
        confidences=(at_frame * jnp.exp(arcs).sum(axis=-1)).sum(axis=1).clip(0, 1),
        finite=jnp.isfinite(lattice.arcs).all(axis=(1, 2, 3)),
    )


def _median(by_frame: Float32[Array, "batch time token"]) -> Int32[Array, "batch token"]:
    return (by_frame.cumsum(axis=1) >= 0.5).argmax(axis=1)
