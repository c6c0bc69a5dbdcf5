"""The recogniser, which turns audio into transcripts, and `load`, which makes one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np

from jaxspeech.core.capabilities import ReadsLongAudio, offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.policy import Precision
from jaxspeech.data.pieces import Piece, cut_at_pauses, piece_seconds
from jaxspeech.decode.lexicon_search import LexiconSearch
from jaxspeech.inference.alignment.aligner import Aligner
from jaxspeech.inference.recordings.batches import Batcher
from jaxspeech.inference.recordings.joins import Heard, joined
from jaxspeech.inference.recordings.sources import AudioInput, open_recording
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.search.running import WindowReader, batch_decoder
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.inference.stream import Stream, StreamFunctions, feed_together
from jaxspeech.inference.transcript import DecodedRow, Transcript, not_finite, timed_tokens, timed_words
from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.models.zoo import Bundle, open_model

_READ_AHEAD_SECONDS = 1200
# Reading a source gives its pieces, and then its name if it was read to the end, or else its error.
# Decoding turns each piece into its words, or into None if the model's output was not finite.
_Decoded = Heard | str | InputError | None
_Read = Piece | _Decoded


class Recognizer:
    """A loaded model that transcribes, streams and aligns audio. `jaxspeech.load` makes one."""

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision,
        by_row: jax.NamedSharding | None = None,
        search: Search | LexiconSearch | None = None,
    ) -> None:
        search = search or Search()
        self._structure = structure = bundle.structure(precision)
        self._tokenizer = bundle.tokenizer
        self._decode = batch_decoder(structure, search, bundle.tokenizer)
        self._n_best = search.n_best
        self._streaming = StreamFunctions(structure, search)
        self.parameters = bundle.parameters
        self.tokens = bundle.tokenizer.tokens
        self.sample_rate = structure.model.sample_rate
        self._batches = Batcher(structure.model, by_row)
        self._piece_seconds = piece_seconds(bundle.longest_seconds)
        self._windows = None
        if isinstance(search, Search) and offers(structure.model, ReadsLongAudio):
            self._windows = WindowReader(structure, search)
        self._aligner = Aligner(structure, bundle.tokenizer, self._piece_seconds)
        # Aligning needs the recognised words, and only the lexicon search turns phones into words.
        self._by_lexicon = None
        if isinstance(search, Search) and bundle.tokenizer.choices:
            bare = replace(bundle, parameters={})
            self._by_lexicon = cache(lambda: Recognizer(bare, precision, by_row, choose_search(bare)))

    def apply(self, parameters: Parameters, audio: Padded) -> Padded:
        """Returns float32 logits over `self.tokens`, for a batch of waveforms at `self.sample_rate`.

        It is a pure function of its arguments, so it can be used under `jax.jit` and `jax.grad`.
        """
        return self._structure.bind(parameters)(audio)

    def stream(self, sample_rate: int) -> Stream:
        """Starts transcribing live audio at this sample rate. The model must have been trained to stream."""
        return Stream(self._streaming, self.parameters, self._tokenizer, sample_rate)

    def feed_streams(
        self, pieces: Mapping[Stream, np.ndarray | jax.Array], finish: Iterable[Stream] = ()
    ) -> dict[Stream, Transcript | InputError]:
        """Feeds each stream its piece, ends the streams in `finish`, and decodes them all in batches.

        Returns each of these streams' transcript so far. For a stream that fails, the error is returned, not
        raised, and the other streams are not affected.
        """
        return feed_together(pieces, finish)

    def transcribe(self, audio: Iterable[AudioInput], sample_rate: int | None = None) -> list[Transcript]:
        """Returns one transcript for each path or array, in order. Arrays need their `sample_rate`."""
        if isinstance(audio, str | os.PathLike | np.ndarray | jax.Array):
            raise InputError("transcribe takes a list; write transcribe([audio])")
        transcripts = []
        for result in self.transcribe_each(audio, sample_rate):
            if isinstance(result, InputError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self, audio: Iterable[AudioInput], sample_rate: int | None = None
    ) -> Iterator[Transcript | InputError]:
        """Lazily yields a transcript for each path or array, in order. Arrays need their `sample_rate`.

        For an input that fails, the error is yielded, not raised, and the remaining inputs are still
        transcribed.
        """
        heard: list[Heard | None] = []
        for item in self._hear(self._read(audio, sample_rate)):
            if not isinstance(item, str | InputError):
                heard.append(item)
                continue
            if isinstance(item, InputError):
                yield item
            elif None in heard:
                yield InputError(f"{item}: {not_finite(self._structure.precision)}")
            else:
                yield joined(list(filter(None, heard)), self._tokenizer, self._n_best)
            heard = []

    def align(self, audio: AudioInput, text: str, sample_rate: int | None = None) -> Transcript:
        """Returns `text` with the time of each word in `audio`. An array needs its `sample_rate`."""
        if not isinstance(text, str):
            raise InputError("align takes one recording, and its transcript as a string")
        recording = open_recording(audio, "audio", sample_rate, self.sample_rate)
        listener = self._by_lexicon() if self._by_lexicon else self
        listener.parameters = self.parameters
        return self._aligner(
            self.parameters, recording, text, lambda: listener.transcribe([audio], sample_rate)[0].words
        )

    def _read(self, audio: Iterable[AudioInput], sample_rate: int | None) -> Iterator[_Read]:
        for index, source in enumerate(audio):
            try:
                recording = open_recording(source, f"audio[{index}]", sample_rate, self.sample_rate)
                if self._windows:
                    for piece, row in self._windows(self.parameters, recording.blocks()):
                        yield self._heard(piece, DecodedRow(row))
                else:
                    yield from cut_at_pauses(recording.blocks(), self.sample_rate, self._piece_seconds)
                yield recording.name
            except InputError as error:
                yield error

    def _hear(self, items: Iterable[_Read]) -> Iterator[_Decoded]:
        """Yields `items` in order, with each piece of audio replaced by its decoded words.

        Decoding is batched. A piece gives None if the model's output is not finite. Items that are not audio
        pass through unchanged.
        """
        for group in _groups(items, _READ_AHEAD_SECONDS * self.sample_rate):
            decoded: dict[int, DecodedRow] = {}
            for chosen, batch in self._batches([item.samples for item in group if isinstance(item, Piece)]):
                decoded.update(zip(chosen, self._decode(self.parameters, batch), strict=False))
            in_order = (decoded[index] for index in range(len(decoded)))
            for item in group:
                yield self._heard(item, next(in_order)) if isinstance(item, Piece) else item

    def _heard(self, piece: Piece, decoded: DecodedRow) -> Heard | None:
        if not decoded.emissions.finite:
            return None
        start, end = piece.start / self.sample_rate, (piece.start + len(piece.samples)) / self.sample_rate
        timing = (self._tokenizer, self._structure.model.frame_seconds, end - start, start)
        texts = [(text.score, [span.word for span in text.spans]) for text in decoded.texts]
        tokens = None if texts else partial(timed_tokens, decoded.emissions, *timing)
        return Heard(start, end, timed_words(decoded, *timing), texts, tokens)


def _groups(items: Iterable[_Read], samples: int) -> Iterator[list[_Read]]:
    """Splits `items` into consecutive lists that each hold about `samples` samples of audio.

    This bounds how much audio is held in memory while clips are sorted by length into batches.
    """
    group: list[_Read] = []
    held = 0
    for item in items:
        group.append(item)
        if (held := held + (len(item.samples) if isinstance(item, Piece) else 0)) > samples or not held:
            yield group
            group, held = [], 0
    yield group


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
    """Loads a recogniser. `name` is a model's short name, a Hugging Face Hub id, or a local folder.

    The folder may hold a model, a training run or a LoRA adapter. For an adapter, `base` overrides the base
    model that it was saved with. `search` names the decoding method, `beam` is its width, and `hotwords` are
    phrases to favour. `lm` (an ARPA file), `lexicon`, the three weights and `n_best` configure the lexicon
    search of CTC and LF-MMI models. All but `lexicon` also apply to a transducer's beam search.
    docs/decoding.md gives the defaults.
    """
    parsed = Precision.parse(precision)
    bundle = open_model(os.fspath(name), None if base is None else os.fspath(base))
    words = WordOptions(lm, lexicon, lm_weight, word_score, hotword_score, n_best)
    return Recognizer(bundle, parsed, search=choose_search(bundle, search, beam, hotwords, words))
