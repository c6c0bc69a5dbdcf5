"""The `Run` for speech: its batches, validation, log messages and summaries."""

import itertools
import logging
import shlex
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxspeech.core.model import Batch
from jaxspeech.core.parameters import Parameters
from jaxspeech.core.shown import Images, Shown
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.examples import Examples, encode_examples
from jaxspeech.data.loader import Loader
from jaxspeech.data.plan import BatchPlan, Bucket
from jaxspeech.io.files import exists
from jaxspeech.io.loading import LoadedBatch, Position, thread_count
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.quoting import quote
from jaxspeech.training.accumulation import BatchShape, choose_accumulation
from jaxspeech.training.loss_meter import LossValidator
from jaxspeech.training.run import Run, Validator
from jaxspeech.training.speech import summaries
from jaxspeech.training.speech.augmenting import BatchAugmenter
from jaxspeech.training.speech.auxiliary_inputs import AuxiliaryInputs
from jaxspeech.training.speech.batching import announce_denominator, empty_row, evaluation_batches
from jaxspeech.training.speech.config import SYNTHETIC_DIGITS, Config
from jaxspeech.training.speech.dataset import Dataset
from jaxspeech.training.speech.unusable_rows import ShortRows
from jaxspeech.training.speech.word_errors import WordErrorValidator

_log = logging.getLogger(__name__)

_WIDEST_GAP = 1.0


@dataclass(frozen=True)
class SpeechRun(Run):
    """A speech training run. `bundle` describes the model, whose parameters the trainer holds."""

    config: Config
    bundle: Bundle
    dataset: Dataset
    examples: Examples
    set_sizes: list[int]
    short_rows: ShortRows
    plan: BatchPlan
    auxiliary_inputs: AuxiliaryInputs
    augmenter: BatchAugmenter

    def announce(self) -> None:
        data, longest = self.config.data, self.plan.buckets[-1]
        self.announce_model(self.bundle.family.name)
        vocabulary = f"{len(self.bundle.tokenizer)} tokens in the vocabulary"
        tokens = "no labels" if self.config.pretrains else vocabulary
        _log.info(f"{self._amount}, {tokens}, {len(self.plan.buckets)} buckets, {self.steps} steps")
        announce_denominator(self.structure.model, self.plan.buckets)
        if len(data.sets) > 1:
            _log.info("mixed: %s", self._mix)
        if effects := self.augmenter.description:
            _log.info("augmented with %s", effects)
        if data.valid is None and data.train != SYNTHETIC_DIGITS:
            self.dataset.announce_held_out()
        if data.durations == "manifest":
            _log.info("lengths are taken from the manifest; each clip is checked when it is loaded")
        if longest.rows < (places := jax.device_count() * self.trainer.max_micro_batches):
            _log.warning(
                f"some batches have {longest.rows} rows to share among {places} devices and "
                f"micro-batches, which leaves some idle; raise {data.size_keys}"
            )

    def choose_accumulation(self, should_stop: Callable[[], bool]) -> None:
        shapes = [
            BatchShape(self._row(each), each.rows, "clips", self._length(each), "lower data.max_seconds")
            for each in self.plan.buckets[::-1]
        ]
        choose_accumulation(self, shapes, should_stop, alike=bool(self.config.data.batch_seconds))

    def batches(self, after: Position, count: int) -> Generator[LoadedBatch, None, None]:
        parts = {each: self.trainer.accumulation(self._row(each)) for each in self.plan.buckets}
        rows = {each: self.trainer.placement.local_rows(each.rows, parts[each]) for each in parts}
        loader = Loader(self.examples, self._rate, rows.__getitem__, self._completed)
        threads = thread_count(self.config.data.workers)
        return loader.stream(itertools.islice(self.plan.after(after), count), threads)

    def ends_epoch(self, position: Position) -> bool:
        return self.plan.ends_epoch(position)

    def validator(self) -> Validator | None:
        if not self.config.pretrains:
            return WordErrorValidator(self.bundle, self.trainer, self.dataset) if self.dataset.valid else None
        model, tokenizer = self.structure.model, self.bundle.tokenizer
        examples, problems = encode_examples(self.dataset.valid, tokenizer, self.config.data.max_seconds)
        for problem in problems:
            _log.warning("%s; not scored", problem)
        if not examples:
            return None
        batches = evaluation_batches(self.config, examples, model, tokenizer, self.trainer.placement)
        left_out = len(problems) + self.dataset.bad_valid_rows
        return LossValidator(self.trainer, batches, fingerprint(examples.utterances), left_out)

    def save_model(self, parameters: Parameters) -> None:
        replace(self.bundle, parameters=parameters).save(self.folder.model)

    def pipeline(self) -> list[tuple[str, str]]:
        data, tokenizer, bad = self.config.data, self.bundle.tokenizer, len(self.dataset.bad_rows)
        labels = f"{len(tokenizer)} tokens of kind {tokenizer.kind}; {tokenizer.normalizer}"
        buckets = ", ".join(f"{bucket.rows} x {self._length(bucket)}" for bucket in self.plan.buckets)
        return [
            ("manifest", f"{data.names}: {self._amount}; {bad} bad rows; lengths from the {data.durations}"),
            *([("mix", self._mix)] if len(data.sets) > 1 else []),
            ("validation", f"{data.valid or 'held out'}: {len(self.dataset.valid)} utterances"),
            ("labels", "none" if self.config.pretrains else labels),
            ("shuffle", f"each epoch, with seed {self.config.seed}"),
            ("buckets", f"{buckets}; {self.plan.batches_in(0)} batches in the first epoch"),
            ("read", f"mono at {self._rate} Hz, on {thread_count(data.workers)} threads"),
            ("speeds", ", ".join(map(str, data.speeds))),
            *([("augment", effects)] if (effects := self.augmenter.description) else []),
        ]

    def step_facts(self, loaded: LoadedBatch, metrics: dict[str, Any]) -> dict[str, Any]:
        """Returns a step's seconds of audio, share of padding, and counts of rows that added no loss.

        It also warns of utterances that have too few frames for their transcripts.
        """
        numbers = metrics["utterances"]
        short = numbers[(numbers >= 0) & ~metrics["usable"]].tolist()
        self.short_rows.add(short, " once sped up" if max(self.config.data.speeds) > 1 else "")
        facts: dict[str, Any] = {"too_short": len(short), "unreadable": len(loaded.unreadable)}
        if (gaps := metrics.get("gaps")) is not None:
            facts["forward_backward_gap"] = float(gaps.max())
            self._warn_of_gaps(int(metrics["step"]), numbers, gaps)
        samples = int(metrics["samples"].sum(dtype="int64"))  # this counts the rows of all hosts
        padding = 1 - samples / (len(metrics["samples"]) * loaded.batch.audio.values.shape[1])
        return facts | {"audio_seconds": samples / self._rate, "padding_share": round(padding, 4)}

    def tolerates(self, unreadable: Iterable[str]) -> bool:
        return self.dataset.bad_rows.tolerates(unreadable)

    def leave_out(self, unreadable: Iterable[str]) -> None:
        self.dataset.bad_rows.add(unreadable)

    def conclude(self) -> None:
        bad, short = len(self.dataset.bad_rows), len(self.short_rows)
        if bad or short:
            need = "the model" if self.config.pretrains else "their labels"
            _log.warning("left out: %d bad rows, %d utterances too short for %s", bad, short, need)

    def why_nothing_to_learn(self) -> str:
        if self.config.pretrains:
            return "their clips are too short to mask"
        return "the batches hold no labels to learn from; check the transcripts"

    def overflow_advice(self) -> str:
        if self.config.pretrains:  # only a model that transcribes can be audited
            return super().overflow_advice()
        model = str(self.folder.path) if exists(self.folder.model) else self.config.init or "MODEL"
        return (
            f"{super().overflow_advice()}, or find what overflows with jaxspeech audit AUDIO "
            f"--model {shlex.quote(model)} --precision {shlex.quote(str(self.structure.precision))}"
        )

    def shown_inputs(self, batch: Batch) -> Mapping[str, Shown]:
        return summaries.inputs(batch, self.examples, self._rate)

    def picture_function(self, batch: Batch) -> Callable[[Parameters], Mapping[str, Images]]:
        return summaries.AttentionPictures(self.structure, batch)

    def _completed(self, batch: Batch, position: Position) -> Batch:
        # Augmenting comes last, because Whisper's windows are joined and timed on the clean audio.
        return self.augmenter(self.auxiliary_inputs(batch, position), position)

    def _warn_of_gaps(self, step: int, numbers: np.ndarray, gaps: np.ndarray) -> None:
        if len(wide := np.flatnonzero(gaps > _WIDEST_GAP)):
            worst = wide[gaps[wide].argmax()]
            utterance, others = self.examples[numbers[worst]].utterance, len(wide) - 1
            more = f", and those of {others} more by over {_WIDEST_GAP:g}" if others else ""
            _log.warning(
                f"step {step}: {utterance.where}: the forward and backward totals of utterance "
                f"{quote(utterance.id)} differ by {gaps[worst]:.3g}{more}; the network's outputs are huge, "
                "so consider a lower optimizer.learning_rate"
            )

    @property
    def _rate(self) -> int:
        return int(self.structure.model.sample_rate)

    @property
    def _amount(self) -> str:
        return f"{len(self.examples)} utterances, {self.examples.seconds().sum() / 60:.1f} minutes"

    @property
    def _mix(self) -> str:
        weights = self.config.data.weights or self.set_sizes
        return ", ".join(
            f"{weight / sum(weights):.1%} from {name} ({size} utterances)"
            for name, size, weight in zip(self.config.data.sets, self.set_sizes, weights, strict=True)
        )

    def _row(self, bucket: Bucket) -> Batch:
        return empty_row(bucket, self.structure.model.needs)

    def _length(self, bucket: Bucket) -> str:
        return f"{bucket.samples / self._rate:.1f} s"
