"""The RNN-T loss (Graves, 2012) and the token-and-duration, or TDT, loss (Xu et al., 2023)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float32

from jaxspeech.core.padded import Padded
from jaxspeech.core.term import Term
from jaxspeech.core.types import Lengths
from jaxspeech.ops.labels import are_tokens, only_rows, with_last
from jaxspeech.ops.transducer.joint import (
    Joint,
    LazyJoint,
    Logits,
    by_blocks,
    chosen_log_probabilities,
    joint_outputs,
)
from jaxspeech.ops.transducer.lattice import Move, log_likelihood

RNNT_MOVES = (Move(frames=1, labels=0), Move(frames=0, labels=1))


class UsableRows(NamedTuple):
    """A transducer loss's inputs, with the padding zeroed and the rows that are not `usable` set to length 0.

    `states[:, u]` is the prediction network's output after `u` labels, and `following[:, u]` is the next
    label.
    """

    frames: Array
    states: Array
    following: Array
    frame_counts: Lengths
    label_counts: Lengths
    usable: Bool[Array, " batch"]

    @classmethod
    def of(cls, frames: Padded, states: Array, labels: Padded, usable: Bool[Array, " batch"]) -> Self:
        if states.shape[1] != labels.values.shape[1] + 1:
            raise TypeError(
                f"`states` has {states.shape[1]} positions, but needs {labels.values.shape[1] + 1}: "
                "one before each label, and one after the last"
            )
        frames, labels = (
            Padded(frames.values, jnp.where(usable, frames.lengths, 0)),
            only_rows(labels, usable),
        )
        states = Padded(states, jnp.where(usable, labels.lengths + 1, 0)).filled()
        return cls(
            frames.filled(), states, with_last(labels, 0).values, frames.lengths, labels.lengths, usable
        )


class Lattice(NamedTuple):
    """`arcs[row, t, u, m]` is the log probability of taking `moves[m]` at frame `t` after `u` labels."""

    rows: UsableRows
    arcs: Float32[Array, "batch time position move"]
    moves: Sequence[Move]

    def loss(self) -> Term:
        """Returns the negative log likelihood summed over the usable rows, with their number of labels."""
        rows = self.rows
        by_row = log_likelihood(self.arcs, self.moves, rows.frame_counts, rows.label_counts)
        return Term(jnp.where(rows.usable, -by_row, 0).sum(), rows.label_counts.sum())

    def posteriors(self) -> Float32[Array, "batch time position move"]:
        """Returns the probability of each arc, given that the path writes the row's labels."""
        gradient: Array = jax.grad(lambda arcs: self._replace(arcs=arcs).loss().total)(self.arcs)
        return -gradient


def rnnt_loss(
    joint: Joint, frames: Padded, states: Float[Array, "batch position width"], labels: Padded, blank: int
) -> Term:
    """Returns the RNN-T loss summed over rows, with the total number of labels as its count.

    `joint(frames, states)` gives logits, and must broadcast all axes but the last. It runs on a block of
    frames at a time, to save memory. `states[:, u]` is the prediction network's output after `u` labels. A
    row with no frames, or with an invalid label, adds nothing.
    """
    return rnnt_lattice(joint, frames, states, labels, blank).loss()


def rnnt_lattice(joint: LazyJoint, frames: Padded, states: Array, labels: Padded, blank: int) -> Lattice:
    outputs = check_blank(blank, joint_outputs(joint, frames.values, states))
    rows = UsableRows.of(frames, states, labels, (frames.lengths > 0) & are_tokens(labels, outputs, blank))

    def arcs(block: Array) -> Array:
        logits = joint(block[:, :, None], rows.states[:, None])
        return chosen_log_probabilities(logits, (blank, rows.following[:, None]))

    return Lattice(rows, by_blocks(arcs, states.shape[1] * outputs, rows.frames), RNNT_MOVES)


def tdt_loss(
    joint: Joint,
    frames: Padded,
    states: Float[Array, "batch position width"],
    labels: Padded,
    blank: int,
    durations: Sequence[int] = (0, 1, 2, 3, 4),
    sigma: float = 0.0,
) -> Term:
    """Returns the token-and-duration transducer (TDT) loss summed over rows, with the number of labels.

    `joint(frames, states)` gives the token logits, followed by one logit for each of `durations`.
    `states[:, u]` is the prediction network's output after `u` labels. `sigma` is subtracted from the log
    probability of every arc, which favours paths with fewer, longer steps.

    A row with no frames, or with an invalid label, adds nothing. If 0 is not among the durations, a row also
    needs more frames than labels.
    """

    def in_two(frames: Array, states: Array) -> tuple[Array, Array]:
        logits = joint(frames, states)
        return logits[..., : -len(durations)], logits[..., -len(durations) :]

    return tdt_lattice(in_two, frames, states, labels, blank, durations, sigma).loss()


def tdt_lattice(
    joint: Callable[[Array, Array], tuple[Logits, Array]],
    frames: Padded,
    states: Array,
    labels: Padded,
    blank: int,
    durations: Sequence[int],
    sigma: float,
) -> Lattice:
    """Returns a TDT's lattice. `joint` gives the logits of the tokens, and those of the durations."""
    check_durations(durations)
    tokens = check_blank(blank, joint_outputs(lambda *inputs: joint(*inputs)[0], frames.values, states))
    fits = frames.lengths > (0 if 0 in durations else labels.lengths)
    rows = UsableRows.of(frames, states, labels, fits & are_tokens(labels, tokens, blank))
    # A blank must consume a frame, or a path could stay on one node for ever.
    moves = [Move(duration, written) for duration in durations for written in (0, 1) if duration or written]

    def arcs(block: Array) -> Array:
        token_logits, duration_logits = joint(block[:, :, None], rows.states[:, None])
        by_token = chosen_log_probabilities(token_logits, (blank, rows.following[:, None])) - sigma
        by_duration = jax.nn.log_softmax(duration_logits.astype(jnp.float32))
        scores = [
            by_token[..., move.labels] + by_duration[..., durations.index(move.frames)] for move in moves
        ]
        return jnp.stack(scores, axis=-1)

    return Lattice(rows, by_blocks(arcs, states.shape[1] * tokens, rows.frames), moves)


def check_durations(durations: Sequence[int]) -> None:
    if 1 not in durations or min(durations) < 0 or len(set(durations)) < len(durations):
        raise ValueError(f"`durations` must be distinct, not negative, and include 1, unlike {durations}")


def check_blank(blank: int, tokens: int) -> int:
    """Raises unless `blank` is a valid id in a vocabulary of size `tokens`. Returns `tokens` unchanged."""
    if not 0 <= blank < tokens:
        raise ValueError(f"`blank` is {blank}, but the joint scores tokens 0 to {tokens - 1}")
    return tokens
