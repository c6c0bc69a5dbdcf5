"""Audio in, transcripts out."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Array

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import as_path
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio import as_waveform, read_audio
from jaxspeech.data.pieces import LONGEST_WHOLE_SECONDS, cut_at_pauses
from jaxspeech.decode.lexicon_search import LexiconSearch
from jaxspeech.searching import choose_search
from jaxspeech.searching.running import batch_decoder
from jaxspeech.searching.words import WordOptions
from jaxspeech.stream import Stream, StreamFunctions
from jaxspeech.text.quoting import quote
from jaxspeech.transcript import Decoded, Transcript, best_texts, not_finite, timed_words, transcript_of
from jaxspeech.weights.names import DEFAULT_MODEL
from jaxspeech.zoo import Bundle, open_model

Source: TypeAlias = str | os.PathLike[str] | np.ndarray | Array

# Clips are padded to one of these lengths, so that few shapes are compiled.
_PADDED_SECONDS = (1, 2, 3, 4, 6, 8, 12, 16, 22, 30, 42, LONGEST_WHOLE_SECONDS)
_BATCH_SECONDS = {"cpu": 16}
_ACCELERATOR_BATCH_SECONDS = 128
_READ_AHEAD_SECONDS = 1200


class Recognizer:
    """Made by `jaxspeech.load`."""

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision,
        by_row: jax.NamedSharding | None = None,
        search: Search | LexiconSearch | None = None,
    ) -> None:
        search = search or Search()
        self._by_row = by_row
        self._structure = structure = bundle.structure(precision)
        self._tokenizer = bundle.tokenizer
        self._decode = batch_decoder(structure, search)
        self._n_best = None if isinstance(search, Search) else search.n_best
        self._streaming = StreamFunctions(structure, search.hotwords if isinstance(search, Search) else None)
        self.parameters = bundle.parameters
        self.tokens = bundle.tokenizer.tokens
        self.sample_rate = structure.model.sample_rate

    def apply(self, parameters: Parameters, audio: Padded) -> Padded:
        """The pure function from waveforms at `sample_rate` to float32 logits over `tokens`."""
        return self._structure.bind(parameters)(audio)

    def stream(self, sample_rate: int) -> Stream:
        """A new stream of audio at this rate, for a model that was trained to stream."""
        return Stream(self._streaming, self.parameters, self._tokenizer, sample_rate)

    def transcribe(self, audio: Iterable[Source], sample_rate: int | None = None) -> list[Transcript]:
        """One transcript for each path or array, in order. Arrays need their `sample_rate`."""
        if isinstance(audio, str | os.PathLike | np.ndarray | jax.Array):
            raise InputError("transcribe takes a list; write transcribe([audio])")
        transcripts = []
        for result in self.transcribe_each(audio, sample_rate):
            if isinstance(result, InputError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self, audio: Iterable[Source], sample_rate: int | None = None
    ) -> Iterator[Transcript | InputError]:
        """Like `transcribe`, but lazy, and a source that fails yields its error while the rest go on."""
        group: list[tuple[str, np.ndarray] | InputError] = []
        samples = 0
        for index, source in enumerate(audio):
            try:
                group.append(clip := self._read(source, index, sample_rate))
                samples += len(clip[1])
            except InputError as error:
                group.append(error)
            if samples > _READ_AHEAD_SECONDS * self.sample_rate:
                yield from self._transcribe_group(group)
                group, samples = [], 0
        yield from self._transcribe_group(group)

    def _read(self, source: Source, index: int, sample_rate: int | None) -> tuple[str, np.ndarray]:
        if isinstance(source, str | os.PathLike):
            return f"audio {quote(str(source))}", read_audio(as_path(source), self.sample_rate)
        name = f"audio[{index}]"
        if sample_rate is None:
            raise InputError(
                f"{name} is an array, so its rate is needed: transcribe(audio, sample_rate=16000)"
            )
        try:
            return name, as_waveform(np.asarray(source), sample_rate, self.sample_rate)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except ValueError as error:
            raise InputError(f"{name} is neither a path nor an array of samples") from error

    def _transcribe_group(
        self, group: list[tuple[str, np.ndarray] | InputError]
    ) -> Iterator[Transcript | InputError]:
        pieces = [
            [] if isinstance(clip, InputError) else cut_at_pauses(clip[1], self.sample_rate) for clip in group
        ]
        decoded = iter(self._decode_all([samples for parts in pieces for _, samples in parts]))
        rate, hop = self.sample_rate, self._structure.model.frame_seconds
        for clip, parts in zip(group, pieces, strict=True):
            found = [(next(decoded), len(samples) / rate, start / rate) for start, samples in parts]
            if isinstance(clip, InputError):
                yield clip
            elif not all(piece.emissions.finite for piece, *_ in found):
                yield InputError(f"{clip[0]}: {not_finite(self._structure.precision)}")
            else:
                words = (timed_words(piece, self._tokenizer, hop, *times) for piece, *times in found)
                transcript = transcript_of(itertools.chain(*words), self._tokenizer)
                if self._n_best:
                    texts = best_texts((piece for piece, *_ in found), self._tokenizer, self._n_best)
                    transcript = replace(transcript, alternatives=texts)
                yield transcript

    def _decode_all(self, clips: list[np.ndarray]) -> list[Decoded]:
        by_seconds = defaultdict(list)
        for index, clip in enumerate(clips):
            by_seconds[
                next(limit for limit in _PADDED_SECONDS if len(clip) <= limit * self.sample_rate)
            ].append(index)
        budget = _BATCH_SECONDS.get(jax.default_backend(), _ACCELERATOR_BATCH_SECONDS)
        devices = self._by_row.num_devices if self._by_row else 1
        decoded: dict[int, Decoded] = {}
        for seconds, members in by_seconds.items():
            a_device = -(-len(members) // devices)
            rows = devices * min(max(budget // seconds, 1), 1 << (a_device - 1).bit_length())
            for first in range(0, len(members), rows):
                chosen = members[first : first + rows]
                waveforms = [clips[index] for index in chosen] + [np.zeros(0, np.float32)] * (
                    rows - len(chosen)
                )
                audio = jax.device_put(Padded.from_rows(waveforms, seconds * self.sample_rate), self._by_row)
                decoded.update(zip(chosen, self._decode(self.parameters, audio), strict=False))
        return [decoded[index] for index in range(len(clips))]


def load(
    name: str | os.PathLike[str] = DEFAULT_MODEL,
    precision: str = "auto",
    *,
    search: str | None = None,
    beam: int | None = None,
    hotwords: Iterable[str] | None = None,
    lm: str | os.PathLike[str] | None = None,
    lexicon: str | os.PathLike[str] | None = None,
    lm_weight: float | None = None,
    word_score: float | None = None,
    hotword_score: float | None = None,
    n_best: int | None = None,
    base: str | os.PathLike[str] | None = None,
) -> Recognizer:
    """`name` is a zoo name, a Hugging Face Hub id, a model folder, a run folder or an adapter.

    `base` stands in for the one that an adapter names.
    """
    parsed, bundle = (
        Precision.parse(precision),
        open_model(os.fspath(name), None if base is None else os.fspath(base)),
    )
    words = WordOptions(lm, lexicon, lm_weight, word_score, hotword_score, n_best)
    return Recognizer(bundle, parsed, search=choose_search(bundle, search, beam, hotwords, words))
