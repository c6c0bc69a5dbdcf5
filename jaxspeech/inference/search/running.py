"""Runs a search on a batch, and brings the results to the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, get_mesh

from jaxspeech.core.model import Emissions, Model, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.decode.align import aligned
from jaxspeech.decode.lexicon_search import Found, LexiconSearch
from jaxspeech.inference.recordings.batches import ClipBatch
from jaxspeech.inference.transcript import DecodedRow
from jaxspeech.ops import LOG_ZERO
from jaxspeech.text.tokenizer import Tokenizer

BatchDecoder = Callable[[Parameters, ClipBatch], list[DecodedRow]]


def batch_decoder(
    structure: Structure[Model], search: Search | LexiconSearch, tokenizer: Tokenizer
) -> BatchDecoder:
    if isinstance(search, Search):
        return _on_device(structure, search, tokenizer)
    forward = jax.jit(lambda parameters, batch: _bound(structure, parameters, batch)(batch.audio))
    align = jax.jit(partial(aligned, blank=search.blank))

    def through_words(parameters: Parameters, batch: ClipBatch) -> list[DecodedRow]:
        logits = forward(parameters, batch)
        frames = [row.values[: row.lengths] for row in _rows(logits)]
        # A row that is not finite is not searched. The alignment below reports it.
        texts = [search(row if np.isfinite(row).all() else row[:0]) for row in frames]
        ids = [np.array(best.tokens, np.int32) for best, *_ in texts]
        tokens = Padded.from_rows(ids, logits.values.shape[1])
        return list(map(DecodedRow, _rows(align(logits, tokens)), texts))

    return through_words


def _on_device(structure: Structure[Any], search: Search, tokenizer: Tokenizer) -> BatchDecoder:
    # The scorers are an argument, so that their tables are not compiled into each program as constants.
    @jax.jit
    def decode(parameters: Parameters, batch: ClipBatch, scorers: tuple[Any, ...]) -> Any:
        model = _bound(structure, parameters, batch)
        return (model.best_texts if search.n_best else model.search)(
            batch.audio, replace(search, scorers=scorers)
        )

    def with_alternatives(row: tuple[list[Emissions], np.ndarray]) -> DecodedRow:
        texts, scores = row
        ids = (text.tokens.values[: text.tokens.lengths].tolist() for text in texts)
        found = (
            Found(score, each, tokenizer.words(each))
            for score, each in zip(scores.tolist(), ids, strict=True)
        )
        return DecodedRow(texts[0], [text for text in found if text.score > LOG_ZERO / 2])

    decoded: Callable[[Any], DecodedRow] = with_alternatives if search.n_best else DecodedRow

    @cache
    def scorers_on(mesh: Mesh) -> Any:
        return (
            search.scorers
            if mesh.empty
            else jax.device_put(search.scorers, NamedSharding(mesh, PartitionSpec()))
        )

    return lambda parameters, batch: list(
        map(decoded, _rows(decode(parameters, batch, scorers_on(get_mesh()))))
    )


def _bound(structure: Structure[Any], parameters: Parameters, batch: ClipBatch) -> Any:
    model = structure.bind(parameters)
    if batch.capacity:
        model.pack_into(batch.capacity)
    return model


def _rows(batch: Any) -> list[Any]:
    leaves, tree = jax.tree.flatten(jax.device_get(batch))
    return [jax.tree.unflatten(tree, row) for row in zip(*leaves, strict=True)]
