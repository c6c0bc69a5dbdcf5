"""Plans length-bucketed batches for training and evaluation, and estimates the memory that LF-MMI needs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxspeech.core.model import Batch, Model, Needs
from jaxspeech.core.padded import Padded
from jaxspeech.data.examples import Examples
from jaxspeech.data.loader import Loader
from jaxspeech.data.plan import ROUNDING_SAMPLES, BatchPlan, BatchSize, Bucket, Mix
from jaxspeech.data.utterance import DURATION_SLACK_SECONDS
from jaxspeech.io.loading import LoadedBatch, Position
from jaxspeech.models.ctc import CtcModel
from jaxspeech.models.whisper.model import Whisper
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.training.mesh import Placement
from jaxspeech.training.speech.auxiliary_inputs import AuxiliaryInputs
from jaxspeech.training.speech.config import Config, DataConfig
from jaxspeech.training.speech.unusable_rows import too_short
from jaxspeech.training.speech.windows import window_labels

_log = logging.getLogger(__name__)

# LF-MMI's two passes keep about this many float32 numbers for each unit at each frame.
_NUMBERS_A_UNIT = 8


def sample_counts(examples: Examples, rate: int) -> np.ndarray:
    return np.asarray(np.rint(examples.seconds() * rate), np.int32)


def never_fitting(data: DataConfig, examples: Examples, model: Model) -> list[int]:
    """Returns the indices of the examples that have too few frames for their labels.

    Each is judged at the slowest speed perturbation in `data.speeds`, which gives it the most frames.
    """
    if isinstance(model, Whisper):  # Its number of frames is fixed, and rows that do not fit are refused.
        return []
    slowed = _most_samples(data, examples, model.sample_rate) / min(data.speeds)
    return too_short(model, examples, np.ceil(slowed).astype(np.int32) + ROUNDING_SAMPLES)


def make_plan(
    config: Config,
    examples: Examples,
    model: Model,
    unfit: list[int],
    sizes: Sequence[int] = (),
    charges_unfit: bool = False,
) -> BatchPlan:
    """Plans length-bucketed batches of `examples`, for `model`.

    `sizes` gives the number of examples from each data set, so that the sets can be mixed by `data.weights`.
    `unfit` indexes the examples whose labels are too long for their audio. Those labels are ignored in
    choosing a bucket's padded label length, and count towards `data.batch_tokens` only if `charges_unfit`.
    """
    data, rate = config.data, model.sample_rate
    samples, labels = _most_samples(data, examples, rate), examples.label_counts()
    if isinstance(model, Whisper):  # Every row becomes a whole window, even at the slowest speed.
        samples[:] = (model.window_samples - 2 * ROUNDING_SAMPLES) * min(data.speeds)
        labels[:], data = window_labels(model, examples), replace(data, buckets=1)
    charged = labels.copy() if charges_unfit else None
    labels[unfit] = 0
    budget = None if data.batch_seconds is None else round(data.batch_seconds * rate)
    size = BatchSize(budget, data.batch_tokens, data.batch_utterances)
    mix = Mix(sizes, data.weights, config.seed) if sizes and data.weights else None
    return BatchPlan(samples, labels, size, data.buckets, data.speeds, config.seed, mix, charged)


def _most_samples(data: DataConfig, examples: Examples, rate: int) -> np.ndarray:
    slack = DURATION_SLACK_SECONDS if data.durations == "manifest" else 0
    return np.asarray(sample_counts(examples, rate) + round(slack * rate))


def empty_row(bucket: Bucket, needs: Needs) -> Batch:
    """Returns a batch of one empty row, padded to the bucket's audio and label lengths."""
    labels = Padded.from_rows([np.zeros(0, np.int32)], bucket.labels)
    audio = Padded.from_rows([np.zeros(0, np.float32)], bucket.samples)
    return needs.zeros_in(Batch(audio, labels, labels.lengths))


def evaluation_batches(
    config: Config, examples: Examples, model: Model, tokenizer: Tokenizer, placement: Placement
) -> Callable[[int], Iterator[LoadedBatch]]:
    """Returns a function that yields this host's evaluation batches, given the number of micro-batches.

    Each example comes once, without speed perturbation, and the batches have at most two shapes.
    """
    data, rate = replace(config.data, speeds=(1.0,), buckets=2, durations="manifest"), model.sample_rate
    plan = make_plan(replace(config, data=data), examples, model, never_fitting(data, examples, model))
    auxiliary = AuxiliaryInputs(model, examples, tokenizer, config.seed)

    def batches(parts: int) -> Iterator[LoadedBatch]:
        loader = Loader(examples, rate, lambda bucket: placement.local_rows(bucket.rows, parts), auxiliary)
        return (loader.load(planned, Position()) for planned in plan.epoch(0))

    return batches


def denominator_bytes(model: CtcModel, bucket: Bucket) -> int:
    """Estimates the LF-MMI denominator's memory for one batch, summed over devices and micro-batches."""
    frames = int(model.output_lengths(np.array([bucket.samples], np.int32))[0])  # type: ignore[arg-type]
    by_frame = bucket.rows * frames * model.vocabulary_size * _NUMBERS_A_UNIT
    return 4 * (by_frame + int(model.bigram.logits.size))


def announce_denominator(model: Model, buckets: Sequence[Bucket]) -> None:
    if not (isinstance(model, CtcModel) and "mmi" in model.loss_weights()):
        return
    needed = max(denominator_bytes(model, bucket) for bucket in buckets)
    _log.info(
        f"LF-MMI denominator: {model.vocabulary_size:,} units and {model.bigram.logits.size:,} "
        f"{'dense' if model.bigram.dense else 'sparse'} bigram weights; "
        f"it needs about {needed / 1e9:.2g} GB for the largest batch"
    )
