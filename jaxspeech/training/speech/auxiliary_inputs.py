"""Adds to a loaded batch any inputs that the model needs besides audio and labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxspeech.core.model import Batch, Model
from jaxspeech.data.examples import Examples
from jaxspeech.io.loading import Position
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.training.speech.teacher import Teacher
from jaxspeech.training.speech.windows import WindowFiller


class AuxiliaryInputs:
    """Adds to a batch the optional inputs that a model trains on: hotword distractors and BERT embeddings.

    The distractors are labels of other utterances, and the embeddings are of the row's own transcript. For
    Whisper, each row is made into a window. What a row gets does not depend on the others in its batch.
    """

    def __init__(self, model: Model, examples: Examples, tokenizer: Tokenizer, seed: int) -> None:
        needs = model.needs
        self._windows = WindowFiller(model, examples, seed) if isinstance(model, Whisper) else None
        self._needs, self._examples, self._tokenizer, self._seed = needs, examples, tokenizer, seed
        self._teacher = Teacher(needs.teacher, needs.teacher_width) if needs.teacher else None

    def __call__(self, batch: Batch, position: Position) -> Batch:
        if self._windows:
            batch = self._windows(batch, position)
        if self._needs.other_labels:
            numbers = batch.utterances.tolist()
            others: Any = np.stack([self._other_labels(number, position) for number in numbers])
            batch = replace(batch, other_labels=others)
        if self._teacher:
            labels = batch.labels
            rows = (ids[:length].tolist() for ids, length in zip(labels.values, labels.lengths, strict=True))
            spelt = [list(map(self._tokenizer.spelling, ids)) for ids in rows]
            vectors: Any = self._teacher.token_vectors(spelt, labels.values.shape[1])
            batch = replace(batch, teacher=vectors)
        return batch

    def _other_labels(self, number: int, position: Position) -> np.ndarray:
        """Returns hotword distractors for example `number`: the labels of randomly chosen other examples.

        The labels are concatenated, then cut or padded with -1 to the length that the model asks for.
        """
        wanted = self._needs.other_labels
        generator = np.random.default_rng([self._seed, position.epoch, number + 1])
        found: list[int] = []
        for other in generator.integers(len(self._examples), size=wanted).tolist():
            if other != number and len(found) < wanted:
                found += self._examples[other].labels[:wanted].tolist()
        return np.array((found + [-1] * wanted)[:wanted], np.int32)
