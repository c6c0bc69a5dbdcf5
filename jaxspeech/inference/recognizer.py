"""The recogniser, which turns audio into transcripts, and `load`, which makes one."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from threading import Event
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio_values import AudioInput, unwrapped
from jaxspeech.data.pieces import Piece, cut_at_pauses, cut_spans, piece_seconds
from jaxspeech.data.speech_finder import RATE as SPEECH_RATE, Speech, bridged, find_speech
from jaxspeech.decode.lexicon_search import LexiconSearch
from jaxspeech.inference.alignment.aligner import Aligner
from jaxspeech.inference.embedding import Embedder, Layers
from jaxspeech.inference.recordings.batches import Batcher
from jaxspeech.inference.recordings.joins import Decoded, Heard, joined
from jaxspeech.inference.recordings.pauses import skipped_stretches
from jaxspeech.inference.recordings.sources import Recording, as_list, open_recording
from jaxspeech.inference.replicas import Replicas, choose_devices
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.search.running import batch_decoder
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.inference.stream import Stream, StreamFunctions, feed_together
from jaxspeech.inference.transcript import (
    DecodedRow,
    Notice,
    Transcript,
    not_finite,
    timed_tokens,
    timed_words,
)
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch, with_options
from jaxspeech.inference.windows.reader import WindowReader
from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.models.whisper.config import WhisperConfig
from jaxspeech.models.zoo import Bundle, open_model
from jaxspeech.text.tokenizer import Tokenizer

_READ_AHEAD_SECONDS = 1200
# A model that takes pieces of any length hears shorter pauses than this, as it did in training.
_SHORTEST_SKIPPED_SECONDS = 1.0
_ForEach = str | Iterable[str | None] | None
_Numbered = Iterable[tuple[int, tuple[AudioInput, WindowOptions]]]


class Recognizer:
    """A loaded model that transcribes, streams, aligns and embeds audio. `jaxspeech.load` makes one."""

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision,
        by_row: jax.NamedSharding | None = None,
        search: Search | LexiconSearch | WindowSearch | None = None,
        find_speech: bool | None = None,
        devices: int | None = None,
    ) -> None:
        if search is None and isinstance(bundle.config, WhisperConfig):
            search = choose_search(bundle)
        if isinstance(search, WindowSearch):
            bundle = replace(bundle, config=search.config)
            find_speech = search.config.search.find_speech if find_speech is None else find_speech
        self._structure = structure = bundle.structure(precision)
        self._tokenizer, self._family, self._finds_speech = bundle.tokenizer, bundle.family.name, find_speech
        self._windows = WindowReader(structure, search) if isinstance(search, WindowSearch) else None
        by_piece = search if isinstance(search, Search | LexiconSearch) else Search()
        self._decode = batch_decoder(structure, by_piece, bundle.tokenizer)
        self._search, self._n_best = search or by_piece, by_piece.n_best
        self._embedder = Embedder(structure)
        self._streaming = StreamFunctions(structure, by_piece)
        self.parameters = bundle.parameters
        self.tokens = bundle.tokenizer.tokens
        self.sample_rate = structure.model.sample_rate
        chosen = choose_devices(devices)
        # Ops need to be told by a mesh that an accelerator works alone, even if it is the only one chosen.
        is_alone = jax.device_count() == 1 or (len(chosen) == 1 and chosen[0].platform == "cpu")
        self._replicas = None if by_row or is_alone else Replicas(chosen)
        self._batches = Batcher(structure.model, by_row)
        self._piece_seconds = piece_seconds(bundle.longest_seconds)
        self._aligner = Aligner(structure, bundle.tokenizer, self._piece_seconds)
        # Aligning needs the recognised words as a transcript would spell them, and not as phones or digits.
        bare = replace(bundle, parameters={})
        variant = partial(Recognizer, bare, precision, by_row, find_speech=find_speech, devices=1)
        self._in_words = None
        if isinstance(search, WindowSearch):
            self._in_words = cache(lambda: variant(search.without_numerals()))
        elif writes_phones(self):
            self._in_words = cache(lambda: variant(choose_search(bare)))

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

    def transcribe(
        self,
        audio: Iterable[AudioInput],
        sample_rate: int | None = None,
        *,
        language: _ForEach = None,
        task: _ForEach = None,
        prompt: _ForEach = None,
    ) -> list[Transcript]:
        """Returns one transcript for each recording, in order. Arrays need their `sample_rate`.

        A recording is a path, an array, a file's bytes, a file object, or a value or row of `datasets`.
        For Whisper, `language`, `task` and `prompt` override those of `load`. Each is one value for all the
        inputs, or a list with a value or None for each.
        """
        audio, transcripts = as_list(audio, "transcribe"), []
        for result in self.transcribe_each(audio, sample_rate, language=language, task=task, prompt=prompt):
            if isinstance(result, InputError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self,
        audio: Iterable[AudioInput],
        sample_rate: int | None = None,
        *,
        language: _ForEach = None,
        task: _ForEach = None,
        prompt: _ForEach = None,
    ) -> Iterator[Transcript | InputError]:
        """Lazily yields a transcript for each recording, in order. It takes `transcribe`'s arguments.

        For an input that fails, the error is yielded, not raised, and the remaining inputs are still
        transcribed.
        """
        audio = as_list(audio, "transcribe_each")
        inputs = enumerate(with_options(audio, language=language, task=task, prompt=prompt))
        run = partial(self._transcripts, sample_rate)
        if self._replicas:
            yield from self._replicas.map(run, self.parameters, inputs)
        else:
            yield from run(self.parameters, inputs, Event())

    def align(self, audio: AudioInput, text: str, sample_rate: int | None = None) -> Transcript:
        """Returns `text` with the time of each word in `audio`. An array needs its `sample_rate`."""
        if not isinstance(text, str):
            raise InputError("align takes one recording, and its transcript as a string")
        once: Any = unwrapped(audio, "audio", sample_rate)  # A pipe could not be read twice.
        recording = open_recording(once, "audio", None, self.sample_rate)
        wants_digits = self._windows and any(map(str.isdecimal, text))
        listener = self._in_words() if self._in_words and not wants_digits else self
        listener.parameters = self.parameters
        hear = partial(listener.transcribe, [once], task="transcribe" if self._windows else None)
        return self._aligner(self.parameters, recording, text, lambda: hear()[0].words)

    def embed(
        self, audio: Iterable[AudioInput], sample_rate: int | None = None, layers: Layers = "last"
    ) -> list[np.ndarray]:
        """Returns the encoder's float32 states for each recording, in any of `transcribe`'s forms.

        They are shaped (frame, width) if `layers` is "last" or a number, and (layer, frame, width) if it is
        "all" or a list. Layers are numbered as transformers' `hidden_states` are, from the stack's input.
        """
        return self._embedder(self.parameters, audio, sample_rate, layers)

    def _transcripts(
        self, sample_rate: int | None, parameters: Parameters, inputs: _Numbered, is_over: Event
    ) -> Iterator[Transcript | InputError]:
        items = takewhile(lambda _: not is_over.is_set(), self._read(parameters, inputs, sample_rate))
        heard, notices = list[Heard | None](), list[Notice]()
        for item in (self._windows or self._hear)(parameters, items):
            if isinstance(item, Notice):
                notices.append(item)
            elif not isinstance(item, str | InputError):
                heard.append(item)
            else:
                yield self._result(item, heard, notices)
                heard, notices = [], []

    def _read(self, parameters: Parameters, inputs: _Numbered, sample_rate: int | None) -> Iterator[Any]:
        """Yields, for each input, its pieces or Whisper's jobs among the items that `Decoded` describes."""
        for index, (source, options) in inputs:
            if not self._windows:
                options.refuse(self._family)
            try:
                once = unwrapped(source, name := f"audio[{index}]", sample_rate)
                # Opening an array resamples it, so the detector shares the model's copy if their rates agree.
                opened = cache(partial(open_recording, once, name, None))
                recording = opened(self.sample_rate)
                speech = find_speech(opened(SPEECH_RATE).blocks()) if self._finds_speech else None
                if self._windows:
                    yield from self._windows.jobs(parameters, recording, speech, options)
                else:
                    yield from self._pieces(recording, speech)
            except InputError as error:
                yield error

    def _pieces(self, recording: Recording, speech: Speech | None) -> Iterator[Piece | Decoded]:
        if speech is None:
            yield from cut_at_pauses(recording.blocks(), self.sample_rate, self._piece_seconds)
        else:
            speech = speech._replace(spans=bridged(speech.spans, _SHORTEST_SKIPPED_SECONDS))
            yield from skipped_stretches(speech)
            yield from cut_spans(recording.blocks(), speech.spans, self.sample_rate, self._piece_seconds)
        yield recording.name

    def _result(
        self, last: str | InputError, heard: list[Heard | None], notices: list[Notice]
    ) -> Transcript | InputError:
        """Joins what was decoded of a recording, whose `last` item is its name or its error."""
        if isinstance(last, InputError):
            return last
        if None in heard:
            return InputError(f"{last}: {not_finite(self._structure.precision)}")
        return joined(list(filter(None, heard)), self._tokenizer, self._n_best, notices)

    def _hear(self, parameters: Parameters, items: Iterable[Piece | Decoded]) -> Iterator[Decoded]:
        """Yields `items` in order, with each piece of audio replaced by its decoded words.

        Decoding is batched. A piece gives None if the model's output is not finite. Items that are not audio
        pass through unchanged.
        """
        for group in _groups(items, _READ_AHEAD_SECONDS * self.sample_rate):
            decoded: dict[int, DecodedRow] = {}
            for chosen, batch in self._batches([item.samples for item in group if isinstance(item, Piece)]):
                decoded.update(zip(chosen, self._decode(parameters, batch), strict=False))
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


def vocabulary_of(recognizer: Recognizer) -> Tokenizer:
    return recognizer._tokenizer


def writes_phones(recognizer: Recognizer) -> bool:
    """Whether the model's tokens are a lexicon's units, and its search does not turn them into words."""
    return isinstance(recognizer._search, Search) and bool(recognizer._tokenizer.choices)


def languages_for(recognizer: Recognizer, named: Iterable[str | None]) -> list[str] | None:
    """Returns the language in which to decode each row of a data set, or None if the rows have no say."""
    search = recognizer._search
    if isinstance(search, WindowSearch) and search.follows_rows:
        return list(map(search.config.language_of_row, named))
    return None


def _groups(items: Iterable[Piece | Decoded], samples: int) -> Iterator[list[Piece | Decoded]]:
    """Splits `items` into consecutive lists that each hold about `samples` samples of audio.

    This bounds how much audio is held in memory while clips are sorted by length into batches.
    """
    group: list[Piece | Decoded] = []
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
    devices: int | None = None,
    find_speech: bool | None = None,
    language: str | None = None,
    task: str | None = None,
    prompt: str | None = None,
    timestamps: bool = False,
    sequential: bool = False,
    temperatures: Sequence[float] | None = None,
    window_seconds: float | None = None,
) -> Recognizer:
    """Loads a recogniser. `name` is a model's short name, a Hugging Face Hub id, or a local folder.

    The folder may hold a model, a training run or a LoRA adapter. For an adapter, `base` overrides the base
    model that it was saved with. `search` names the decoding method, `beam` is its width, and `hotwords` are
    phrases to favour. `lm` (an ARPA file), `lexicon`, the three weights and `n_best` configure the lexicon
    search of CTC and LF-MMI models. All but `lexicon` also apply to a transducer's beam search.
    docs/decoding.md gives the defaults. `devices` limits how many of the host's accelerators are used.

    `find_speech` decodes only what a detector takes for speech; it is on by default for Whisper alone. The
    options after it are Whisper's, and docs/whisper.md explains them. `language` also chooses MMS's adapter.
    """
    parsed = Precision.parse(precision)
    choose_devices(devices)  # A mistyped option should fail before a model is downloaded.
    bundle = open_model(os.fspath(name), None if base is None else os.fspath(base), language)
    words = WordOptions(lm, lexicon, lm_weight, word_score, hotword_score, n_best)
    windows = WindowOptions(language, task, prompt, timestamps, sequential, temperatures, window_seconds)
    chosen = choose_search(bundle, search, beam, hotwords, words, windows)
    return Recognizer(bundle, parsed, search=chosen, find_speech=find_speech, devices=devices)
