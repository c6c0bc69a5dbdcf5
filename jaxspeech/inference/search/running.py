"""Runs a search on a batch, or on a recording window by window, and brings the results to the host."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxspeech.core.model import Emissions, Model, Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters, Structure
from jaxspeech.data.pieces import Piece, Tape
from jaxspeech.decode.align import aligned
from jaxspeech.decode.lexicon_search import Found, LexiconSearch
from jaxspeech.decode.streaming import first_row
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
    return lambda parameters, batch: list(map(decoded, _rows(decode(parameters, batch, search.scorers))))


def _bound(structure: Structure[Any], parameters: Parameters, batch: ClipBatch) -> Any:
    model = structure.bind(parameters)
    if batch.capacity:
        model.pack_into(batch.capacity)
    return model


def _rows(batch: Any) -> list[Any]:
    leaves, tree = jax.tree.flatten(jax.device_get(batch))
    return [jax.tree.unflatten(tree, row) for row in zip(*leaves, strict=True)]


class WindowReader:
    """Decodes a long recording one window at a time, for a model that chooses where each window starts."""

    def __init__(self, structure: Structure[Any], search: Search) -> None:
        self._size = structure.model.window_samples
        self._read = jax.jit(lambda parameters, audio: structure.bind(parameters).read_window(audio, search))

    def __call__(
        self, parameters: Parameters, blocks: Iterable[np.ndarray]
    ) -> Iterator[tuple[Piece, Emissions]]:
        """Decodes a recording, given as consecutive `blocks` of samples, one window at a time.

        For each window it yields the audio up to the next window's start, and the tokens decoded from that
        audio.
        """
        tape, start = Tape(blocks), 0
        while len(samples := tape.read(start, start + self._size)):
            emissions, advance = self._read(parameters, Padded.from_rows([samples], self._size))
            # A model whose output is not finite may ask for no advance, which would never end.
            settled = samples[: int(advance[0])] if advance[0] > 0 else samples
            yield Piece(start, settled), first_row(emissions)
            start += len(settled)
