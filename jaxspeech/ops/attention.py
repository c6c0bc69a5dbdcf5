"""Scaled dot-product attention over padded keys, in memory that is linear in the sequence length."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jmp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float32, Shaped

from jaxspeech.core.keys import Keys
from jaxspeech.core.types import Lengths, Mask, typed
from jaxspeech.ops.dropout import dropout_of_part
from jaxspeech.ops.forms import is_plain, tuned_for_cpu
from jaxspeech.ops.product import product

# The `checkpoint_name` of results that rematerialisation should save instead of recomputing.
WORTH_KEEPING = "attended"
_LOWEST = float(np.finfo(np.float32).min)
# The most queries that are computed in one piece, and the largest block when there are more.
_CPU_QUERIES = (512, 192)
_ACCELERATOR_QUERIES = (1024, 512)


class Queries(NamedTuple):
    """A block of `size` consecutive queries that starts at `first`, or all queries if `first` is None."""

    first: Array | None
    size: int

    def of(self, array: Shaped[Array, "*batch query last"]) -> Shaped[Array, "*batch count last"]:
        """Returns the part of `array` for this block of queries, zero-padded past the last query."""
        if self.first is None:
            return array
        padded = jnp.pad(array, ((0, 0),) * (array.ndim - 2) + ((0, self.size), (0, 0)))
        return jax.lax.dynamic_slice_in_dim(padded, self.first, self.size, axis=-2)

    @property
    def start(self) -> Array | int:
        return 0 if self.first is None else self.first


Scores = Callable[[Queries], Float32[Array, "batch head count time"]]


@typed
def attend(
    scores: Callable[[Queries], Array],
    queries: Any,
    values: Float32[Array, "batch head time depth"],
    mask: Mask,
    policy: jmp.Policy,
    dropout_rate: float = 0.0,
    keys: Keys | None = None,
    allowed: Bool[Array, "#batch #query time"] | None = None,
) -> Float32[Array, "batch head query depth"]:
    """Computes attention: the average of `values`, weighted by a softmax over the positions in `mask`.

    `scores(block)` gives the logits for a block of queries, and `queries` is the total number of queries.
    `allowed` further limits the positions that each query sees; a query that sees none gets zeros. `keys` are
    the PRNG keys for dropout.

    Long inputs run block by block, forward and backward, so only one block's scores are in memory. Fused
    kernels such as cuDNN's are not used, because their dropout masks would change with the padding.
    """
    values = jnp.where(mask[:, None, :, None], values, 0.0)

    def block(these: Queries) -> Array:
        seen = mask[:, None]
        if allowed is not None:
            seen = seen & (allowed if allowed.shape[1] == 1 else these.of(allowed))
        mixed: Array = _attend(policy, dropout_rate, scores(these), values, seen[:, None], keys, these.first)
        return mixed if allowed is None else jnp.where(seen.any(axis=-1)[:, None, :, None], mixed, 0.0)

    if (count := _block_size(queries)) is None:
        return block(Queries(None, queries))
    kept = jax.checkpoint_policies.save_only_these_names(WORTH_KEEPING)
    lean = jax.checkpoint(lambda first: block(Queries(first, count)), prevent_cse=False, policy=kept)
    blocks = jnp.moveaxis(jax.lax.map(lean, jnp.arange(0, queries, count)), 0, 2)
    return blocks.reshape(*values.shape[:2], -1, values.shape[-1])[:, :, :queries]


def _block_size(queries: int) -> int | None:
    whole, most = _CPU_QUERIES if tuned_for_cpu() else _ACCELERATOR_QUERIES
    if is_plain() or queries <= whole:
        return None
    even = -(-queries // -(-queries // most))
    return -(-even // 8) * 8


def _forward(
    policy: jmp.Policy,
    rate: float,
    scores: Array,
    values: Array,
    mask: Array,
    keys: Keys | None,
    first: Array | None,
) -> tuple[Array, Any]:
    masked = jnp.where(mask, scores, _LOWEST)
    peak = masked.max(axis=-1, keepdims=True)
    weights = jnp.exp(masked - peak)
    total = weights.sum(axis=-1, keepdims=True)
    dropped = dropout_of_part(weights, rate, keys, (None, first, None))
    # Normalising the small output instead of the weight matrix saves a pass over that matrix.
    mixed = product("bhqt,bhtd->bhqd", dropped, values, policy) / total
    mixed, peak, total = (checkpoint_name(array, WORTH_KEEPING) for array in (mixed, peak, total))
    return mixed, (scores, values, mask, keys, first, mixed, peak, total)


def _backward(
    policy: jmp.Policy, rate: float, saved: Any, cotangent: Array
) -> tuple[Array, Array, None, None, None]:
    """Returns the gradients of attention's scores and values, given the gradient of its output.

    Softmax's gradient needs a sum over all keys for each query. As in FlashAttention, that sum is computed
    more cheaply as the dot product of the output and `cotangent`.
    """
    scores, values, mask, keys, first, mixed, peak, total = saved
    weights = jnp.where(mask, jnp.exp(scores - peak), 0.0) * (1 / total)
    dropped = dropout_of_part(weights, rate, keys, (None, first, None))
    to_dropped = product("bhqd,bhdt->bhqt", cotangent, values.swapaxes(2, 3), policy)
    to_scores = dropped * to_dropped - weights * (cotangent * mixed).sum(axis=-1, keepdims=True)
    return to_scores, product("bhqd,bhqt->bhdt", cotangent, dropped, policy).mT, None, None, None


_attend = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0, 1))
_attend.defvjp(_forward, _backward)


def reached(
    distances: Float32[Array, "batch head distance depth"], queries: Queries, time: int
) -> Float32[Array, "batch head reached depth"]:
    """Slices relative position embeddings down to the query-to-key distances that occur in `queries`.

    `distances` has an embedding for every distance from any query to any of the `time` keys, and `queries`
    is one block of queries.
    """
    if queries.first is None:
        return distances
    later = distances.shape[2] - time - queries.first
    padded = jnp.pad(distances, ((0, 0), (0, 0), (queries.size, 0), (0, 0)))
    return jax.lax.dynamic_slice_in_dim(padded, later, time + queries.size, axis=2)


def by_key_position(
    scores: Float32[Array, "batch head count distance"],
) -> Float32[Array, "batch head count time"]:
    """Reindexes attention scores from (query, relative distance) to (query, key position).

    This is Transformer-XL's relative shift, in which each query's row moves one column further right than the
    row above. Flattening the matrix and reshaping it into rows that are one element shorter does that without
    a gather.
    """
    batch, heads, count, distances = scores.shape
    flat = scores.reshape(batch, heads, -1)[..., count - 1 : count - 1 + count * (distances - 1)]
    return flat.reshape(batch, heads, count, distances - 1)[..., : distances - count]


def by_legacy_shift(
    scores: Float32[Array, "batch head rows time"], lengths: Lengths, queries: Queries
) -> Float32[Array, "batch head count time"]:
    """Reindexes scores from (query, relative distance) to (query, key), as older ESPnet Conformers do.

    FunASR uses this "legacy" relative shift too. It is right only for keys at or before the query; later keys
    get scores from the next query's row. So when `queries` is a block, `scores` needs one extra row. Each
    utterance is shifted by its own length, so padding changes nothing.
    """
    batch, heads, rows, time = scores.shape
    row, key = jnp.arange(queries.size)[:, None], jnp.arange(time)
    query = queries.start + row
    column = jnp.where(key <= query, lengths[:, None, None] - 1 - query + key, key - query - 2)
    index = jnp.minimum(row + (key > query), rows - 1) * time + column.clip(0, time - 1)
    picked = jnp.take_along_axis(scores.reshape(batch, heads, -1), index.reshape(batch, 1, -1), axis=2)
    return jnp.where(key == query + 1, 0.0, picked.reshape(batch, heads, queries.size, time))
