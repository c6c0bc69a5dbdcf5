"""The pruned RNN-T loss (Kuang et al., 2022), which runs the joint network on a narrow band of the lattice.

A cheap joint, which only adds encoder and predictor logits, is trained on the whole lattice. The band is
placed around the alignment that this cheap joint finds.
"""

from operator import getitem

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Float32, Int32

from jaxspeech.core.padded import Padded
from jaxspeech.core.policy import always_float32
from jaxspeech.core.term import Term
from jaxspeech.ops import LOG_ZERO
from jaxspeech.ops.labels import are_tokens
from jaxspeech.ops.transducer.exact import RNNT_MOVES, Lattice, UsableRows, check_blank
from jaxspeech.ops.transducer.joint import Joint, by_blocks, chosen_log_probabilities, joint_outputs

# A sharp alignment puts the band's centre on a multiple of 0.5. Rounding at 0.5 would then be a tie, which
# float32 could break differently in another batch.
_ROUND_UP_FROM = 0.63
# This keeps the gradient finite where a frame and a state put all their probability on different tokens.
_LEAST_OVERLAP = 1e-30


def pruned_rnnt_loss(
    joint: Joint,
    frames: Padded,
    states: Float[Array, "batch position width"],
    labels: Padded,
    blank: int,
    frame_logits: Float[Array, "batch time token"],
    state_logits: Float[Array, "batch position token"],
    band: int = 5,
    predictor_share: float = 0.25,
) -> dict[str, Term]:
    """Returns the two losses of pruned RNN-T, "simple" and "pruned", each summed over rows.

    The simple loss covers the whole lattice, with `frame_logits + state_logits` in place of a joint network.
    Its log probabilities are interpolated with those of `state_logits` alone, which get the weight
    `predictor_share`. The pruned loss runs `joint(frames, states)` on only `band` label positions a frame,
    around the simple loss's alignment. `states[:, u]` is the prediction network's output after `u` labels.

    A row that averages more than `band - 1` labels a frame adds nothing to either loss.
    """
    if band < 2:
        raise ValueError(f"`band` is {band}, but a frame needs 2 positions to write a label")
    tokens = check_blank(blank, joint_outputs(joint, frames.values, states))
    wanted = (*frames.values.shape[:2], tokens), (*states.shape[:2], tokens)
    if (frame_logits.shape, state_logits.shape) != wanted:
        raise TypeError(f"`frame_logits` and `state_logits` must be shaped {wanted[0]} and {wanted[1]}")
    fits = (frames.lengths > 0) & (labels.lengths <= frames.lengths * (band - 1))
    rows = UsableRows.of(frames, states, labels, fits & are_tokens(labels, tokens, blank))
    simple = UsableRows.of(frames.with_values(frame_logits), state_logits, labels, rows.usable)
    simple_arcs = _additive_arcs(simple, blank, predictor_share)
    starts = _band_starts(jax.lax.stop_gradient(simple_arcs), rows, band)

    def arcs(block: Array, first: Array) -> Array:
        positions = jnp.minimum(first[..., None] + jnp.arange(band), states.shape[1] - 1)
        near, following = (jax.vmap(getitem)(each, positions) for each in (rows.states, rows.following))
        return chosen_log_probabilities(joint(block[:, :, None], near), (blank, following))

    in_band = by_blocks(arcs, band * tokens, rows.frames, starts)
    pruned_arcs = _on_lattice(in_band, starts, states.shape[1])
    return {
        "simple": Lattice(rows, simple_arcs, RNNT_MOVES).loss(),
        "pruned": Lattice(rows, pruned_arcs, RNNT_MOVES).loss(),
    }


def _additive_arcs(
    logits: UsableRows, blank: int, predictor_share: float
) -> Float32[Array, "batch time position 2"]:
    """Returns the log probabilities of the blank and the next label at each node, for the simple RNN-T loss.

    They come from the softmax of `logits.frames + logits.states`, interpolated in log space with the softmax
    of `logits.states` alone, which gets the weight `predictor_share`.
    """
    by_frame, by_state = (
        jax.nn.log_softmax(each.astype(jnp.float32)) for each in (logits.frames, logits.states)
    )
    with always_float32():
        overlap = jnp.einsum("btv,buv->btu", jnp.exp(by_frame), jnp.exp(by_state), precision="highest")
    next_label = jnp.take_along_axis(by_frame, logits.following[:, None], axis=-1)
    from_frame = jnp.stack(jnp.broadcast_arrays(by_frame[..., blank, None], next_label), axis=-1)
    from_state = chosen_log_probabilities(logits.states, (blank, logits.following))[:, None]
    correction = from_frame - jnp.log(overlap + _LEAST_OVERLAP)[..., None]
    return from_state + (1 - predictor_share) * correction


def _band_starts(arcs: Array, rows: UsableRows, band: int) -> Int32[Array, "batch time"]:
    """Returns, for each frame, the first of the `band` label positions that pruning keeps.

    The kept positions are centred on the expected alignment under the log probabilities `arcs`. They are then
    adjusted so that a complete path survives: the first frame keeps position 0, the last frame keeps the
    final position, and consecutive frames have a position in common.
    """
    posteriors = Lattice(rows, arcs, RNNT_MOVES).posteriors()
    leaves_at = (posteriors[..., 0] * jnp.arange(arcs.shape[2])).sum(axis=-1)
    centres = leaves_at - posteriors[..., 1].sum(axis=-1) / 2
    wanted = jnp.ceil(centres - (band - 1) / 2 - _ROUND_UP_FROM).astype(jnp.int32)
    last, time = jnp.maximum(rows.label_counts + 1 - band, 0)[:, None], jnp.arange(arcs.shape[1])
    lowest = last - (band - 1) * jnp.maximum(rows.frame_counts[:, None] - 1 - time, 0)
    rising = jax.lax.cummax(jnp.clip(wanted, jnp.maximum(lowest, 0), last).at[:, 0].set(0), axis=1)
    # This is the highest sequence at or under `rising` that climbs by at most `band - 1` a frame.
    return jax.lax.cummin(rising - (band - 1) * time, axis=1) + (band - 1) * time


def _on_lattice(in_band: Array, starts: Array, positions: int) -> Float32[Array, "batch time position 2"]:
    """Expands the pruned arcs' log probabilities to all label `positions`, with log 0 for the rest.

    At each frame, `in_band` covers a few consecutive label positions, of which `starts` gives the first.
    """
    offsets = (jnp.arange(positions) - starts[..., None])[..., None]
    arcs = jnp.full((*starts.shape, positions, 2), LOG_ZERO, jnp.float32)
    for offset in range(in_band.shape[2]):
        arcs = jnp.where(offsets == offset, in_band[:, :, offset, None], arcs)
    return arcs
