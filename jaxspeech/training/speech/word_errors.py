"""Validates a run by its word and character error rates. Each host transcribes a share of the set."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxspeech.core.shown import Table
from jaxspeech.data.utterance import Utterance
from jaxspeech.inference.evaluation import Evaluation, describe_score, evaluate
from jaxspeech.inference.recognizer import Recognizer
from jaxspeech.inference.search.options import choose_search
from jaxspeech.inference.transcript import NOT_FINITE
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.reference_style import count_digit_mismatches, fit_to_references
from jaxspeech.text.scoring import WORD_ERROR_RATE, metric_name, score
from jaxspeech.training import hosts
from jaxspeech.training.memory import if_out_of_memory
from jaxspeech.training.run import ValidationResult
from jaxspeech.training.scores import ValidationScore
from jaxspeech.training.speech.dataset import Dataset
from jaxspeech.training.trainer import Trainer

_log = logging.getLogger(__name__)

# A host checks for a stop signal after each group of this many utterances.
_AT_ONCE = 256
_SHOWN = 16
_WORST = 10


class WordErrorValidator:
    """Transcribes the validation set, and scores it by word and character error rate.

    One recogniser is kept for all validations, so that each batch shape is compiled only once.
    """

    def __init__(self, bundle: Bundle, trainer: Trainer, dataset: Dataset) -> None:
        self._trainer, self._dataset = trainer, dataset
        # The whole validation set decides the rules, so that every host scores its share alike.
        references = [row.text for row in dataset.valid]
        self._tokenizer, self._ignored = fit_to_references(bundle.tokenizer, references)
        self._recognizer = Recognizer(
            bundle, trainer.structure.precision, trainer.placement.by_local_row, choose_search(bundle)
        )
        self.fingerprint = dataset.fingerprints["valid"]

    def validate(self, should_stop: Callable[[], object]) -> ValidationResult | None:
        if None in (shares := hosts.exchange(self._own_share(should_stop))):
            return None
        references, hypotheses, problems, sounds = (
            [each for share in shares for each in share[kind]] for kind in range(4)
        )
        evaluation = Evaluation(references, hypotheses, problems)
        for problem in evaluation.problems:
            _log.warning("%s; not scored", problem)
        found, unscored = evaluation.score, len(evaluation.problems) + self._dataset.bad_valid_rows
        if not found.utterances:
            return ValidationResult(None, {"valid_unscored": unscored})
        if found.empty_hypotheses > found.utterances / 2:
            _log.warning(
                f"{found.empty_hypotheses} of {found.utterances} hypotheses are empty: usual early on; "
                "if it lasts, train longer or change optimizer.learning_rate"
            )
        record = {
            "valid_wer": found.wer,
            "valid_cer": found.cer,
            "valid_utterances": found.utterances,
            "valid_unscored": unscored,
            "valid_empty_share": found.empty_hypotheses / found.utterances,
        }
        # Only outputs that are not finite count against the model; unreadable files do not.
        failed = sum(NOT_FINITE in problem for problem in problems)
        examples = Table(("said", "heard"), list(zip(references[:_SHOWN], hypotheses, strict=False)))
        rank = ValidationScore(failed, found.wer, found.cer)
        summary = "; ".join([describe_score(found, unscored), *self._remarks(references, hypotheses)])
        return ValidationResult(rank, record, summary, examples, _worst(evaluation, sounds))

    def _remarks(self, references: list[str], hypotheses: list[str]) -> Iterator[str]:
        if (metric := metric_name(references, self._tokenizer)) != WORD_ERROR_RATE:
            yield f"WER here is the {metric}"
        if self._ignored:
            yield f"scored without {' and '.join(self._ignored)}"
        if self._tokenizer.follows_references and (rows := count_digit_mismatches(references, hypotheses)):
            yield f"{rows} rows have digits only in the hypothesis"

    def _own_share(self, should_stop: Callable[[], object]) -> list[list[Any]] | None:
        """Transcribes this host's share of the validation set, or returns None if told to stop.

        Returns four lists: the references, the hypotheses, a message for each utterance that failed, and the
        location of each transcribed utterance's audio.
        """
        process, processes = jax.process_index(), jax.process_count()
        valid = self._dataset.valid
        own = valid[len(valid) * process // processes : len(valid) * (process + 1) // processes]
        self._recognizer.parameters = self._trainer.placement.all_on_local_devices(self._trainer.parameters)
        share: list[list[Any]] = [[], [], [], []]
        advice = "validate on shorter clips, or leave more room with train.accumulate"
        with hosts.together(), if_out_of_memory(f"validation ran out of memory; {advice}"):
            for first in range(0, len(own), _AT_ONCE):
                if should_stop():
                    break
                part = evaluate(self._recognizer, own[first : first + _AT_ONCE], self._tokenizer.scored_form)
                sounds = [_sound(utterance) for utterance in part.utterances]
                found: tuple[list[Any], ...] = (part.references, part.hypotheses, part.problems, sounds)
                share = [[*before, *more] for before, more in zip(share, found, strict=True)]
        self._recognizer.parameters = {}  # frees what is a full extra copy under FSDP
        return share if len(share[0]) + len(share[2]) == len(own) else None


def _sound(row: Utterance) -> dict[str, Any]:
    """Returns a clip's path, time span and channels, so that the HTML report can play it.

    If the audio comes from a shell command (a Kaldi wav.scp pipe), that fact is recorded but the command is
    not, because it may contain a secret.
    """
    if (clip := row.clip).content:
        return {"audio": row.where, "in_memory": True}
    path = clip.path if clip.path.is_absolute() else clip.path.absolute()
    part = {"start": clip.start, "end": clip.end, "channels": [*clip.channels], "piped": bool(clip.command)}
    return {"audio": str(path)} | {key: value for key, value in part.items() if value}


def _worst(evaluation: Evaluation, sounds: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = zip(sounds, evaluation.references, evaluation.hypotheses, strict=False)
    scored = [(score([said], [heard]), sound, said, heard) for sound, said, heard in rows if said != heard]
    scored.sort(key=lambda row: (-row[0].word_errors, -row[0].character_errors))
    return [sound | {"reference": said, "hypothesis": heard} for _, sound, said, heard in scored[:_WORST]]
