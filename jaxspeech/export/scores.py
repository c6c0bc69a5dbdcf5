"""Computes the log-probabilities that an export outputs, and writes the metadata to decode them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxspeech.core.capabilities import DecodesWithCache, ScoresFrames, Streams, offers
from jaxspeech.core.errors import InputError, first_line
from jaxspeech.core.model import Model
from jaxspeech.core.padded import Padded
from jaxspeech.core.types import Lengths
from jaxspeech.io.files import write_json
from jaxspeech.models.paraformer.model import Paraformer
from jaxspeech.models.transducer.model import Transducer
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.models.zoo import Bundle
from jaxspeech.ops.windows import resized
from jaxspeech.text.phones import PhoneTokenizer

FORMAT_VERSION = 1
# Shorter input is padded to this many samples. The lower bound lets JAX prove that every layer has a frame;
# without it, reasoning about the symbolic size takes minutes.
SHORTEST_SAMPLES = 4000
_IMPOSSIBLE = -1e4
_log = logging.getLogger(__name__)

Decoding = Literal["ctc", "tokens"]


def decoding_of(model: Model) -> Decoding:
    if offers(model, ScoresFrames):
        return "ctc"
    if isinstance(model, Paraformer):
        return "tokens"
    if isinstance(model, Transducer | Whisper):
        kind = "a transducer" if isinstance(model, Transducer) else "a Whisper model"
        raise InputError(f"is {kind}, whose scores depend on its search; use --format transformers")
    raise InputError("is neither a CTC model nor a Paraformer, so it has no scores to export")


def log_probabilities(model: Model, inputs: Padded) -> Padded:
    """Returns log-probabilities over the vocabulary: per frame for CTC, per output token for Paraformer."""
    logits = model.frame_logits(inputs) if offers(model, ScoresFrames) else model(inputs)
    return logits.with_values(jax.nn.log_softmax(logits.values))


def pad_to_at_least(inputs: Padded, size: int) -> Padded:
    """Pads the time axis to at least `size` positions, none of which count as real.

    A caller of an exported model may give lengths beyond the end of the array, so they are clipped first.
    """
    width = inputs.values.shape[1]
    return Padded(resized(inputs.values, jax.core.max_dim(width, size)), inputs.lengths.clip(0, width))


def one_hot_scores(token: int, size: int) -> Float32[Array, " size"]:
    return jnp.where(jnp.arange(size) == token, 0.0, _IMPOSSIBLE)


def pad_with_token(scores: Padded, token: int) -> tuple[Float32[Array, "batch time token"], Lengths]:
    """Returns (scores, lengths), with every padding frame changed to predict `token` with certainty.

    With the blank as `token`, a runtime that ignores the lengths still decodes no text from the padding.
    """
    padding = one_hot_scores(token, scores.values.shape[-1])
    return jnp.where(scores.mask[..., None], scores.values, padding), scores.lengths


def describe(folder: Path, bundle: Bundle, model: Model, decoding: Decoding, more: dict[str, Any]) -> None:
    """Writes export.json, with the tokens, the decoding type and the extra entries in `more`.

    It also warns of the model's parts that an export leaves out, such as an n-gram or hotword support.
    """
    tokenizer = bundle.tokenizer
    description = {
        "format_version": FORMAT_VERSION,
        "family": bundle.family.name,
        "sample_rate": model.sample_rate,
        "decoding": decoding,
        "blank": tokenizer.blank,
        "tokens": tokenizer.tokens,
        "spellings": [tokenizer.spelling(token) for token in range(len(tokenizer))],
    }
    write_json(folder / "export.json", description | more)
    parts = {
        "n-gram": bundle.lm is not None,
        "lexicon": isinstance(tokenizer, PhoneTokenizer),
        "attention decoder": offers(model, DecodesWithCache),
        "hotwords": model.takes_hotwords,
        "streaming": offers(model, Streams),
        "timestamps": getattr(model, "timestamps", None) is not None,
    }
    if left := [name for name, present in parts.items() if present]:
        _log.warning("the export scores whole clips for greedy decoding, without the %s", " or ".join(left))


@contextmanager
def refusing_fixed_sizes() -> Iterator[None]:
    """Raises `InputError` if the `with` block cannot be traced with symbolic batch and time sizes."""
    try:
        yield
    except (jax.errors.InconclusiveDimensionOperation, TypeError) as error:
        raise InputError(f"cannot be traced with free batch and time axes: {first_line(error)}") from error
