"""Runs a search on a batch, and brings the results to the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, get_mesh

from jaxspeech.core.model import Emissions, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.decode.align import aligned
from jaxspeech.decode.lexicon_search import Found, LexiconSearch
from jaxspeech.decode.open_search import OpenSearch
from jaxspeech.inference.recordings.batches import ClipBatch
from jaxspeech.inference.transcript import DecodedRow
from jaxspeech.ops import LOG_ZERO
from jaxspeech.text.tokenizer import Tokenizer

HostSearch = LexiconSearch | OpenSearch
BatchDecoder = Callable[[Parameters, ClipBatch], list[DecodedRow]]


class Decoders:
    """Makes a model's decoder for any search. The decoders share their compiled programs."""

    def __init__(self, structure: Structure[Any], tokenizer: Tokenizer) -> None:
        # Hotwords and scorers are arguments, so that they are not compiled into each program as constants.
        @partial(jax.jit, static_argnums=0)
        def decode(settings: Search, parameters: Parameters, batch: ClipBatch, tables: dict[str, Any]) -> Any:
            model = _bound(structure, parameters, batch)
            return (model.best_texts if settings.n_best else model.search)(
                batch.audio, replace(settings, **tables)
            )

        self._tokenizer, self._decode = tokenizer, decode
        self._forward = jax.jit(lambda parameters, batch: _bound(structure, parameters, batch)(batch.audio))
        self._align = jax.jit(partial(aligned, blank=tokenizer.blank))

    def for_search(self, search: Search | HostSearch) -> BatchDecoder:
        if isinstance(search, Search):
            return _on_device(self._decode, search, self._tokenizer)
        return partial(self._on_host, search)

    def _on_host(self, search: HostSearch, parameters: Parameters, batch: ClipBatch) -> list[DecodedRow]:
        logits = self._forward(parameters, batch)
        frames = [row.values[: row.lengths] for row in _rows(logits)]
        # A row that is not finite is not searched. The alignment below reports it.
        texts = [search(row if np.isfinite(row).all() else row[:0]) for row in frames]
        ids = [np.array(best.tokens, np.int32) for best, *_ in texts]
        tokens = Padded.from_rows(ids, logits.values.shape[1])
        return list(map(DecodedRow, _rows(self._align(logits, tokens)), texts))


def _on_device(decode: Callable[..., Any], search: Search, tokenizer: Tokenizer) -> BatchDecoder:
    settings = Search(search.method, search.beam, n_best=search.n_best)
    tables = {"hotwords": _in_a_usual_shape(search.hotwords), "scorers": search.scorers}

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
    def tables_on(mesh: Mesh) -> Any:
        return tables if mesh.empty else jax.device_put(tables, NamedSharding(mesh, PartitionSpec()))

    return lambda parameters, batch: list(
        map(decoded, _rows(decode(settings, parameters, batch, tables_on(get_mesh()))))
    )


def _in_a_usual_shape(hotwords: Any) -> Any:
    """Pads a list of hotwords to powers of two, so that lists of similar size share a compiled program."""
    if hotwords is None:
        return None
    spare = [(0, max(1 << (size - 1).bit_length(), 8) - size) for size in hotwords.shape]
    return np.pad(hotwords, spare, constant_values=-1)


def _bound(structure: Structure[Any], parameters: Parameters, batch: ClipBatch) -> Any:
    model = structure.bind(parameters)
    if batch.capacity:
        model.pack_into(batch.capacity)
    return model


def _rows(batch: Any) -> list[Any]:
    leaves, tree = jax.tree.flatten(jax.device_get(batch))
    return [jax.tree.unflatten(tree, row) for row in zip(*leaves, strict=True)]
