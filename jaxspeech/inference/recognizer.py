"""The recogniser, which turns audio into transcripts, and `load`, which makes one."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, takewhile
from threading import Event
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio_values import AudioInput, rows_of, undecoded, unwrapped
from jaxspeech.inference.alignment.aligner import Aligner
from jaxspeech.inference.embedding import Embedder, Layers
from jaxspeech.inference.pipeline import Method, Pipeline
from jaxspeech.inference.recordings.sources import as_list, open_recording
from jaxspeech.inference.replicas import Replicas, choose_devices
from jaxspeech.inference.search.options import AnySearch, SearchChooser, choose_search
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.inference.stream import Stream, StreamFunctions, feed_together
from jaxspeech.inference.transcript import Transcript
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch, with_options
from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.models.whisper.config import WhisperConfig
from jaxspeech.models.zoo import Bundle, open_model
from jaxspeech.text.tokenizer import Tokenizer

_ForEach = str | Iterable[str | None] | None
_Numbered = Iterable[tuple[int, tuple[AudioInput, WindowOptions]]]


class Recognizer:
    """A loaded model that transcribes, streams, aligns and embeds audio. `jaxspeech.load` makes one."""

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision,
        by_row: jax.NamedSharding | None = None,
        search: AnySearch | None = None,
        find_speech: bool | None = None,
        devices: int | None = None,
        chooser: SearchChooser | None = None,
    ) -> None:
        bare = replace(bundle, parameters={})
        if search is None:
            search = choose_search(bare) if isinstance(bundle.config, WhisperConfig) else Search()
        with_hotwords = chooser or partial(choose_search, bare, None, None)
        self._pipeline = pipeline = Pipeline(bare, precision, by_row, search, with_hotwords, find_speech)
        self._structure, self._tokenizer, self._search = pipeline.structure, bundle.tokenizer, search
        self._embedder = Embedder(pipeline.structure)
        self._streaming = StreamFunctions(pipeline.structure, search)
        self.parameters = bundle.parameters
        self.tokens = bundle.tokenizer.tokens
        self.sample_rate = pipeline.sample_rate
        chosen = choose_devices(devices)
        # Ops need to be told by a mesh that an accelerator works alone, even if it is the only one chosen.
        is_alone = jax.device_count() == 1 or (len(chosen) == 1 and chosen[0].platform == "cpu")
        self._replicas = None if by_row or is_alone else Replicas(chosen)
        self._aligner = Aligner(pipeline.structure, bundle.tokenizer, pipeline.piece_seconds)
        # Aligning needs the recognised words as a transcript would spell them, and not as phones or digits.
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
        hotwords: Iterable[str] | None = None,
    ) -> list[Transcript]:
        """Returns one transcript for each recording, in order. Arrays need their `sample_rate`.

        A recording is a path, an array, a file's bytes, a file object, or a value or row of `datasets`.
        For Whisper, `language`, `task` and `prompt` override those of `load`. Each is one value for all the
        inputs, or a list with a value or None for each. `hotwords` replace those of `load`, for all inputs.
        """
        audio, transcripts = as_list(audio, "transcribe"), []
        results = self.transcribe_each(
            audio, sample_rate, language=language, task=task, prompt=prompt, hotwords=hotwords
        )
        for result in results:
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
        hotwords: Iterable[str] | None = None,
    ) -> Iterator[Transcript | InputError]:
        """Lazily yields a transcript for each recording, in order. It takes `transcribe`'s arguments.

        For an input that fails, the error is yielded, not raised, and the remaining inputs are still
        transcribed.
        """
        audio = rows_of(undecoded(audio))
        inputs = enumerate(with_options(audio, language=language, task=task, prompt=prompt))
        run = partial(self._transcripts, sample_rate, self._pipeline.method(hotwords))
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
        is_whisper = isinstance(self._search, WindowSearch)
        wants_digits = is_whisper and any(map(str.isdecimal, text))
        listener = self._in_words() if self._in_words and not wants_digits else self
        listener.parameters = self.parameters
        hear = partial(listener.transcribe, [once], task="transcribe" if is_whisper else None)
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
        self,
        sample_rate: int | None,
        method: Method,
        parameters: Parameters,
        inputs: _Numbered,
        is_over: Event,
    ) -> Iterator[Transcript | InputError]:
        pipeline = self._pipeline
        items = chain.from_iterable(
            pipeline.read(parameters, audio, f"audio[{index}]", sample_rate, options, method)
            for index, (audio, options) in inputs
        )
        return pipeline.transcripts(
            pipeline.decode(parameters, takewhile(lambda _: not is_over.is_set(), items))
        )


def pipeline_of(recognizer: Recognizer) -> tuple[Pipeline, Replicas | None]:
    return recognizer._pipeline, recognizer._replicas


def can_stream(recognizer: Recognizer) -> bool:
    return recognizer._streaming.can_stream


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
    phrases to favour. `lm` (an ARPA file), `lexicon`, the three weights and `n_best` configure the open and
    lexicon searches of CTC and LF-MMI models. All but `lexicon` also apply to a transducer's beam search.
    docs/decoding.md gives the defaults. `devices` limits how many of the host's accelerators are used.

    `find_speech` decodes only what a detector takes for speech; it is on by default for Whisper alone. The
    options after it are Whisper's, and docs/whisper.md explains them. `language` also chooses MMS's adapter.
    """
    parsed = Precision.parse(precision)
    choose_devices(devices)  # A mistyped option should fail before a model is downloaded.
    bundle = open_model(os.fspath(name), None if base is None else os.fspath(base), language)
    words = WordOptions(lm, lexicon, lm_weight, word_score, hotword_score, n_best)
    windows = WindowOptions(language, task, prompt, timestamps, sequential, temperatures, window_seconds)
    chooser = SearchChooser(bundle, search, beam, words, windows)
    return Recognizer(bundle, parsed, None, chooser(hotwords), find_speech, devices, chooser)
